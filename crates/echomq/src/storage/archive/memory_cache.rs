//! An in-memory cache of things that never change, bounded in bytes.

use std::sync::Arc;

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

const TYPICAL_ITEMS: usize = 256;
/// Readers mostly move on through the log, so half of the room is kept for what has only just arrived.
const SHARE_FOR_REUSED_ITEMS: f64 = 0.5;

pub(super) struct MemoryCache<V: ?Sized>(Cache<String, (Arc<V>, usize), ByBytes>);

#[derive(Clone)]
struct ByBytes;

impl<V> Weighter<String, (V, usize)> for ByBytes {
    fn weight(&self, key: &String, (_, bytes): &(V, usize)) -> u64 {
        (key.len() + bytes) as u64
    }
}

impl<V: ?Sized> MemoryCache<V> {
    pub(super) fn new(max_bytes: u64) -> Self {
        let options = OptionsBuilder::new()
            .weight_capacity(max_bytes)
            .estimated_items_capacity(TYPICAL_ITEMS)
            .hot_allocation(SHARE_FOR_REUSED_ITEMS)
            // Shards divide the room between them, and one item can take several megabytes.
            .shards(1)
            .build()
            .expect("the capacity is set above");
        Self(Cache::with_options(
            options,
            ByBytes,
            DefaultHashBuilder::default(),
            DefaultLifecycle::default(),
        ))
    }

    pub(super) fn get(&self, key: &str) -> Option<Arc<V>> {
        self.0.get(key).map(|(value, _)| value)
    }

    /// Unlike [`get`](Self::get), this does not count as a use of the item.
    pub(super) fn contains(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn retain(&self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| is_kept(key));
    }

    /// Returns the value, whether or not there was room to keep it.
    pub(super) fn insert(&self, key: &str, value: impl Into<Arc<V>>, bytes: usize) -> Arc<V> {
        let value = value.into();
        self.0.insert(key.to_owned(), (Arc::clone(&value), bytes));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_stays_within_its_bytes_and_keeps_what_a_pager_is_using() {
        let cache = MemoryCache::<usize>::new(10_000);
        for number in 0..100_usize {
            cache.insert(&(number + 1).to_string(), number + 1, 1000);
            if number > 0 {
                assert_eq!(cache.get(&number.to_string()).as_deref(), Some(&number));
            }
        }
        assert!((1..=100).filter(|number| cache.contains(&number.to_string())).count() < 10);
    }
}
