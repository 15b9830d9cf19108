//! Why a command stopped: a message for the user, and an exit code for scripts.

use std::{fmt, io};

use echomq::ErrorKind;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The reader of stdout has gone, which is not an error.
    PipeClosed = 0,
    Failed = 1,
    Usage = 2,
    Conflict = 3,
    History = 4,
    OutcomeUnknown = 5,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    /// Says where it happened.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Adds what follows from it, or what to do.
    pub fn and(self, more: impl fmt::Display) -> Self {
        Self { message: format!("{}; {more}", self.message), ..self }
    }
}

impl From<echomq::Error> for Failure {
    fn from(error: echomq::Error) -> Self {
        let exit = match error.kind() {
            ErrorKind::Invalid => Exit::Usage,
            ErrorKind::Conflict => Exit::Conflict,
            ErrorKind::HistoryMissing | ErrorKind::Corrupt => Exit::History,
            ErrorKind::OutcomeUnknown => Exit::OutcomeUnknown,
            _ => Exit::Failed,
        };
        let hint = if error.gap().is_some() { " (--allow-gaps)" } else { "" };
        Self { exit, message: format!("{error}{hint}") }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let exit = if error.kind() == io::ErrorKind::BrokenPipe { Exit::PipeClosed } else { Exit::Failed };
        Self { exit, message: error.to_string() }
    }
}

impl From<tokio::task::JoinError> for Failure {
    fn from(error: tokio::task::JoinError) -> Self {
        Self { exit: Exit::Failed, message: format!("a task ended early: {error}") }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// `failure!(Exit, "format", args…)`.
macro_rules! failure {
    ($exit:ident, $($message:tt)+) => {
        $crate::failure::Failure { exit: $crate::failure::Exit::$exit, message: format!($($message)+) }
    };
}
pub(crate) use failure;
