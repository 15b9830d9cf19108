//! What a handler says of its attempt.

use std::fmt;
use std::time::Duration;

/// A handler's answer. A handler may also return `()`, or a `Result` whose error means a retry.
/// A panic is a retry too.
///
/// ```
/// use echomq::Verdict;
///
/// assert_eq!(Verdict::from(()), Verdict::Done);
/// assert_eq!(Verdict::from(Err::<(), _>("timed out")), Verdict::Retry("timed out".into()));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is finished.
    Done,
    /// Try it again after the backoff, unless its attempts are used up.
    Retry(String),
    /// It can never succeed: it goes to the dead letters now.
    GiveUp(String),
    /// Like `Retry`, with this delay in place of the backoff, as when a service says when to come back.
    /// The delay holds even if another process takes the work over.
    RetryAfter(Duration, String),
}

impl From<()> for Verdict {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl<T: Into<Verdict>, E: fmt::Display> From<Result<T, E>> for Verdict {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::Retry(error.to_string()), Into::into)
    }
}
