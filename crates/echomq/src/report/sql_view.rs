//! Writes a DuckDB view over the committed segments, with the names and types that the table has.
//!
//! DuckDB joins the columns of several files by their names, and ignores case. So files are read together only if
//! each name means the same in all of them. The view lists them one by one, since a glob would match retired files too.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, stream};

use super::info::archive_of;
use crate::model::error::{Error, Result};
use crate::storage::archive::{Column, FIXED_COLUMNS, JSON_MARKER_COLUMN, Registry, STREAM_COLUMN, SqlNames};
use crate::storage::sync::StreamStorage;

const STREAMS_AT_ONCE: usize = 16;
const FOOTERS_AT_ONCE: usize = 8;

struct File {
    url: String,
    stream: String,
    /// Each of its columns, with whether the view shows it.
    columns: Vec<(Column, bool)>,
    /// The fields that are in `_extra` because of their names.
    clashes: Vec<String>,
}

/// Returns `None` if nothing is archived. With `names_streams`, the view has a column for each event's stream.
pub(crate) async fn duckdb_view(
    name: &str,
    streams: Vec<Arc<StreamStorage>>,
    names_streams: bool,
) -> Result<Option<String>> {
    let mut of_streams: Vec<_> =
        stream::iter(streams).map(files_of).buffered(STREAMS_AT_ONCE).try_collect().await?;
    keep_shared_types(&mut Vec::from_iter(of_streams.iter_mut().flat_map(|(_, files)| files)));
    let mut names = FieldNames::default();
    // Registered fields come first, and in their order, so that they get the names that they have in the table.
    of_streams.iter().flat_map(|(registry, _)| &registry.columns).for_each(|column| names.add(&column.field));
    let mut groups: Vec<FileGroup> = Vec::new();
    for file in of_streams.into_iter().flat_map(|(_, files)| files) {
        file.columns
            .iter()
            .map(|(column, _)| &column.field)
            .chain(&file.clashes)
            .for_each(|field| names.add(field));
        match groups.iter_mut().find(|group| group.agrees_with(&file)) {
            Some(group) => group.add(file),
            None => groups.push(FileGroup::of(file)),
        }
    }
    let queries: Vec<_> = groups.iter().map(|group| group.query(&names, names_streams)).collect();
    let view =
        format!("CREATE OR REPLACE VIEW {} AS {};", identifier(name), queries.join("\nUNION ALL BY NAME "));
    Ok((!groups.is_empty()).then_some(view))
}

/// A field stays text unless every file shows it with a type. A sum would otherwise leave out the streams that have yet to be rewritten.
fn keep_shared_types(files: &mut [&mut File]) {
    let mut typed_files_by_field: HashMap<String, usize> = HashMap::new();
    for (column, is_shown) in files.iter().flat_map(|file| &file.columns) {
        if *is_shown && !column.is_exact {
            *typed_files_by_field.entry(column.field.clone()).or_default() += 1;
        }
    }
    let file_count = files.len();
    for (column, is_shown) in files.iter_mut().flat_map(|file| &mut file.columns) {
        if typed_files_by_field.get(&column.field).is_some_and(|count| *count < file_count) {
            *is_shown = column.is_exact;
        }
    }
}

async fn files_of(storage: Arc<StreamStorage>) -> Result<(Registry, Vec<File>)> {
    let named = |error: Error| error.at(storage.name());
    let (volume, manifest) = archive_of(&storage).await.map_err(named)?;
    let in_table = manifest.table_columns();
    let is_shown = |column: &Column| match &in_table {
        Some(in_table) if column.field != JSON_MARKER_COLUMN => in_table.contains(&column),
        _ => column.is_exact,
    };
    let mut files = Vec::new();
    for segments in manifest.segments.chunks(FOOTERS_AT_ONCE) {
        let footers =
            futures::future::try_join_all(segments.iter().map(|segment| volume.columns_of(segment)));
        for (segment, (columns, clashes)) in segments.iter().zip(footers.await.map_err(named)?) {
            let columns = columns.into_iter().map(|column| (column.clone(), is_shown(&column))).collect();
            files.push(File {
                url: volume.url_of(&segment.file),
                stream: storage.name().to_string(),
                columns,
                clashes,
            });
        }
    }
    Ok((manifest.registry.clone().unwrap_or_default(), files))
}

/// Each field with its name in the view, in the order in which they were met.
struct FieldNames {
    fields: Vec<(String, String)>,
    free_names: SqlNames,
    /// How many fields and fixed columns have each name, but for its case.
    count_by_lowercase: HashMap<String, usize>,
}

impl Default for FieldNames {
    fn default() -> Self {
        let count_by_lowercase = FIXED_COLUMNS.map(|name| (name.to_owned(), 1)).into();
        Self { fields: Vec::new(), free_names: SqlNames::beside(&Registry::default()), count_by_lowercase }
    }
}

