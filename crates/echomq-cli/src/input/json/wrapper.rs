//! `--records`: finds the array of events within an object. What stands around it is passed over, and never held.

use super::scanner::Scanner;
use crate::failure::Result;
use crate::input::record::bad_line;

/// A message lists this many bytes of the members' names.
const LISTED_BYTES: usize = 300;

/// Moves from the start of an object into the array at `path`. Returns how many objects are then open around that.
pub fn enter_array(scanner: &mut Scanner, path: &str) -> Result<usize> {
    let first_line = scanner.line();
    let (mut rest, mut depth) = (path, 1);
    let mut passed_names = String::new();
    scanner.take_byte();
    while let Some(name) = next_member(scanner)? {
        let inner_path = rest.strip_prefix(&name).and_then(|after_name| after_name.strip_prefix('.'));
        match (scanner.peek()?, inner_path) {
            (Some(b'['), _) if name == rest => {
                scanner.take_byte();
                return Ok(depth);
            }
            (Some(b'{'), Some(inner_path)) => {
                scanner.take_byte();
                (rest, depth) = (inner_path, depth + 1);
                passed_names.clear();
                continue;
            }
            (Some(b'{' | b'[' | b'"'), _) => scanner.pass_through_closing(0, |_| Ok(()))?,
            _ => drop(scanner.skip_while(|byte| !b",}".contains(&byte))?),
        }
        if passed_names.len() < LISTED_BYTES {
            passed_names.extend([if passed_names.is_empty() { "" } else { ", " }, &format!("{name:.60}")]);
        }
    }
    Err(bad_line(
        first_line,
        format_args!("the object has no array at --records {path}; the members there are: {passed_names}"),
    ))
}

/// Takes a member's name and its colon. Returns `None` at the end of the object.
fn next_member(scanner: &mut Scanner) -> Result<Option<String>> {
    match scanner.peek()? {
        Some(b'}') => return Ok(None),
        Some(b'"') => {}
        _ => return Err(scanner.expected("a member's name")),
    }
    let mut quoted_name = Vec::new();
    scanner.read_value(&mut quoted_name)?;
    let name = serde_json::from_slice(&quoted_name).map_err(|cause| bad_line(scanner.line(), cause))?;
    if scanner.peek()? != Some(b':') {
        return Err(scanner.expected("a colon"));
    }
    scanner.take_byte();
    Ok(Some(name))
}
