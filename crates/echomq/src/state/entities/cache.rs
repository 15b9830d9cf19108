//! The states of the entities that were used last. Each is only a head start, and is checked before every use.

use quick_cache::sync::Cache;

use super::known::KnownState;

/// This hides the need for `Clone`, which only a cached entity has.
pub(super) trait StateCache<D>: Send + Sync {
    fn get(&self, key: &str) -> Option<KnownState<D>>;
    fn put(&self, key: &str, known: &KnownState<D>);
}

impl<D: Clone + Send + Sync> StateCache<D> for Cache<String, KnownState<D>> {
    fn get(&self, key: &str) -> Option<KnownState<D>> {
        Cache::get(self, key)
    }

    fn put(&self, key: &str, known: &KnownState<D>) {
        self.insert(key.to_owned(), known.clone());
    }
}
