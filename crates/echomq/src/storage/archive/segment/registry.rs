//! The column registry: each field's column, name and id, for good.
//!
//! Without one, a segment names its columns after the fields that it happens to hold, so two segments may disagree
//! about `amount` and `Amount`. A volume gets a registry with its table or its first typed column. Columns are
//! only ever added to it, and nothing here does I/O.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::layout::{FIXED_COLUMNS, FieldsSeen};
use crate::model::column_type::ColumnType;
use crate::model::policy::Policy;

/// Further fields stay in `_extra`.
const MAX_FIELDS: usize = 512;
/// The ids below this are for the columns that every segment has.
const FIRST_COLUMN_ID: u32 = 101;
/// A typed column is stored under this and its id, since the exact values beside it have the field's own name.
const TYPED_PREFIX: &str = "_typed";
/// A view over several streams adds this column.
pub(crate) const STREAM_COLUMN: &str = "_stream";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    /// This is its field id in Parquet and in Iceberg. A new type makes a new column, with a new id.
    pub(crate) id: u32,
    /// The field or path that its values come from.
    pub(crate) field: String,
    /// What SQL calls it. All the columns of one field have the same name.
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) column_type: ColumnType,
    /// Whether it holds the exact values, as text or binary, from which events are read back.
    #[serde(rename = "exact")]
    pub(crate) is_exact: bool,
}

impl Column {
    pub(crate) fn is_registered(&self) -> bool {
        self.id >= FIRST_COLUMN_ID
    }

    /// Returns its name in a Parquet file.
    pub(crate) fn stored_name(&self) -> String {
        if self.is_exact { self.name.clone() } else { format!("{TYPED_PREFIX}{}", self.id) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Registry {
    pub(crate) columns: Vec<Column>,
}

impl Registry {
    pub(super) fn exact_fields(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(|column| column.is_exact).map(|column| column.field.as_str())
    }

    pub(crate) fn exact_column(&self, field: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.is_exact && column.field == field)
    }

    pub(crate) fn typed_column(&self, field: &str, column_type: ColumnType) -> Option<&Column> {
        self.columns
            .iter()
            .find(|column| !column.is_exact && column.field == field && column.column_type == column_type)
    }

    /// Returns a registry that also has columns for these fields, and for the types that the policy declares.
    pub(crate) fn extended(&self, fields: &FieldsSeen, policy: Option<&Policy>) -> Self {
        let mut extended = self.clone();
        let mut names = SqlNames::beside(self);
        let room = MAX_FIELDS.saturating_sub(self.exact_fields().count());
        for (field, is_binary) in
            fields.iter().filter(|(field, _)| self.exact_column(field).is_none()).take(room)
        {
            let column_type = if is_binary { ColumnType::Binary } else { ColumnType::Text };
            extended.add(field, column_type, true, &mut names);
        }
        for (field, column_type) in policy.into_iter().flat_map(Policy::get_columns) {
            if self.typed_column(field, column_type).is_none() {
                extended.add(field, column_type, false, &mut names);
            }
        }
        extended
    }

    fn add(&mut self, field: &str, column_type: ColumnType, is_exact: bool, names: &mut SqlNames) {
        let known_name =
            self.columns.iter().find(|column| column.field == field).map(|column| column.name.clone());
        let name = known_name.unwrap_or_else(|| names.take_for(field));
        let id = self.next_id();
        self.columns.push(Column { id, field: field.to_owned(), name, column_type, is_exact });
    }

    pub(crate) fn next_id(&self) -> u32 {
        FIRST_COLUMN_ID.saturating_add(self.columns.len() as u32)
    }
}

/// Hands out names that differ by more than case, since SQL engines ignore that.
pub(crate) struct SqlNames {
    lowercase_taken: HashSet<String>,
}

impl SqlNames {
    pub(crate) fn beside(registry: &Registry) -> Self {
        let registered = registry.columns.iter().map(|column| column.name.as_str());
        let taken = FIXED_COLUMNS.into_iter().chain([STREAM_COLUMN]).chain(registered);
        Self { lowercase_taken: taken.map(str::to_lowercase).collect() }
    }

    /// Returns the field's own name if that is free, and otherwise the likes of `Amount_2`.
    pub(crate) fn take_for(&mut self, field: &str) -> String {
        let mut name = field.to_owned();
        for number in 2.. {
            if !is_name_of_typed_column(&name) && self.lowercase_taken.insert(name.to_lowercase()) {
                break;
            }
            name = format!("{field}_{number}");
        }
        name
    }
}

fn is_name_of_typed_column(name: &str) -> bool {
    name.to_lowercase().strip_prefix(TYPED_PREFIX).is_some_and(|id| id.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_fields(registry: &Registry, names: &[&str], policy: &Policy) -> Registry {
        let mut fields = FieldsSeen::default();
        names.iter().for_each(|name| fields.add(name.as_bytes(), false));
        registry.extended(&fields, Some(policy))
    }

    #[test]
    fn a_field_keeps_its_name_and_id_whatever_comes_later() {
        let first = with_fields(&Registry::default(), &["amount", "_id"], &Policy::archive());
        let typed = Policy::archive().column("Amount", ColumnType::Int);
        let later = with_fields(&first, &["Amount_2", "Amount", "amount", "_typed105"], &typed);
        let columns: Vec<_> = later.columns.iter().map(|column| (column.id, &*column.name)).collect();
        let names = ["amount", "_id_2", "Amount_2", "Amount_3", "_typed105_2", "Amount_3"];
        assert_eq!(columns, Vec::from_iter((101..).zip(names)));
        assert_eq!(with_fields(&later, &["Amount"], &typed), later);
    }
}
