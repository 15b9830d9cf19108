//! Bounds the memory that all clients take together, so that none can starve the archiver in the same process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// Every reservation may hold this much whatever the others do, so small commands and replies always work.
pub(super) const ALLOWANCE_BYTES: usize = 64 << 10;

/// A client that holds more than its allowance, and makes no progress for this long, is disconnected.
pub(super) const LONGEST_STALL: Duration = Duration::from_secs(30);

/// The largest command is held twice: as it came, and as it is sent on.
const INPUT_BYTES: usize = 160 << 20;
const REPLY_BYTES: usize = 96 << 20;

/// Input and replies have a budget each, so that clients which stop reading cannot keep others from writing.
pub(super) struct Budgets {
    pub(super) input: Budget,
    pub(super) replies: Budget,
}

impl Default for Budgets {
    fn default() -> Self {
        Self { input: Budget::new(INPUT_BYTES), replies: Budget::new(REPLY_BYTES) }
    }
}

#[derive(Clone)]
pub(super) struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

impl Budget {
    fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub(super) fn reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }
}

/// What one client holds. It is given back when this is dropped.
pub(super) struct Reservation {
    budget: Budget,
    bytes: usize,
}

fn beyond_allowance(bytes: usize) -> usize {
    bytes.saturating_sub(ALLOWANCE_BYTES)
}

impl Reservation {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_over_allowance(&self) -> bool {
        self.bytes > ALLOWANCE_BYTES
    }

    /// Returns false, with nothing changed, if the budget does not have that much.
    pub(super) fn grow(&mut self, more: usize) -> bool {
        self.grow_within(more, self.budget.limit)
    }

    /// Like [`grow`](Self::grow), for work that can wait or do with less. It leaves a third of the budget for work that cannot.
    pub(super) fn grow_if_plenty(&mut self, more: usize) -> bool {
        self.grow_within(more, self.budget.limit / 3 * 2)
    }

    fn grow_within(&mut self, more: usize, limit: usize) -> bool {
        let bytes = self.bytes.saturating_add(more);
        let charge = beyond_allowance(bytes) - beyond_allowance(self.bytes);
        let add = |used: usize| used.checked_add(charge).filter(|used| *used <= limit);
        let has_grown =
            charge == 0 || self.budget.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok();
        if has_grown {
            self.bytes = bytes;
        }
        has_grown
    }

    /// Returns what it holds as a reservation of its own, and is left with nothing.
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, self.budget.reservation())
    }

    /// Records what is held now. This never fails, so it is for less than before, or for memory that is in use already.
    pub(super) fn set(&mut self, bytes: usize) {
        let (before, now) = (beyond_allowance(self.bytes), beyond_allowance(bytes));
        if now != before {
            self.budget.used.fetch_add(now, Ordering::Relaxed);
            self.budget.used.fetch_sub(before, Ordering::Relaxed);
        }
        self.bytes = bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_share_what_lies_beyond_their_allowances() {
        let budget = Budget::new(900);
        let (mut first, mut second) = (budget.reservation(), budget.reservation());
        assert!(first.grow(ALLOWANCE_BYTES + 700) && second.grow(ALLOWANCE_BYTES));
        assert!(!second.grow(201) && !second.grow_if_plenty(1) && !second.grow(usize::MAX));
        assert!(second.grow(200));

        drop(first);
        assert!(second.grow_if_plenty(400) && !second.grow_if_plenty(1));
    }
}
