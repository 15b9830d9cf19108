//! Keeps the archiver's copy of the pattern policies current, and brings them back after a wipe.

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::trouble::Trouble;
use crate::maintenance::settings::Settings;
use crate::maintenance::watchlist::Watchlist;
use crate::model::error::Result;
use crate::storage::live::{read_patterns, read_patterns_epoch};
use crate::storage::sync::reconcile_patterns;

/// Runs until it is dropped. It cancels `has_read` once it has tried to read them for the first time.
pub(super) async fn run(watchlist: &Watchlist, settings: &Settings, has_read: &CancellationToken) {
    let changed = Notify::new();
    let follow_server = async {
        let mut trouble = Trouble::default();
        loop {
            if trouble.note("reading the patterns", read_from_server(watchlist).await) == Some(true) {
                changed.notify_one();
            }
            has_read.cancel();
            tokio::time::sleep(settings.tick).await;
        }
    };
    // An idle archiver asks nothing of the store, so the two are compared only at the start and after a change.
    let compare_with_store = async {
        let mut trouble = Trouble::default();
        loop {
            match trouble
                .note("comparing the patterns with the store's", reconcile_patterns(&watchlist.catalog).await)
            {
                Some(_) => changed.notified().await,
                None => tokio::time::sleep(settings.pause_after(trouble.failures_in_a_row)).await,
            }
        }
    };
    tokio::join!(follow_server, compare_with_store);
}

/// Returns whether they have changed.
async fn read_from_server(watchlist: &Watchlist) -> Result<bool> {
    let connector = &watchlist.catalog.connector;
    let patterns = read_patterns(connector).await?;
    Ok(watchlist.set_patterns(patterns, read_patterns_epoch(connector).await?).await)
}
