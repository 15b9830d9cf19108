//! Which events an erasure is for.

use std::sync::Arc;

use crate::log::Query;
use crate::model::condition::Condition;
use crate::model::error::{Result, error};
use crate::model::event::Event;
use crate::model::id::{EntryId, EventId, Window};
use crate::storage::live::no_key_field;

/// Which events to [erase](crate::Stream::erase).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// These events.
    Ids(Vec<EventId>),
    /// The events with this value in the stream's [key field](crate::Policy::key_field).
    Key(Vec<u8>),
    /// The events for which all of these hold. There must be at least one.
    Matching(Vec<Condition>),
}

/// A selection as it applies to one stream.
#[derive(Clone)]
pub(super) struct Selector {
    /// If these are given, they are in order, and there is no condition.
    pub(super) ids: Option<Arc<[EntryId]>>,
    pub(super) conditions: Arc<[Condition]>,
    /// The key field, and the key.
    pub(super) key: Option<(String, Vec<u8>)>,
}

impl Selector {
    pub(super) fn new(selection: &Selection, key_field: Option<&str>) -> Result<Self> {
        let everything = Self { ids: None, conditions: Arc::default(), key: None };
        Ok(match selection {
            Selection::Ids(ids) => {
                let ordered = std::collections::BTreeSet::from_iter(ids.iter().map(|id| id.entry()));
                Self { ids: Some(ordered.into_iter().collect()), ..everything }
            }
            // This searches every segment's bloom filters, so that nothing rests on the key heads being complete.
            Selection::Key(key) => {
                let key_field = key_field.ok_or_else(no_key_field)?;
                let conditions = [Condition::equals(key_field, key)].into();
                Self { conditions, key: Some((key_field.to_owned(), key.clone())), ..everything }
            }
            Selection::Matching(conditions) if conditions.is_empty() => {
                return Err(error!(
                    Invalid,
                    "an erasure needs a condition; to delete all of a stream, purge it"
                ));
            }
            Selection::Matching(conditions) => {
                Self { conditions: conditions.as_slice().into(), ..everything }
            }
        })
    }

    pub(super) fn matches(&self, event: &Event) -> bool {
        self.ids.as_ref().is_none_or(|ids| ids.binary_search(&event.entry()).is_ok())
            && self.conditions.iter().all(|condition| condition.matches(event))
            && self.has_key(event)
    }

    /// A condition takes a name with dots for a path too, and a key field is never one.
    pub(super) fn has_key(&self, event: &Event) -> bool {
        self.key.as_ref().is_none_or(|(key_field, key)| event.get(key_field) == Some(key))
    }

    pub(super) fn query(&self, window: Window) -> Query {
        Query { ids: self.ids.clone(), conditions: Arc::clone(&self.conditions), ..Query::of(window) }
    }
}
