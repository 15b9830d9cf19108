//! Replaces a run of small segments with one that holds the same events, so that reads need fewer requests.

use std::ops::Range;
use std::sync::Arc;

use super::rewrite::rewrite;
use crate::model::error::Result;
use crate::storage::archive::{Manifest, Segment, Volume};

/// A merged segment is built in memory, so it is bounded by both of these.
const MAX_MERGED_BYTES: u64 = 48 << 20;
const MAX_MERGED_EVENTS: u64 = 2 << 20;
/// The work of a merge goes by the size of the events, and compression can make that a thousand times the file's.
const MAX_DECODED_BYTES: u64 = 192 << 20;
/// This is assumed of a segment from the first release, which does not record its decoded size.
const ASSUMED_COMPRESSION: u64 = 4;

/// A run is worth merging once it has this many segments, or this many bytes.
const ENOUGH_SEGMENTS: usize = 8;
const ENOUGH_BYTES: u64 = MAX_MERGED_BYTES * 2 / 3;

/// A merge costs about ten requests. For a run of less than this, those are its main cost.
pub(crate) const TINY_RUN_BYTES: u64 = 1 << 20;

/// A merged segment must be this many times as large as each of its inputs.
/// Then an event is rewritten only a few times, however many small segments follow it.
const MIN_GROWTH: u64 = 3;

/// Expiry drops whole segments, so one may span only this fraction of the time that events are kept for.
const SPANS_PER_ARCHIVE_LIFE: u128 = 4;

/// Which runs are merged.
#[derive(Clone, Copy)]
pub(crate) struct MergeRule {
    /// Only segments below this size are merged.
    pub(crate) below_bytes: u64,
    /// A tiny run needs this many segments.
    pub(crate) enough_tiny_segments: usize,
}

impl MergeRule {
    /// A caller is waiting, so only the merges that are quick are done.
    pub(crate) const ON_DEMAND: Self = Self { below_bytes: 1 << 20, enough_tiny_segments: ENOUGH_SEGMENTS };
    /// With thousands of quiet streams, requests are what the store bills for.
    pub(crate) const IN_BACKGROUND: Self =
        Self { below_bytes: MAX_MERGED_BYTES / 3, enough_tiny_segments: 64 };
}

pub(crate) fn decoded_bytes(segment: &Segment) -> u64 {
    segment.decoded_bytes.unwrap_or(segment.bytes.saturating_mul(ASSUMED_COMPRESSION))
}

/// Returns the places of the oldest run of segments that is worth merging. This is a pure function.
pub(crate) fn choose_segments(manifest: &Manifest, rule: MergeRule) -> Option<Range<usize>> {
    // An erasure checks each segment once, so no new one may take in events that it has yet to take out.
    if manifest.erasures.is_unfinished() {
        return None;
    }
    let kept_for = manifest.policy.as_ref().and_then(|policy| policy.get_archive_for());
    let max_span_ms = kept_for.map_or(u128::MAX, |kept_for| kept_for.as_millis() / SPANS_PER_ARCHIVE_LIFE);
    (0..manifest.segments.len()).find_map(|start| {
        let length = longest_worthwhile_run(&manifest.segments[start..], rule, max_span_ms)?;
        Some(start..start + length)
    })
}

/// Returns how many of the first segments to merge, if any number of them is worth it.
fn longest_worthwhile_run(segments: &[Segment], rule: MergeRule, max_span_ms: u128) -> Option<usize> {
    let first = segments.first()?;
    let first_ms = first.first.entry().ms().min(first.newest_ms());
    let mut total_bytes = 0;
    let mut total_decoded_bytes: u64 = 0;
    let mut total_events = 0;
    let mut largest_bytes = 0;
    let mut longest = None;
    for (length, segment) in (1..).zip(segments) {
        total_bytes += segment.bytes;
        total_decoded_bytes = total_decoded_bytes.saturating_add(decoded_bytes(segment));
        total_events += segment.count;
        largest_bytes = segment.bytes.max(largest_bytes);
        let span_ms = u128::from(segment.newest_ms().saturating_sub(first_ms));

        let is_small = segment.bytes < rule.below_bytes;
        let fits = total_bytes <= MAX_MERGED_BYTES
            && total_decoded_bytes <= MAX_DECODED_BYTES
            && total_events <= MAX_MERGED_EVENTS
            && span_ms <= max_span_ms;
        if !is_small || !fits {
            break;
        }
        let is_tiny = total_decoded_bytes < TINY_RUN_BYTES;
        let enough_segments = if is_tiny { rule.enough_tiny_segments } else { ENOUGH_SEGMENTS };
        let is_enough = length >= enough_segments || total_bytes >= ENOUGH_BYTES;
        if is_enough && total_bytes >= largest_bytes * MIN_GROWTH {
            longest = Some(length);
        }
    }
    longest
}

