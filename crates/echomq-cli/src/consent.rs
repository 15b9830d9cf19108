//! Asks the user before a step that cannot be undone.

use std::io::{self, IsTerminal, Write};

use crate::failure::{Result, failure};
use crate::output::printable;

#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    pub fn is_given(self) -> bool {
        self.yes
    }

    /// Fails unless the user agrees. `action` completes the sentence "This will …".
    pub fn require(self, action: &str) -> Result {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(failure!(Usage, "this would {action}; give --yes to do it"));
        }
        write!(io::stderr(), "This will {}. Go on? [y/N] ", printable(action))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(failure!(Failed, "nothing was changed")),
        }
    }
}
