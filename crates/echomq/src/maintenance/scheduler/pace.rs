//! Decides how soon a stream is looked at again. It does no I/O and reads no clock.
//!
//! A burst must be noticed before it fills the server, and ten thousand steady streams must not keep the server
//! busy with looks. So the rest after a look starts short, and doubles up to a limit that all busy streams share.

use std::time::{Duration, Instant};

const FIRST_REST: Duration = Duration::from_millis(10);
/// Each busy stream adds this to everyone's longest rest, which keeps the looks to about 200 a second.
const REST_PER_BUSY_STREAM: Duration = Duration::from_millis(5);
const LONGEST_REST_OF_FEW: Duration = Duration::from_millis(100);
/// The same for the streams that wait on their groups, which then get about 5 looks a second between them.
const REST_PER_WAITING_STREAM: Duration = Duration::from_millis(200);

/// How many streams want regular looks.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) busy_streams: u32,
    pub(super) streams_waiting_on_groups: u32,
}

impl Load {
    pub(super) fn time_between_polls(self, tick: Duration) -> Duration {
        // One or two such streams are looked at in every tick, however short that is.
        (REST_PER_WAITING_STREAM * self.streams_waiting_on_groups.saturating_sub(2)).max(tick)
    }

    fn longest_rest(self, tick: Duration) -> Duration {
        (REST_PER_BUSY_STREAM * self.busy_streams).max(LONGEST_REST_OF_FEW).min(tick)
    }
}

/// One stream's rest.
#[derive(Default)]
pub(super) struct Pace {
    last_rest: Option<(Instant, Duration)>,
}

impl Pace {
    /// Returns the earliest time for the next look.
    pub(super) fn rested_at(&self, now: Instant) -> Instant {
        self.last_rest.map_or(now, |(began, length)| now.max(began + length))
    }

    /// Begins the rest after a look. `limit` is what the stream's own pace of events allows.
    pub(super) fn begin_rest(&mut self, now: Instant, limit: Option<Duration>, load: Load, tick: Duration) {
        let longest = load.longest_rest(tick);
        let length = match self.last_rest {
            Some((began, length)) if now - began < longest * 2 => length * 2,
            _ => FIRST_REST,
        };
        let length = length.min(limit.unwrap_or(Duration::MAX)).max(FIRST_REST).min(longest);
        self.last_rest = Some((now, length));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_secs(1);

    /// Returns the rests, in milliseconds, of a stream that is looked at again as soon as it may be.
    fn rests(limit_ms: Option<u64>, busy_streams: u32) -> Vec<u128> {
        let mut pace = Pace::default();
        let mut now = Instant::now();
        let mut next_rest = || {
            pace.begin_rest(
                now,
                limit_ms.map(Duration::from_millis),
                Load { busy_streams, ..Load::default() },
                TICK,
            );
            let began = now;
            now = pace.rested_at(now);
            (now - began).as_millis()
        };
        (0..9).map(|_| next_rest()).collect()
    }

    #[test]
    fn rests_double_up_to_a_limit_that_grows_with_the_load() {
        assert_eq!(rests(None, 1), [10, 20, 40, 80, 100, 100, 100, 100, 100]);
        assert_eq!(rests(None, 10_000), [10, 20, 40, 80, 160, 320, 640, 1000, 1000]);
    }

    #[test]
    fn a_fast_stream_rests_little_whatever_the_load() {
        assert_eq!(rests(Some(25), 10_000), [10, 20, 25, 25, 25, 25, 25, 25, 25]);
    }
}
