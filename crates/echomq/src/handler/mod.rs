//! What groups and job workers share: a handler's verdicts, backoff, and running handlers safely.

mod running;

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::future::BoxFuture;
pub(crate) use running::Running;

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

/// The wait before a retry. It doubles with each attempt, and up to a quarter is taken off at random.
///
/// The default goes from half a second to a minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// Waits `first` after the first attempt, and never more than `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest: longest.min(Duration::from_secs(365 * 86_400)) }
    }

    fn after(self, attempt: u32) -> Duration {
        let full = self.first.saturating_mul(1 << attempt.saturating_sub(1).min(31)).min(self.longest);
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(500), Duration::from_secs(60))
    }
}

/// What becomes of an attempt.
pub(crate) enum Fate {
    Done,
    Retry(Duration, String),
    Dead(String),
}

/// The options of a group's member and of a worker alike.
pub(crate) struct Pace {
    pub(crate) concurrency: usize,
    pub(crate) max_attempts: u32,
    pub(crate) backoff: Backoff,
    /// How long a silent holder keeps what it has.
    pub(crate) lease: Duration,
    pub(crate) drain: bool,
    /// The lock is only there to make it `Sync`.
    pub(crate) stop: Option<Mutex<BoxFuture<'static, ()>>>,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            concurrency: 1,
            max_attempts: 5,
            backoff: Backoff::default(),
            lease: Duration::from_secs(30),
            drain: false,
            stop: None,
        }
    }
}

impl Pace {
    const MAX_REASON: usize = 4096;

    pub(crate) fn fate(&self, verdict: Verdict, attempt: u32) -> Fate {
        let short = |mut reason: String| {
            reason.truncate(reason.floor_char_boundary(Self::MAX_REASON));
            reason
        };
        match verdict {
            Verdict::Done => Fate::Done,
            Verdict::Retry(reason) if attempt < self.max_attempts => {
                Fate::Retry(self.backoff.after(attempt), short(reason))
            }
            Verdict::Retry(reason) | Verdict::GiveUp(reason) => Fate::Dead(short(reason)),
        }
    }

    /// How often to show that we are alive, and to look for what others have dropped.
    pub(crate) fn heartbeat(&self) -> Duration {
        (self.lease / 4).min(Duration::from_secs(1))
    }

    pub(crate) fn take_stop(&mut self) -> BoxFuture<'static, ()> {
        match self.stop.take() {
            Some(stop) => stop.into_inner().unwrap_or_else(PoisonError::into_inner),
            None => Box::pin(std::future::pending()),
        }
    }
}

/// The builder methods for a type's `pace` field.
macro_rules! pace_options {
    () => {
        /// How many handlers may run at once, from 1 to 4,096. The default is 1. An attempt is recorded
        /// before it starts, so this is also how many can start for each round trip to the server.
        pub fn concurrency(mut self, handlers: usize) -> Self {
            self.pace.concurrency = handlers.clamp(1, 4096);
            self
        }

        /// How many attempts are made before giving up. The default is 5.
        pub fn max_attempts(mut self, attempts: u32) -> Self {
            self.pace.max_attempts = attempts.max(1);
            self
        }

        /// The wait before a retry.
        pub fn backoff(mut self, backoff: $crate::Backoff) -> Self {
            self.pace.backoff = backoff;
            self
        }

        /// How long a process may be silent before others take over its work. The default is 30 seconds.
        /// A live one keeps its claim however long its handlers take.
        pub fn claim_after(mut self, silence: std::time::Duration) -> Self {
            self.pace.lease = silence
                .clamp(std::time::Duration::from_millis(20), std::time::Duration::from_secs(365 * 86_400));
            self
        }

        /// Returns once no work is left, here or with any peer, instead of waiting for more.
        pub fn drain(mut self) -> Self {
            self.pace.drain = true;
            self
        }

        /// Stops gracefully when `stop` completes: running handlers finish, and are settled.
        pub fn until(mut self, stop: impl Future<Output = ()> + Send + 'static) -> Self {
            self.pace.stop = Some(std::sync::Mutex::new(Box::pin(stop)));
            self
        }
    };
}
pub(crate) use pace_options;
