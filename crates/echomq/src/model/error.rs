//! The one error type. Its kind says what the caller should do.

use std::fmt;
use std::sync::Arc;

use crate::model::id::Gap;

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

#[derive(Clone)]
struct Detail {
    kind: ErrorKind,
    message: String,
    gap: Option<Gap>,
    /// The server is at `maxmemory`, which trying again at once will not change.
    server_is_full: bool,
    /// A key's head was not the expected one, so the caller may decide again with the key's newer events.
    key_has_changed: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

// An error is never changed once it is made, so a panic cannot leave it half updated.
// The compiler cannot see that through the source, which may be of any type.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}

impl Error {
    /// Makes an error, for code of yours that the library calls, such as [`Fold::decode`](crate::Fold::decode).
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Detail {
            kind,
            message: message.into(),
            gap: None,
            server_is_full: false,
            key_has_changed: false,
            source: None,
        }))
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
        Self::new(ErrorKind::HistoryMissing, message).changed(|detail| detail.gap = Some(gap))
    }

    pub(crate) fn server_full() -> Self {
        let message = "the server is at its maxmemory limit and wrote nothing; sweep, or raise the limit, then try again";
        Self::new(ErrorKind::Unavailable, message).changed(|detail| detail.server_is_full = true)
    }

    pub(crate) fn is_server_full(&self) -> bool {
        self.0.server_is_full
    }

    pub(crate) fn of_changed_key(self) -> Self {
        self.changed(|detail| detail.key_has_changed = true)
    }

    pub(crate) fn is_of_changed_key(&self) -> bool {
        self.0.key_has_changed
    }

    /// Returns whether the same call may succeed later, with nothing changed.
    pub(crate) fn is_transient(&self) -> bool {
        self.kind() == ErrorKind::Unavailable
    }

    /// Says where it happened, unless the message does already.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        let prefix = format!("{place}: ");
        if self.0.message.starts_with(&prefix) {
            return self;
        }
        self.changed(|detail| detail.message.insert_str(0, &prefix))
    }

    /// Keeps the error that led to this one, as its [`source`](std::error::Error::source).
    #[must_use]
    pub fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.changed(|detail| detail.source = Some(Arc::new(cause)))
    }

    /// Other clones of the error stay as they are.
    fn changed(mut self, change: impl FnOnce(&mut Detail)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let source = self.0.source.as_deref()?;
        Some(source)
    }
}

/// Makes an error of a kind, with a formatted message: `error!(Invalid, "{name} is too long")`.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::model::error::Error::new($crate::model::error::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;

/// The error of a background task that ended without an answer, as when its runtime shuts down.
pub(crate) fn task_failed(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    error!(Unavailable, "a background task ended early: {cause}").caused_by(cause)
}
