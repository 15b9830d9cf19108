//! Decides which columns a volume's next segment gets, which segments lack some, and which the table shows.
//!
//! Nothing here does I/O.

use super::commit::Change;
use super::manifest::Manifest;
use super::segment::{Column, FieldsSeen, Registry, Schema, Segment};
use crate::model::event::Event;
use crate::model::policy::Policy;

/// The marker that says which of an event's values are JSON. It is no field of the user's.
pub(crate) const JSON_MARKER_COLUMN: &str = "~json";

impl Manifest {
    /// Returns whether segments are to be laid out by a registry under this policy.
    fn uses_registry(&self, policy: Option<&Policy>) -> bool {
        self.registry.is_some() || policy.is_some_and(Policy::needs_column_registry)
    }

    pub(crate) fn registers_columns(&self) -> bool {
        self.uses_registry(self.policy.as_ref())
    }

    pub(crate) fn keeps_table(&self) -> bool {
        self.policy.as_ref().is_some_and(Policy::get_iceberg)
    }

    /// Returns the columns of a segment with these fields, and the change that registers them, if they need one.
    pub(crate) fn schema_for(&self, fields: &FieldsSeen) -> (Schema, Option<Change>) {
        let policy = self.policy.as_ref();
        if !self.registers_columns() {
            return (Schema::new(fields, None, policy), None);
        }
        let known = self.registry.clone().unwrap_or_default();
        let registry = known.extended(fields, policy);
        let new_columns = registry.columns[known.columns.len()..].to_vec();
        let is_needed = self.registry.is_none() || !new_columns.is_empty();
        (Schema::new(fields, Some(&registry), policy), is_needed.then_some(Change::Columns(new_columns)))
    }

    pub(crate) fn schema_for_events(&self, events: &[Event]) -> (Schema, Option<Change>) {
        let mut fields = FieldsSeen::default();
        fields.add_names_of(events);
        // A field's first values decide whether its column is binary, so those of known fields need no look.
        let is_registered =
            |field| self.registry.as_ref().is_some_and(|known| known.exact_column(field).is_some());
        if self.registers_columns() && !fields.iter().all(|(field, _)| is_registered(field)) {
            fields.add_binary_values_of(events);
        }
        self.schema_for(&fields)
    }

    /// Returns the segments that sweeps must rewrite under a policy, since they lack some of its columns.
    pub(crate) fn outdated_segments<'a>(
        &'a self,
        policy: Option<&'a Policy>,
    ) -> impl Iterator<Item = &'a Segment> {
        let declared = policy.into_iter().flat_map(Policy::get_columns);
        let typed: Vec<_> = declared
            .map(|(field, column_type)| self.registry.as_ref()?.typed_column(field, column_type))
            .collect();
        let checked = if self.uses_registry(policy) { &self.segments[..] } else { &[] };
        checked.iter().filter(move |segment| {
            segment.registered.is_none()
                || !typed.iter().all(|column| column.is_some_and(|column| has_typed(segment, column)))
        })
    }

    /// Returns a column for each field, or `None` while some segment is not laid out by the registry.
    ///
    /// A field stays in its exact column until every segment has the typed one, so that no sum is silently partial.
    pub(crate) fn table_columns(&self) -> Option<Vec<&Column>> {
        if !self.registers_columns() || self.segments.iter().any(|segment| segment.registered.is_none()) {
            return None;
        }
        let Some(registry) = &self.registry else {
            return Some(Vec::new());
        };
        let mut shown: Vec<&Column> = Vec::new();
        for column in registry.columns.iter().filter(|column| column.field != JSON_MARKER_COLUMN) {
            let best =
                self.complete_typed_column(registry, &column.field).or(registry.exact_column(&column.field));
            shown.extend(best.filter(|best| shown.iter().all(|other| other.id != best.id)));
        }
        Some(shown)
    }

    fn complete_typed_column<'a>(&self, registry: &'a Registry, field: &str) -> Option<&'a Column> {
        let (_, column_type) =
            self.policy.as_ref()?.get_columns().find(|(declared, _)| *declared == field)?;
        let column = registry.typed_column(field, column_type)?;
        self.segments.iter().all(|segment| has_typed(segment, column)).then_some(column)
    }

    /// Returns how many values are NULL in a column because they do not fit it.
    pub(crate) fn misfits_in(&self, column: &Column) -> u64 {
        let registered = self.segments.iter().filter_map(|segment| segment.registered.as_ref());
        let counts = registered.flat_map(|registered| &registered.misfits);
        counts.filter(|(id, _)| *id == column.id).map(|(_, count)| count).sum()
    }
}

fn has_typed(segment: &Segment, column: &Column) -> bool {
    segment.registered.as_ref().is_some_and(|registered| registered.typed.contains(&column.id))
}
