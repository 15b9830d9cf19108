//! Decides when a stream's unarchived events must be archived. These are pure functions.
//!
//! Waiting gives fewer and larger segments. It ends when it would cost memory or put events at risk.

use std::time::Duration;

use crate::model::policy::Policy;

/// Unarchived events are worth a segment of their own once they take about this much memory.
pub(super) const SEGMENT_WORTHY_BYTES: u64 = 8 << 20;
/// A key that expires sooner than this leaves no time to wait for more events.
const LAST_MOMENTS: Duration = Duration::from_secs(2);

/// Work is started in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// Waiting would lose events, or fill the server.
    Pressing,
    /// Events have reached a limit of the policy.
    Due,
    /// No event is waiting for it.
    Routine,
}

/// The events of a stream that are only in the server's memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Unarchived {
    pub(super) count: u64,
    pub(super) bytes: u64,
    /// How long the oldest of them has been waiting.
    pub(super) age: Duration,
    /// How long until their key expires, if it does.
    pub(super) ttl: Option<Duration>,
    /// How many entries the stream holds, if another client is what keeps it to that.
    pub(super) window_of_others: Option<u64>,
    /// Whether another client has removed entries since the last look.
    pub(super) others_have_just_trimmed: bool,
    /// Whether a client of the gateway has asked to trim some of them.
    pub(super) are_wished_gone: bool,
}

impl Unarchived {
    /// Returns whether they must not even wait for the next tick.
    pub(super) fn is_pressing(self) -> bool {
        let may_be_trimmed_soon =
            self.window_of_others.is_some_and(|window| self.count.saturating_mul(2) >= window);
        let may_expire_soon = self.ttl.is_some_and(|ttl| ttl < LAST_MOMENTS);
        may_be_trimmed_soon || may_expire_soon || self.bytes >= SEGMENT_WORTHY_BYTES
    }

    /// Returns how much longer they may wait, if nothing but time changes.
    pub(super) fn due_in(self, policy: &Policy, max_delay: Duration) -> Duration {
        // A policy with a delay of its own asks for few requests, and a capped stream is trimmed at almost every event.
        let is_eager = self.others_have_just_trimmed && policy.own_max_delay().is_none();
        let too_many = policy.get_max_len().is_some_and(|limit| self.count > limit);
        let too_large = policy.get_max_bytes().is_some_and(|limit| self.bytes >= limit);
        if self.is_pressing() || is_eager || too_many || too_large || self.are_wished_gone {
            return Duration::ZERO;
        }

        let longest_wait = max_delay.min(policy.get_max_age().unwrap_or(Duration::MAX));
        let wait = longest_wait.saturating_sub(self.age);
        // An event waits for half of the time that its key had left. That holds for a TTL that is renewed, too.
        self.ttl.map_or(wait, |ttl| wait.min(ttl.saturating_sub(self.age) / 2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const MINUTE: Duration = Duration::from_secs(60);

    fn few() -> Unarchived {
        Unarchived { count: 10, bytes: 1000, age: SECOND * 5, ..Unarchived::default() }
    }

    fn due_in(unarchived: Unarchived) -> Duration {
        unarchived.due_in(&Policy::archive(), MINUTE)
    }

    #[test]
    fn a_few_young_events_wait_until_they_are_old_large_or_threatened() {
        assert_eq!(due_in(few()), SECOND * 55);
        assert!(due_in(Unarchived { age: MINUTE, ..few() }).is_zero());
        assert!(due_in(Unarchived { bytes: 8 << 20, ..few() }).is_zero());
        assert!(due_in(Unarchived { others_have_just_trimmed: true, ..few() }).is_zero());
        assert!(due_in(Unarchived { are_wished_gone: true, ..few() }).is_zero());
    }

    #[test]
    fn events_are_due_as_soon_as_they_alone_reach_a_limit_of_the_policy() {
        let is_due = |policy: Policy| few().due_in(&policy, MINUTE).is_zero();
        assert!(!is_due(Policy::archive().max_len(10).max_bytes(1001).max_age(SECOND * 6)));
        assert!(is_due(Policy::archive().max_len(9)));
        assert!(is_due(Policy::archive().max_bytes(1000)));
        assert!(is_due(Policy::archive().max_age(SECOND * 5)));
    }

    #[test]
    fn a_capped_stream_with_its_own_delay_waits_until_half_of_it_is_unarchived() {
        let policy = Policy::archive().max_delay(MINUTE);
        let capped_at =
            |window| Unarchived { window_of_others: Some(window), others_have_just_trimmed: true, ..few() };
        assert!(!capped_at(21).due_in(&policy, MINUTE).is_zero());
        assert!(capped_at(20).is_pressing());
    }

    #[test]
    fn an_event_is_archived_halfway_to_the_expiry_of_its_key() {
        let waited = |age: u32, ttl: u32| Unarchived { age: SECOND * age, ttl: Some(SECOND * ttl), ..few() };
        assert_eq!(due_in(waited(0, 40)), SECOND * 20);
        assert_eq!(due_in(waited(10, 30)), SECOND * 10);
        assert!(due_in(waited(20, 20)).is_zero());
        assert!(waited(0, 1).is_pressing());
    }
}
