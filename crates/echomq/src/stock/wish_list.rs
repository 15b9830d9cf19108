//! The wishes that have yet to reach the server. A producer repeats its wish with every event, so they are gathered.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::Notify;

use crate::model::keys::StreamName;
use crate::model::tasks::lock;
use crate::storage::live::Wish;
use crate::storage::sync::StreamStorage;

/// A wish for a further stream is dropped. That only keeps its events in memory until the producer's next one.
const MAX_STREAMS: usize = 65_536;

#[derive(Default)]
pub(super) struct WishList {
    wishes: Mutex<HashMap<StreamName, ListedWish>>,
    has_wishes: Notify,
}

pub(super) struct ListedWish {
    pub(super) storage: Arc<StreamStorage>,
    pub(super) wish: Wish,
    /// When a client last asked for it.
    pub(super) made_at: Instant,
}

impl WishList {
    pub(super) fn add(&self, mut new: ListedWish) {
        let mut wishes = lock(&self.wishes);
        if let Some(old) = wishes.remove(new.storage.name()) {
            new.wish = new.wish.and(old.wish);
            new.made_at = new.made_at.max(old.made_at);
        }
        if wishes.len() < MAX_STREAMS {
            wishes.insert(new.storage.name().clone(), new);
        }
        self.has_wishes.notify_one();
    }

    /// Waits until there is a wish, and takes them all.
    pub(super) async fn take(&self) -> Vec<ListedWish> {
        self.has_wishes.notified().await;
        std::mem::take(&mut *lock(&self.wishes)).into_values().collect()
    }
}
