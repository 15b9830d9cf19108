//! The logs that a process has open. All handles on one stream share a log, so that their appends share a writer
//! and keep their order.

use std::collections::HashMap;
use std::sync::Arc;

use crate::log::Log;
use crate::model::keys::StreamName;

/// About this many logs with no handle keep their writers and caches, for callers that open a stream for each use.
const IDLE_LOGS_KEPT: usize = 16_384;

#[derive(Default)]
pub(super) struct OpenLogs {
    /// Each log has the number of the opening that used it last.
    logs: HashMap<StreamName, (Arc<Log>, u64)>,
    openings: u64,
    kept_by_last_purge: usize,
}

impl OpenLogs {
    pub(super) fn open(&mut self, name: StreamName, make: impl FnOnce(&StreamName) -> Log) -> Arc<Log> {
        // A purge goes through every log, so the next one waits until there are half as many again.
        if self.logs.len() >= self.kept_by_last_purge.max(IDLE_LOGS_KEPT) * 3 / 2 {
            self.purge();
        }
        self.openings += 1;
        let (log, last_opening) = self.logs.entry(name).or_insert_with_key(|name| (Arc::new(make(name)), 0));
        *last_opening = self.openings;
        Arc::clone(log)
    }

    /// Drops the logs that have no handle, apart from those that were opened last.
    fn purge(&mut self) {
        let has_handle = |log: &Arc<Log>| Arc::strong_count(log) > 1;
        let idle = self.logs.values().filter(|(log, _)| !has_handle(log));
        let mut last_openings: Vec<_> = idle.map(|(_, last_opening)| *last_opening).collect();
        last_openings.sort_unstable();
        if let Some(&newest_dropped) = last_openings.iter().rev().nth(IDLE_LOGS_KEPT) {
            self.logs.retain(|_, (log, last_opening)| has_handle(log) || *last_opening > newest_dropped);
        }
        self.kept_by_last_purge = self.logs.len();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::id::Minter;
    use crate::storage::sync::Catalog;
    use crate::valkey::{Connector, ServerUrl, TlsFiles};

    #[test]
    fn logs_stay_while_they_have_a_handle_or_were_opened_lately_and_no_more_than_that() {
        let connector =
            Connector::new(ServerUrl::default(), &TlsFiles::default(), None, Duration::ZERO).unwrap();
        let catalog = Catalog { connector, store: None };
        let mut logs = OpenLogs::default();
        let mut open = |number: usize| {
            let name = StreamName::from_key(number.to_string()).unwrap();
            logs.open(name, |name| Log::new(catalog.storage(name.clone()), Minter::default()))
        };
        let held = open(0);
        let idle: Vec<_> = (1..=60_000).map(|number| Arc::downgrade(&open(number))).collect();

        assert!(Arc::ptr_eq(&held, &open(0)));
        assert!(idle.iter().rev().take(IDLE_LOGS_KEPT).all(|log| log.strong_count() == 1));
        assert!(idle.iter().filter(|log| log.strong_count() > 0).count() <= IDLE_LOGS_KEPT * 2);
    }
}
