//! The rows of one answer, which is bounded in rows and in bytes.

use echomq::internal::lossless_text;
use echomq::{Event, Field};
use futures::{Stream, TryStreamExt};
use serde_json::{Value, json};

use super::error::ApiResult;
use super::params::Params;

const DEFAULT_ROWS: usize = 50;
const MAX_ROWS: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

pub(super) struct Page {
    pub(super) rows: Vec<Value>,
    pub(super) limit: usize,
    bytes: usize,
    /// Whether a row was turned away because the page was full.
    pub(super) has_more: bool,
}

impl Page {
    pub(super) fn new(params: &Params) -> ApiResult<Self> {
        Ok(Self { rows: Vec::new(), limit: params.limit(DEFAULT_ROWS, MAX_ROWS)?, bytes: 0, has_more: false })
    }

    /// Takes items until it is full. `to_row` gives each one's row, and about how many bytes that has.
    pub(super) async fn fill<T>(
        &mut self,
        mut items: impl Stream<Item = echomq::Result<T>> + Unpin,
        to_row: impl Fn(T) -> (Value, usize),
    ) -> ApiResult<()> {
        while let Some(item) = items.try_next().await? {
            self.has_more = self.rows.len() == self.limit || self.bytes >= MAX_BYTES;
            if self.has_more {
                break;
            }
            let (row, bytes) = to_row(item);
            self.rows.push(row);
            self.bytes += bytes;
        }
        Ok(())
    }
}

/// Values go as text, since a browser would round a long number. `json` lists the fields whose text is JSON.
pub(super) fn event_row(event: &Event) -> Value {
    let fields: Vec<_> =
        event.fields().map(|field| [lossless_text(field.name()), lossless_text(field.value())]).collect();
    let is_json = |field: &Field| field.json().is_some() || str::from_utf8(field.value()).is_err();
    let json_places: Vec<_> =
        event.fields().enumerate().filter(|(_, field)| is_json(field)).map(|(place, _)| place).collect();
    let id = event.id();
    json!({"id": id, "entry": id.entry(), "ms": id.entry().ms(), "fields": fields, "json": json_places})
}
