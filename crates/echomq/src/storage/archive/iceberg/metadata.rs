//! The table's metadata file. Nothing here does I/O.

use serde_json::{Value, json};

use crate::model::column_type::ColumnType;
use crate::storage::archive::manifest::Manifest;
use crate::storage::archive::segment::{Column, SIGNED_SEQUENCE_ID};

/// The id that a segment gives its column `_time`.
pub(super) const TIME_ID: u32 = 1;
const BRAND_ID: u32 = 4;
/// The property that shows whether a version has the same segments and columns as another.
const DIGEST_PROPERTY: &str = "echomq.digest";
/// Iceberg numbers partition fields from 1000, and this table has none.
const LAST_PARTITION_ID: u32 = 999;

fn iceberg_type(column_type: ColumnType) -> String {
    match column_type {
        ColumnType::Int => "long".to_owned(),
        ColumnType::Float => "double".to_owned(),
        ColumnType::Decimal { precision, scale } => format!("decimal({precision}, {scale})"),
        ColumnType::Bool => "boolean".to_owned(),
        ColumnType::Timestamp => "timestamptz".to_owned(),
        ColumnType::Text => "string".to_owned(),
        ColumnType::Binary => "binary".to_owned(),
    }
}

/// What one version of the table holds.
pub(super) struct Version<'a> {
    pub(super) manifest: &'a Manifest,
    pub(super) location: String,
    pub(super) schema: Value,
}

impl<'a> Version<'a> {
    /// `previous` is the metadata of the version before, or null. A schema keeps its id for as long as it stays the same.
    pub(super) fn new(
        manifest: &'a Manifest,
        columns: &[&Column],
        location: String,
        previous: &Value,
    ) -> Self {
        let fixed = [
            (TIME_ID, "_time", ColumnType::Timestamp),
            (SIGNED_SEQUENCE_ID, "_seq", ColumnType::Int),
            (BRAND_ID, "_id", ColumnType::Text),
        ];
        let of_fields = columns.iter().map(|column| (column.id, column.name.as_str(), column.column_type));
        let describe = |(id, name, column_type)| json!({"id": id, "name": name, "required": false, "type": iceberg_type(column_type)});
        let fields: Value = fixed.into_iter().chain(of_fields).map(describe).collect();

        let previous_schema = &previous["schemas"][0];
        let previous_id = previous_schema["schema-id"].as_u64();
        let id = previous_id.map_or(0, |id| id.saturating_add((previous_schema["fields"] != fields).into()));
        Self { manifest, location, schema: json!({"type": "struct", "schema-id": id, "fields": fields}) }
    }

    /// This is its snapshot's id and sequence number too.
    pub(super) fn number(&self) -> u64 {
        self.manifest.commit.get()
    }

    pub(super) fn is_same_as(&self, metadata: &Value) -> bool {
        metadata["properties"][DIGEST_PROPERTY] == self.digest()
    }

    fn digest(&self) -> String {
        let files: Vec<_> = self.manifest.segments.iter().map(|segment| &segment.file).collect();
        let content = json!([self.location, self.manifest.history, self.schema, files]);
        sha1_smol::Sha1::from(content.to_string()).digest().to_string()
    }

    /// Each history is a table of its own.
    fn uuid(&self) -> String {
        let hex = sha1_smol::Sha1::from(self.manifest.history.as_str()).digest().to_string();
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-")
    }

    pub(super) fn metadata(&self, manifest_list_url: &str, now_ms: u64) -> Value {
        let number = self.number();
        let totals = self.manifest.totals();
        let last_column_id = self.manifest.registry.as_ref().and_then(|registry| registry.columns.last());
        json!({
            "format-version": 2,
            "table-uuid": self.uuid(),
            "location": self.location,
            "last-sequence-number": number,
            "last-updated-ms": now_ms,
            "last-column-id": last_column_id.map_or(SIGNED_SEQUENCE_ID, |column| column.id),
            "schemas": [self.schema],
            "current-schema-id": self.schema["schema-id"],
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "default-spec-id": 0,
            "last-partition-id": LAST_PARTITION_ID,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            // The files are the archive's, so no engine's clean-up may delete them.
            "properties": {DIGEST_PROPERTY: self.digest(), "gc.enabled": "false"},
            "current-snapshot-id": number,
            "refs": {"main": {"snapshot-id": number, "type": "branch"}},
            "snapshots": [{
                "snapshot-id": number,
                "sequence-number": number,
                "timestamp-ms": now_ms,
                "schema-id": self.schema["schema-id"],
                "manifest-list": manifest_list_url,
                "summary": {
                    "operation": "overwrite",
                    "total-records": totals.events.to_string(),
                    "total-data-files": self.manifest.segments.len().to_string(),
                    "total-files-size": totals.bytes.to_string(),
                },
            }],
            "snapshot-log": [{"snapshot-id": number, "timestamp-ms": now_ms}],
            "metadata-log": [],
        })
    }
}

/// Returns the URL of the manifest list of a version's snapshot.
pub(super) fn manifest_list_url(metadata: &Value) -> Option<&str> {
    metadata["snapshots"][0]["manifest-list"].as_str()
}
