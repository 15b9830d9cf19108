//! Reads a whole log, and finds the type that each field's values fit.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use crate::log::Events;
use crate::model::column_type::{ColumnType, MAX_PRECISION};
use crate::model::error::{Result, error};
use crate::model::id::Window;
use crate::model::number::Number;
use crate::model::policy::Policy;
use crate::storage::sync::{StreamStorage, observe};

const MAX_FIELDS: usize = 10_000;
/// A suggested decimal has room for larger values to come. Up to this many digits, it takes no more space.
const USUAL_PRECISION: u8 = 18;

/// One field of a stream's events, or a path that has a typed column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ColumnInfo {
    /// Its name in the events.
    pub field: String,
    /// How many events have a value for it. JSON `null` is none.
    pub values: u64,
    /// The narrowest type that all those values fit.
    pub fits: ColumnType,
    /// Its name in the table, if it is there.
    pub column: Option<String>,
    /// Its type in the table, if it is there.
    pub column_type: Option<ColumnType>,
    /// How many archived values do not fit that type, and are NULL in the table.
    pub misfits: u64,
}

/// What a field's values so far have in common.
struct Profile {
    field: String,
    values: u64,
    has_filled_value: bool,
    /// The types that every value has fitted, narrowest first.
    candidates: Vec<ColumnType>,
    digits_before_point: u64,
    digits_after_point: u64,
}

impl Profile {
    fn new(field: String) -> Self {
        use ColumnType::{Bool, Float, Int, Text, Timestamp};
        let candidates = vec![Int, Float, Bool, Timestamp, Text];
        Self {
            field,
            values: 0,
            has_filled_value: false,
            candidates,
            digits_before_point: 0,
            digits_after_point: 0,
        }
    }

    fn add(&mut self, value: &[u8]) {
        self.values += 1;
        if ColumnType::Int.is_blank(value) {
            return;
        }
        self.has_filled_value = true;
        // The likes of a postcode or a phone number would lose their first sign as numbers.
        let is_code = matches!(value, [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        self.candidates
            .retain(|candidate| (!is_code || *candidate == ColumnType::Text) && candidate.fits(value));
        if self.candidates.contains(&ColumnType::Float)
            && let Some((before, after)) = Number::parse(value).and_then(Number::digits)
        {
            self.digits_before_point = self.digits_before_point.max(before);
            self.digits_after_point = self.digits_after_point.max(after);
        }
    }

    fn narrowest_type(&self) -> ColumnType {
        match self.candidates.first() {
            _ if !self.has_filled_value => ColumnType::Text,
            Some(ColumnType::Float) => self.exact_decimal().unwrap_or(ColumnType::Float),
            Some(narrowest) => *narrowest,
            None => ColumnType::Binary,
        }
    }

    fn exact_decimal(&self) -> Option<ColumnType> {
        let digits = self.digits_before_point + self.digits_after_point;
        let precision =
            [USUAL_PRECISION, MAX_PRECISION].into_iter().find(|precision| digits <= u64::from(*precision))?;
        Some(ColumnType::Decimal { precision, scale: self.digits_after_point.try_into().ok()? })
    }
}

/// Returns the fields in the order in which the log first has them, and then the policy's paths.
pub(crate) async fn describe_columns(storage: &Arc<StreamStorage>) -> Result<Vec<ColumnInfo>> {
    let view = observe(storage).await?;
    let declared = view.policy().into_iter().flat_map(Policy::get_columns);
    let mut of_declared: Vec<_> = declared.map(|(path, _)| Profile::new(path.to_owned())).collect();
    let mut profiles = Vec::new();
    let mut place_by_name = HashMap::new();

    let mut events = Events::new(Arc::clone(storage), Window::ALL).allow_gaps();
    while let Some(batch) = events.next_batch().await? {
        for event in &batch {
            for profile in &mut of_declared {
                if let Some(value) = event.value_at(&profile.field) {
                    profile.add(&value);
                }
            }
            for field in event.fields() {
                if !place_by_name.contains_key(field.name()) {
                    place_by_name.insert(field.name().to_vec(), profiles.len());
                    profiles.push(Profile::new(String::from_utf8_lossy(field.name()).into_owned()));
                }
                if field.value() != b"null" || field.json().is_none() {
                    profiles[place_by_name[field.name()]].add(field.value());
                }
            }
            if profiles.len() > MAX_FIELDS {
                return Err(error!(Invalid, "its events have more than {MAX_FIELDS} different fields"));
            }
        }
    }
    for declared in of_declared {
        match place_by_name.get(declared.field.as_bytes()) {
            Some(&place) => profiles[place] = declared,
            None => profiles.push(declared),
        }
    }

    let in_table = view.manifest.table_columns().unwrap_or_default();
    let describe = |profile: Profile| {
        let column = in_table.iter().find(|column| column.field == profile.field);
        ColumnInfo {
            values: profile.values,
            fits: profile.narrowest_type(),
            column: column.map(|column| column.name.clone()),
            column_type: column.map(|column| column.column_type),
            misfits: column.map_or(0, |column| view.manifest.misfits_in(column)),
            field: profile.field,
        }
    };
    Ok(profiles.into_iter().map(describe).collect())
}
