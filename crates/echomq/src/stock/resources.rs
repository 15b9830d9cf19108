//! What all the streams of one database share, so that the gateway's work is bounded in total.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::page_cache::PageCache;
use super::wish_list::WishList;

const LIVE_READS_AT_ONCE: usize = 16;
const ARCHIVE_READS_AT_ONCE: usize = 6;
const BACKGROUND_SAVES_AT_ONCE: usize = 8;

pub(super) struct Resources {
    /// Reads of each tier have their own turns, so that a store which is down holds up no read from memory.
    pub(super) live_reads: Semaphore,
    pub(super) archive_reads: Semaphore,
    /// Work that finds no turn here is left to the archiver, which does it a little later.
    pub(super) background_saves: Arc<Semaphore>,
    pub(super) pages: PageCache,
    pub(super) wishes: WishList,
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            live_reads: Semaphore::new(LIVE_READS_AT_ONCE),
            archive_reads: Semaphore::new(ARCHIVE_READS_AT_ONCE),
            background_saves: Arc::new(Semaphore::new(BACKGROUND_SAVES_AT_ONCE)),
            pages: PageCache::default(),
            wishes: WishList::default(),
        }
    }
}
