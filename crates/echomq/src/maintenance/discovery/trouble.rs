//! Reports a step of discovery that keeps failing, once and not at every try.

use crate::model::error::Result;

#[derive(Default)]
pub(super) struct Trouble {
    pub(super) failures_in_a_row: u32,
}

impl Trouble {
    /// Counts a failure, and returns the value of a success.
    pub(super) fn note<T>(&mut self, step: &str, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => {
                self.failures_in_a_row = 0;
                Some(value)
            }
            Err(error) => {
                if self.failures_in_a_row == 0 {
                    tracing::warn!(%error, "{step} failed, and will be tried again");
                }
                self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
                metrics::counter!("emq_discovery_errors_total").increment(1);
                None
            }
        }
    }
}
