//! The columns of one segment, which must be chosen before its first row is written.

use std::collections::{HashMap, HashSet};

use super::layout::{FIXED_COLUMNS, FieldsSeen, column_name};
use super::registry::{Column, Registry};
use crate::model::column_type::ColumnType;
use crate::model::policy::Policy;

/// Without a registry, further fields go in `_extra`.
const MAX_UNREGISTERED_COLUMNS: usize = 256;

#[derive(Default)]
pub(crate) struct Schema {
    /// Without a registry, these are text, are named after their fields, and have no ids.
    pub(super) exact: Vec<Column>,
    pub(super) typed: Vec<Column>,
    pub(super) is_registered: bool,
    /// The field that gets bloom filters. Its column is the first of the exact ones.
    pub(super) key_field: Option<String>,
    /// The fields that go in `_extra` because another column has their name, but for its case.
    pub(super) clashes: Vec<String>,
    index_by_field: HashMap<Vec<u8>, usize>,
}

impl Schema {
    /// Any field that gets no column still comes back, through `_extra`.
    pub(crate) fn new(fields: &FieldsSeen, registry: Option<&Registry>, policy: Option<&Policy>) -> Self {
        let key_field = policy.and_then(Policy::get_key_field);
        let mut key_first = FieldsSeen::default();
        // A registered field must never go in `_extra` for having been overlooked, since the table would lack its value.
        let maybe_overlooked =
            registry.filter(|_| fields.is_full()).into_iter().flat_map(Registry::exact_fields);
        for field in
            key_field.into_iter().chain(maybe_overlooked).chain(fields.iter().map(|(field, _)| field))
        {
            key_first.add(field.as_bytes(), false);
        }
        let names = key_first.iter().map(|(field, _)| field);

        let mut schema = match registry {
            Some(registry) => Self::registered(names, registry, policy),
            None => Self::unregistered(names),
        };
        let key_has_column = schema.exact.first().map(|column| column.field.as_str()) == key_field;
        schema.key_field = key_field.filter(|_| key_has_column).map(str::to_owned);
        schema.index_by_field =
            schema.exact.iter().map(|column| column.field.clone().into_bytes()).zip(0..).collect();
        schema
    }

    fn registered<'a>(
        names: impl Iterator<Item = &'a str>,
        registry: &Registry,
        policy: Option<&Policy>,
    ) -> Self {
        let declared = policy.into_iter().flat_map(Policy::get_columns);
        let typed = declared.filter_map(|(field, column_type)| registry.typed_column(field, column_type));
        Self {
            exact: names.filter_map(|field| registry.exact_column(field)).cloned().collect(),
            typed: typed.cloned().collect(),
            is_registered: true,
            ..Self::default()
        }
    }

    fn unregistered<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut schema = Self::default();
        let mut lowercase_names: HashSet<_> = FIXED_COLUMNS.map(str::to_owned).into();
        for field in names {
            if schema.exact.len() == MAX_UNREGISTERED_COLUMNS
                || schema.clashes.len() == MAX_UNREGISTERED_COLUMNS
            {
                break;
            }
            if lowercase_names.insert(field.to_lowercase()) {
                schema.exact.push(unregistered_column(field));
            } else {
                schema.clashes.push(field.to_owned());
            }
        }
        schema
    }

    pub(super) fn index_of(&self, wire_name: &[u8]) -> Option<usize> {
        self.index_by_field.get(column_name(wire_name)).copied()
    }
}

pub(super) fn unregistered_column(field: &str) -> Column {
    Column {
        id: 0,
        field: field.to_owned(),
        name: field.to_owned(),
        column_type: ColumnType::Text,
        is_exact: true,
    }
}
