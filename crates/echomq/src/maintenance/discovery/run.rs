//! Runs the parts of discovery side by side, so that a store which is down holds up none that needs only the server.

use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::trouble::Trouble;
use super::{key_scan, patterns, store_listing};
use crate::maintenance::settings::Settings;
use crate::maintenance::watchlist::Watchlist;
use crate::storage::live::{is_archiver_alive, show_archiver_alive};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const WIPE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The doctor takes this long a silence to mean that no archiver is running.
const HEARTBEAT_LIFETIME: Duration = Duration::from_secs(300);

/// Runs until it is dropped.
pub(crate) async fn run(watchlist: &Watchlist, settings: &Settings) {
    let has_read_patterns = CancellationToken::new();
    let has_scanned = CancellationToken::new();
    let was_wiped = Notify::new();
    let scan_keys = async {
        has_read_patterns.cancelled().await;
        key_scan::run(watchlist, settings, &has_scanned).await;
    };
    // Only the volumes of streams that the server lacks need to be opened, so the scan comes first.
    let list_store = async {
        has_scanned.cancelled().await;
        store_listing::run(watchlist, settings, &was_wiped).await;
    };
    tokio::join!(
        patterns::run(watchlist, settings, &has_read_patterns),
        scan_keys,
        list_store,
        show_life(watchlist, &was_wiped)
    );
}

/// The heartbeat's key outlives many heartbeats. So if it has gone, the server has lost its data.
///
/// The key is renewed only right after a look at it. Otherwise a renewal that ends an outage would hide a wipe.
async fn show_life(watchlist: &Watchlist, was_wiped: &Notify) {
    let connector = &watchlist.catalog.connector;
    let mut trouble = Trouble::default();
    let mut shown_at: Option<Instant> = None;
    loop {
        let look_and_renew = async {
            if !is_archiver_alive(connector).await? && shown_at.take().is_some() {
                was_wiped.notify_one();
            }
            if shown_at.is_none_or(|time| time.elapsed() >= HEARTBEAT_INTERVAL) {
                show_archiver_alive(connector, HEARTBEAT_LIFETIME).await?;
                shown_at = Some(Instant::now());
            }
            Ok(())
        };
        trouble.note("showing that an archiver is running", look_and_renew.await);
        tokio::time::sleep(WIPE_CHECK_INTERVAL).await;
    }
}