impl FieldNames {
    fn add(&mut self, field: &str) {
        if self.fields.iter().all(|(known, _)| known != field) {
            self.fields.push((field.to_owned(), self.free_names.take_for(field)));
            *self.count_by_lowercase.entry(field.to_lowercase()).or_default() += 1;
        }
    }

    fn clashes(&self, field: &str) -> bool {
        self.count_by_lowercase.get(&field.to_lowercase()) > Some(&1)
    }
}

/// Files that can be read together.
#[derive(Default)]
struct FileGroup {
    /// The URL and the stream of each.
    files: Vec<(String, String)>,
    /// Their columns by the name that DuckDB goes by, each with whether the view shows it.
    by_stored_name: BTreeMap<String, (Column, bool)>,
    shown_by_field: HashMap<String, Column>,
}

impl FileGroup {
    fn of(file: File) -> Self {
        let mut group = Self::default();
        group.add(file);
        group
    }

    fn agrees_with(&self, file: &File) -> bool {
        let means_the_same = |one: &Column, other: &Column| {
            (&one.field, one.column_type, one.stored_name(), one.is_registered())
                == (&other.field, other.column_type, other.stored_name(), other.is_registered())
        };
        file.columns.iter().all(|(column, is_shown)| {
            let of_same_name = self.by_stored_name.get(&column.stored_name().to_lowercase());
            let of_same_field = self.shown_by_field.get(&column.field).filter(|_| *is_shown);
            of_same_name.is_none_or(|(known, is_known_shown)| {
                means_the_same(known, column) && is_known_shown == is_shown
            }) && of_same_field.is_none_or(|known| means_the_same(known, column))
        })
    }

    fn add(&mut self, file: File) {
        self.files.push((file.url, file.stream));
        for (column, is_shown) in file.columns {
            if is_shown {
                self.shown_by_field.insert(column.field.clone(), column.clone());
            }
            self.by_stored_name.insert(column.stored_name().to_lowercase(), (column, is_shown));
        }
    }

    fn query(&self, names: &FieldNames, names_streams: bool) -> String {
        let mut selected = vec![FIXED_COLUMNS.join(", ")];
        for (field, name) in &names.fields {
            selected
                .extend(self.value_of(field, names).map(|value| format!("{value} AS {}", identifier(name))));
        }
        selected.extend(names_streams.then(|| format!("streams.{STREAM_COLUMN}")));

        let mut query = format!("SELECT\n  {}\nFROM read_parquet([\n", selected.join(",\n  "));
        query.extend(self.files.iter().map(|(url, _)| format!("  {},\n", literal(url))));
        query.push_str("], union_by_name = true, hive_partitioning = false");
        if !names_streams {
            return query + ") AS events";
        }
        // A segment does not hold its stream's name, so that is looked up by its file.
        query.push_str(", filename = '~file') AS events JOIN (VALUES\n");
        query.extend(
            self.files.iter().map(|(url, stream)| format!("  ({}, {}),\n", literal(url), literal(stream))),
        );
        query + &format!(") AS streams (\"~file\", {STREAM_COLUMN}) USING (\"~file\")")
    }

    /// Returns the expression for a field, if these files may have it.
    fn value_of(&self, field: &str, names: &FieldNames) -> Option<String> {
        let in_extra = names.clashes(field).then(|| value_in_extra(field));
        let Some(column) = self.shown_by_field.get(field) else {
            return in_extra;
        };
        let mut value = format!("events.{}", identifier(&column.stored_name()));
        // Under a registry every field has a column, and JSON's null is stored as NULL.
        if column.is_registered() {
            return Some(value);
        }
        if field != JSON_MARKER_COLUMN && self.shown_by_field.contains_key(JSON_MARKER_COLUMN) {
            value = format!("CASE WHEN {value} = 'null' AND {} THEN NULL ELSE {value} END", is_json(field));
        }
        Some(in_extra.map_or(value.clone(), |in_extra| format!("coalesce({value}, {in_extra})")))
    }
}

/// The marker lists places from 0, among the pairs that follow the branded id.
fn is_json(field: &str) -> String {
    let wire_name = literal(if field == "id" { "~id" } else { field });
    let place = format!(
        "list_position(from_json(_shape, '[\"VARCHAR\"]'), {wire_name}) - 1 - (_id IS NOT NULL)::INT"
    );
    let places = "string_split(ltrim(replace(\"~json\", '*', '0'), '+'), ',')";
    format!(
        "(_id IS NOT NULL OR starts_with(\"~json\", '+')) AND list_contains({places}, ({place})::VARCHAR)"
    )
}

fn value_in_extra(field: &str) -> String {
    let start = format!("[\"{}\",\"", BASE64_STANDARD.encode(field));
    let base_64 = format!("split_part(string_split(_extra, {})[2], '\"', 1)", literal(&start));
    format!("CASE WHEN contains(_extra, {}) THEN try(decode(from_base64({base_64}))) END", literal(&start))
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
