//! The one error type. Its kind says what the caller should do.

use std::fmt;
use std::sync::Arc;

use crate::id::Gap;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input or the configuration is wrong. Nothing was written; mend it.
    Invalid,
    /// The stream, group, job or program is not there.
    NotFound,
    /// Something else was written first, or a server and an archive disagree. Look, then decide.
    Conflict,
    /// The server or the store cannot serve now. No event was appended; try again later.
    Unavailable,
    /// A write may or may not have landed. Look before repeating it, or repeat it with a token.
    OutcomeUnknown,
    /// History that the call needs is gone, or is in a store that this client does not have.
    HistoryMissing,
    /// Stored data fails its checks.
    Corrupt,
    /// The server, the store or the data is of a kind or version that this release cannot use.
    Incompatible,
    /// The server or the store refused these credentials.
    Denied,
}

/// What failed, where, and what to do next.
///
/// ```
/// use echomq::{ErrorKind, EventId};
///
/// let error = "yesterday".parse::<EventId>().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Invalid);
/// ```
#[derive(Clone)]
pub struct Error(Arc<Detail>);

struct Detail {
    kind: ErrorKind,
    message: String,
    gap: Option<Gap>,
    /// The server is at `maxmemory`, which trying again at once will not change.
    full: bool,
}

impl Error {
    /// Makes an error, for code of yours that the library calls, such as [`Fold::decode`](crate::Fold::decode).
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Detail { kind, message: message.into(), gap: None, full: false }))
    }

    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The range that is gone for good, if that is what the error reports.
    pub fn gap(&self) -> Option<&Gap> {
        self.0.gap.as_ref()
    }

    pub(crate) fn from_gap(gap: Gap) -> Self {
        let message = format!("{gap}; start after that, or allow gaps to go on without them");
        Self(Arc::new(Detail { kind: ErrorKind::HistoryMissing, message, gap: Some(gap), full: false }))
    }

    pub(crate) fn server_full() -> Self {
        let message = "the server is at its maxmemory limit and wrote nothing; sweep, or raise the limit, then try again";
        Self(Arc::new(Detail {
            kind: ErrorKind::Unavailable,
            message: message.into(),
            gap: None,
            full: true,
        }))
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.full
    }

    /// Says where it happened, unless the message does already.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        let prefix = format!("{place}: ");
        if self.0.message.starts_with(&prefix) {
            return self;
        }
        let message = prefix + &self.0.message;
        Self(Arc::new(Detail { message, gap: self.0.gap.clone(), ..*self.0 }))
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.kind() == ErrorKind::Unavailable
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}

/// `error!(Kind, "format", args…)`.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;

/// A background task of ours ended without an answer.
pub(crate) fn task_failed(cause: impl fmt::Display) -> Error {
    error!(Unavailable, "a background task ended early: {cause}")
}
