//! `emq archive files` and `emq archive sql`: the committed segments of a stream, or of a pattern's streams.

use echomq::{SegmentInfo, StreamName};
use futures::{StreamExt, TryStreamExt};

use super::target::Target;
use crate::context::Context;
use crate::failure::{Result, failure};
use crate::output::report::{Report, ReportFormat, print_list, report};
use crate::output::say;

const STREAMS_AT_ONCE: usize = 16;

async fn list_segments(target: &Target, context: &Context) -> Result<Vec<(StreamName, SegmentInfo)>> {
    let streams = match target {
        Target::Stream(name) => vec![context.existing_stream(name).await?],
        Target::Pattern(pattern) => {
            let bus = context.bus().await?;
            let names = bus.streams().await?.into_iter().filter(|name| pattern.matches(name));
            names.map(|name| bus.open(name)).collect()
        }
    };
    let lists = futures::stream::iter(streams).map(|stream| async move {
        let segments = stream.segments().await?.into_iter();
        Ok::<_, echomq::Error>(Vec::from_iter(segments.map(|segment| (stream.name().clone(), segment))))
    });
    Ok(lists.buffered(STREAMS_AT_ONCE).try_concat().await?)
}

pub async fn print_files(target: &Target, context: &Context) -> Result {
    let segments = list_segments(target, context).await?;
    if context.json {
        let rows: Vec<_> = segments.iter().map(|(stream, segment)| describe(stream, segment)).collect();
        return print_list(&rows, ReportFormat::Json);
    }
    segments.iter().try_for_each(|(_, segment)| say(&segment.url))
}

fn describe(stream: &StreamName, segment: &SegmentInfo) -> Report {
    report! {
        url: segment.url,
        first: segment.first,
        last: segment.last,
        events: segment.events,
        bytes: segment.bytes,
        stream: stream,
    }
}

pub async fn print_view(target: &Target, context: &Context) -> Result {
    let (name, view) = match target {
        Target::Stream(name) => {
            let stream = context.existing_stream(name).await?;
            (name.to_string(), stream.duckdb_view(view_name(&name.to_string())).await?)
        }
        Target::Pattern(pattern) => {
            let bus = context.bus().await?;
            (pattern.to_string(), bus.duckdb_view(view_name_of_pattern(&pattern.to_string()), pattern).await?)
        }
    };
    let view = view.ok_or_else(|| {
        failure!(Failed, "nothing of {name} is archived yet; give it a policy, then `emq sweep`")
    })?;
    view.lines().try_for_each(say)
}

/// Returns a pattern's first word, such as `chat` for `key:chat:*` and `shop` for `shop/*`.
fn view_name_of_pattern(pattern: &str) -> &str {
    let mut words =
        pattern.strip_prefix("key:").unwrap_or(pattern).split(|letter: char| !letter.is_alphanumeric());
    words.find(|word| !word.is_empty()).unwrap_or("events")
}

/// Returns a stream's name without its queue or `key:`.
fn view_name(stream_name: &str) -> &str {
    if let Some(raw_key) = stream_name.strip_prefix("key:") {
        return raw_key;
    }
    stream_name.rsplit('/').next().unwrap_or(stream_name)
}
