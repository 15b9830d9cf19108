//! Finds the streams that the server lost before this archiver started. Only the store knows of those.
//!
//! One listing is enough, since from then on each stream is watched, and a wipe rings its doorbell.

use std::sync::atomic::Ordering;

use super::trouble::Trouble;
use crate::maintenance::settings::Settings;
use crate::maintenance::watchlist::{Find, Watchlist};
use crate::model::error::Result;

pub(super) async fn run(watchlist: &Watchlist, settings: &Settings) {
    let mut trouble = Trouble::default();
    loop {
        let listed = trouble.note("listing the store", list(watchlist).await);
        watchlist.has_asked_store.store(true, Ordering::Relaxed);
        if listed.is_some() {
            return;
        }
        tokio::time::sleep(settings.pause_after(trouble.failures_in_a_row)).await;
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
