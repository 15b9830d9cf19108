//! The settings of a background archiver. [`Archiver`](crate::Archiver) documents each one.

use std::time::Duration;

use super::volume_maintenance::VolumeMaintenance;
use crate::model::policy::Policy;

/// The longest that the background archiver stays away, after failures.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub(super) tick: Duration,
    pub(super) max_delay: Duration,
    pub(super) volume_maintenance: VolumeMaintenance,
}

impl Settings {
    pub(super) fn max_delay_of(&self, policy: Option<&Policy>) -> Duration {
        policy.and_then(Policy::own_max_delay).unwrap_or(self.max_delay)
    }

    /// Returns the pause after this many failures in a row. It doubles up to 32 ticks.
    pub(super) fn pause_after(&self, failures: u32) -> Duration {
        (self.tick * 2u32.pow(failures.min(5))).min(LONGEST_PAUSE).max(self.tick)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tick: Duration::from_secs(1),
            max_delay: Duration::from_secs(60),
            volume_maintenance: VolumeMaintenance::IN_BACKGROUND,
        }
    }
}
