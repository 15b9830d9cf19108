//! `emq completions`.

use std::io::{self, Write};

use clap::CommandFactory;

use crate::failure::Result;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emq completions bash > ~/.local/share/bash-completion/completions/emq")]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result {
        // The generator panics when a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Cli::command(), "emq", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
