//! Decodes plain text into types that serde reads through a buffer, such as tagged enums and flattened structs.
//!
//! A struct says which type it wants for each field, so the text `5` can be given as a number. A tagged enum first
//! buffers every field as it is, and then finds text where it wants a number. All that shows of this is its error,
//! which quotes that text. So the decoding is tried again with such a field parsed, until no error is left.

use serde::de::{IgnoredAny, Unexpected};
use serde_json::Error;

use super::field::Field;

/// Each field that must be parsed takes one try. Fields with the same text can take more, so there is a limit.
const MAX_TRIES: usize = 256;
const MAX_GUESSES_PER_TRY: usize = 16;

/// A field whose text could be JSON of another type than a string.
struct Candidate {
    index: usize,
    /// How serde's errors quote its text.
    quoted: String,
}

/// `decode` is given the indexes of the fields to parse, and has failed with `error` when given none.
pub(super) fn decode_with_text_parsed<T>(
    fields: &[Field<'_>],
    error: &Error,
    decode: impl Fn(&[usize]) -> Result<T, Error>,
) -> Option<T> {
    let candidates: Vec<_> =
        fields.iter().enumerate().filter_map(|(index, field)| candidate(index, field)).collect();
    let mut untried = next_guesses(&candidates, &[], error);
    for _ in 0..MAX_TRIES {
        let Some(guess) = untried.pop() else { break };
        match decode(&guess) {
            Ok(value) => return Some(value),
            Err(error) => untried.extend(next_guesses(&candidates, &guess, &error)),
        }
    }
    // An untagged enum does not say what was wrong, so the last guess is that every candidate must be parsed.
    let all: Vec<_> = candidates.iter().map(|candidate| candidate.index).collect();
    decode(&all).ok()
}

fn candidate(index: usize, field: &Field<'_>) -> Option<Candidate> {
    let text = str::from_utf8(field.value).ok().filter(|_| !field.json)?;
    // A struct does not take the text "null" for an absent value either.
    let may_be_other_type = !text.trim_start().starts_with(['"', 'n']);
    let is_candidate = may_be_other_type && serde_json::from_str::<IgnoredAny>(text).is_ok();
    is_candidate.then(|| Candidate { index, quoted: Unexpected::Str(text).to_string() })
}

/// Returns `guess` with each further field that the error may be about. The first of those fields comes last.
fn next_guesses(candidates: &[Candidate], guess: &[usize], error: &Error) -> Vec<Vec<usize>> {
    let message = error.to_string();
    let is_blamed =
        |candidate: &&Candidate| !guess.contains(&candidate.index) && message.contains(&candidate.quoted);
    let blamed = candidates.iter().filter(is_blamed).take(MAX_GUESSES_PER_TRY);
    let mut guesses: Vec<_> = blamed.map(|candidate| [guess, &[candidate.index]].concat()).collect();
    guesses.reverse();
    guesses
}
