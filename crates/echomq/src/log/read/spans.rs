//! Finds the event that comes before each of some events, so that ranges can name them and no others.

use std::sync::Arc;

use super::query::Query;
use super::start::start_read;
use super::task::ReadStep;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::{Direction, EntryId, IdRange, Window};
use crate::storage::sync::StreamStorage;

/// Returns a span for each of these events that the log has: the range that ends with it, and holds no other.
/// A span begins right after the event before, so those of neighbours touch. The ids must be in order.
pub(crate) async fn spans_of(storage: &Arc<StreamStorage>, mut ids: &[EntryId]) -> Result<Vec<IdRange>> {
    let mut spans = Vec::new();
    while let Some(&newest) = ids.last() {
        // If the events are neighbours, this one read is enough for all of them.
        let limit = ids.len() + 1;
        let found = read_spans_back_from(storage, newest, limit).await?;
        spans.extend(found.spans.iter().filter(|span| ids.binary_search(&span.through).is_ok()));
        ids = &ids[..ids.partition_point(|id| *id <= found.unread_through && *id < newest)];
    }
    spans.reverse();
    Ok(spans)
}

struct SpansRead {
    /// The newest is first.
    spans: Vec<IdRange>,
    unread_through: EntryId,
}

async fn read_spans_back_from(
    storage: &Arc<StreamStorage>,
    newest: EntryId,
    limit: usize,
) -> Result<SpansRead> {
    let query = Query {
        direction: Direction::Reverse,
        limit: Some(limit as u64),
        fields: Some(Arc::default()),
        ..Query::of(Window::ALL.through(newest))
    };
    let mut read = start_read(storage, query);
    let mut found = Vec::new();
    let mut gaps = Vec::new();
    while let Some(step) = read.next().await? {
        match step {
            ReadStep::Events(events) => found.extend(events.iter().map(Event::entry)),
            ReadStep::Gap(gap) => gaps.push(gap),
            _ => {}
        }
    }
    if found.len() < limit {
        // The read has come to the beginning of the log.
        found.push(EntryId::MIN);
    }

    let span_between = |pair: &[EntryId]| {
        let span = IdRange::new(pair[1], pair[0]);
        // A span must not cover lost events, or readers would pass over that loss without being told.
        if gaps.iter().any(|gap| gap.overlaps(span)) { IdRange::only(span.through) } else { span }
    };
    let unread_through = found.last().copied().unwrap_or_default();
    Ok(SpansRead { spans: found.windows(2).map(span_between).collect(), unread_through })
}