/// Merges one run, if one is due. Returns the latest manifest, which lacks the merge if rivals kept winning.
pub(crate) async fn merge(
    volume: &Arc<Volume>,
    manifest: Arc<Manifest>,
    rule: MergeRule,
) -> Result<Arc<Manifest>> {
    match choose_segments(&manifest, rule) {
        Some(places) => rewrite(volume, &manifest, &manifest.segments[places]).await,
        None => Ok(manifest),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::model::policy::Policy;
    use crate::model::testing::seeded;

    const MIB: u64 = 1 << 20;

    /// A manifest with segments of these sizes, each of which spans ten milliseconds.
    fn with_sizes(sizes: &[u64]) -> Manifest {
        let segment =
            |(place, bytes): (u64, &u64)| Segment::example(place * 10 + 1..=place * 10 + 10, *bytes);
        Manifest { segments: (0..).zip(sizes).map(segment).collect(), ..Manifest::default() }
    }

    #[test]
    fn small_segments_are_merged_once_there_are_eight() {
        assert_eq!(choose_segments(&with_sizes(&[100; 7]), MergeRule::ON_DEMAND), None);
        assert_eq!(choose_segments(&with_sizes(&[100; 8]), MergeRule::ON_DEMAND), Some(0..8));
        assert_eq!(choose_segments(&with_sizes(&[100; 20]), MergeRule::ON_DEMAND), Some(0..20));
    }

    #[test]
    fn fewer_segments_are_merged_if_they_nearly_fill_one() {
        assert_eq!(choose_segments(&with_sizes(&[10 * MIB; 3]), MergeRule::IN_BACKGROUND), None);
        assert_eq!(choose_segments(&with_sizes(&[10 * MIB; 6]), MergeRule::IN_BACKGROUND), Some(0..4));
    }

    #[test]
    fn in_the_background_tiny_segments_wait_until_there_are_many() {
        assert_eq!(choose_segments(&with_sizes(&[100; 63]), MergeRule::IN_BACKGROUND), None);
        assert_eq!(choose_segments(&with_sizes(&[100; 64]), MergeRule::IN_BACKGROUND), Some(0..64));
        assert_eq!(choose_segments(&with_sizes(&[MIB; 8]), MergeRule::IN_BACKGROUND), Some(0..8));
    }

    #[test]
    fn a_merge_of_well_compressed_segments_is_bounded_by_their_decoded_size() {
        let mut manifest = with_sizes(&[1000; 100]);
        manifest.segments.iter_mut().for_each(|segment| segment.decoded_bytes = Some(16 * MIB));
        assert_eq!(choose_segments(&manifest, MergeRule::IN_BACKGROUND), Some(0..12));
    }

    #[test]
    fn a_segment_is_not_rewritten_to_take_in_much_smaller_ones() {
        let sizes = [[5000].as_slice(), &[100; 8]].concat();
        assert_eq!(choose_segments(&with_sizes(&sizes), MergeRule::ON_DEMAND), Some(1..9));
    }

    #[test]
    fn a_merged_segment_spans_at_most_a_quarter_of_the_time_that_events_are_kept() {
        let policy = Policy::archive().archive_for(Duration::from_millis(400));
        let manifest = Manifest { policy: Some(policy), ..with_sizes(&[100; 20]) };
        assert_eq!(choose_segments(&manifest, MergeRule::ON_DEMAND), Some(0..10));
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn a_chosen_run_fits_in_memory_and_is_much_larger_than_each_of_its_segments(
            sizes in prop::collection::vec(prop_oneof![1..1000u64, 1..20 * MIB], 0..40),
        ) {
            if let Some(places) = choose_segments(&with_sizes(&sizes), MergeRule::IN_BACKGROUND) {
                let total: u64 = sizes[places.clone()].iter().sum();
                prop_assert!(total <= 48 * MIB);
                prop_assert!(sizes[places].iter().all(|size| *size < 16 * MIB && size * 3 <= total));
            }
        }
    }
}
