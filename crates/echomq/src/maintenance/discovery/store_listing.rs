//! Finds the streams that the server lost before this archiver had come to watch them. Only the store knows of those.
//!
//! The store is listed at the start, and again after a wipe, which may have taken a stream that no scan had reached.

use std::sync::atomic::Ordering;

use tokio::sync::Notify;

use super::trouble::Trouble;
use crate::maintenance::settings::Settings;
use crate::maintenance::watchlist::{Find, Watchlist};
use crate::model::error::Result;

pub(super) async fn run(watchlist: &Watchlist, settings: &Settings, was_wiped: &Notify) {
    let mut trouble = Trouble::default();
    loop {
        let listed = trouble.note("listing the store", list(watchlist).await);
        watchlist.has_asked_store.store(true, Ordering::Relaxed);
        match listed {
            Some(()) => was_wiped.notified().await,
            None => tokio::time::sleep(settings.pause_after(trouble.failures_in_a_row)).await,
        }
    }
}

async fn list(watchlist: &Watchlist) -> Result<()> {
    let Some(mut volumes) = watchlist.catalog.volumes().await? else {
        return Ok(());
    };
    volumes.strike_out_closed().await?;
    for name in watchlist.managed_names() {
        volumes.strike_out(&name);
    }
    for name in volumes.streams(false).await? {
        watchlist.tell(Find::InStore(name)).await;
    }
    Ok(())
}
