//! What a volume holds as of one commit. It is made by applying the commit log's records in order.

use serde::{Deserialize, Serialize};

use super::commit::{Adoption, Change, Record};
use super::erasures::Erasures;
use super::segment::{Column, Registry, Segment};
use crate::model::error::{Result, error};
use crate::model::format::{Needs, UnknownFields};
use crate::model::history::{ArchiveTotals, CommitNumber, Epoch, GapTotals, Repair};
use crate::model::id::{EntryId, EventId, Gap, GapCause, IdRange};
use crate::model::policy::{self, Policy};

/// Past this many, the oldest gaps are joined into wider ones, so that the manifest stays small.
const MAX_GAPS: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The last commit.
    #[serde(rename = "number")]
    pub(crate) commit: CommitNumber,
    /// The stream's key, escaped.
    pub(crate) key: String,
    /// The first epoch, which names this history through later ones. Empty if there is none.
    pub(crate) history: Epoch,
    pub(crate) epoch: Option<Epoch>,
    /// The deployment that the epoch was made on.
    #[serde(rename = "address")]
    pub(crate) server_address: String,
    #[serde(default, with = "policy::stored")]
    pub(crate) policy: Option<Policy>,
    pub(crate) segments: Vec<Segment>,
    pub(crate) gaps: Vec<Gap>,
    /// The last archived id. It stays when every segment has expired.
    #[serde(rename = "last")]
    pub(crate) last_archived: Option<EventId>,
    /// History through this id was gone before the stream was adopted, or has expired.
    pub(crate) floor: EntryId,
    /// How many of this epoch's added entries are archived, or counted as lost.
    #[serde(rename = "accounted")]
    pub(crate) accounted_entries: u64,
    /// The last id at which that count was shown to be complete.
    #[serde(rename = "settled")]
    pub(crate) counted_through: EntryId,
    #[serde(rename = "adopting")]
    pub(crate) adoption: Option<Adoption>,
    /// The server may never have had archived events up to this id.
    #[serde(rename = "absent")]
    pub(crate) absent_through: EntryId,
    /// The last time that a server was found to lack archived events: the commit, and their range.
    #[serde(rename = "repair")]
    pub(crate) last_repair: Option<Repair>,
    /// Set once the stream has been brought back from the volume: events after this may be lost.
    pub(crate) restored_after: Option<EntryId>,
    /// Files that no longer count, each with the time in milliseconds since when.
    pub(crate) retired: Vec<(String, u64)>,
    /// Whether the key has gone on as a plain stream, so that only an offline read sees this history.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_detached: bool,
    /// Whether the key has gone, so that it is not to be made again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_closed: bool,
    /// Whether the key has a TTL. Only a pattern's streams record this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_ttl: bool,
    /// How many histories have been put behind this one because their key was used again.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) earlier_histories: u64,
    /// Once there is one, every new segment is laid out by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) registry: Option<Registry>,
    #[serde(default, skip_serializing_if = "Erasures::is_empty")]
    pub(crate) erasures: Erasures,
    /// The last commit after which caches must drop the files that are not listed. This outlasts a history.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) forgotten_at: u64,
    /// What a client must know. This outlasts a history, since the commit log does too.
    #[serde(default, skip_serializing_if = "Needs::is_empty")]
    pub(crate) needs: Needs,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Manifest {
    pub(crate) fn is_under_pattern(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.pattern().is_some())
    }

    pub(crate) fn totals(&self) -> ArchiveTotals {
        ArchiveTotals {
            commit: self.commit,
            events: self.segments.iter().map(|segment| segment.count).sum(),
            bytes: self.segments.iter().map(|segment| segment.bytes).sum(),
            gaps: GapTotals {
                count: self.gaps.len() as u64,
                lost_events: self.gaps.iter().filter_map(|gap| gap.count).sum(),
                last_end: self.last_gap_end(),
            },
        }
    }

    pub(crate) fn last_archived_id(&self) -> EntryId {
        self.last_archived.map_or(EntryId::MIN, EventId::entry)
    }

    pub(crate) fn last_gap_end(&self) -> EntryId {
        self.gaps.iter().map(|gap| gap.through).max().unwrap_or_default()
    }

    /// Returns its gaps, behind one that stands for whatever has expired.
    pub(crate) fn missing_ranges(&self) -> impl Iterator<Item = Gap> {
        [Gap::new(EntryId::MIN, self.floor, None, GapCause::Expired)]
            .into_iter()
            .chain(self.gaps.iter().cloned())
    }

    /// Returns the id through which entries may have left the server without a gap, while nothing is archived.
    pub(crate) fn origin(&self) -> EntryId {
        self.adoption.map_or(self.floor, |adoption| adoption.top)
    }

    /// Returns how many added entries may have left the server without that being a new gap.
    pub(crate) fn explained_removals(&self) -> u64 {
        self.adoption.map_or(self.accounted_entries, |adoption| adoption.entries_added)
    }

    pub(crate) fn key_field(&self) -> Option<&str> {
        self.policy.as_ref()?.get_key_field()
    }

    pub(crate) fn lists(&self, file: &str) -> bool {
        self.segments.iter().any(|segment| segment.file == file)
    }

    /// Returns the segments that overlap a range.
    pub(crate) fn segments_in(&self, range: IdRange) -> &[Segment] {
        let start = self.segments.partition_point(|segment| segment.last.entry() <= range.after);
        let rest = &self.segments[start..];
        &rest[..rest.partition_point(|segment| segment.first.entry() <= range.through)]
    }

    /// This runs before a record is written as well as after it is read, so a bad one is never committed.
    pub(super) fn apply(&mut self, record: &Record) -> Result<()> {
        if record.number.since(self.commit) != 1 {
            return Err(error!(
                Corrupt,
                "it is commit {}, found after commit {}", record.number, self.commit
            ));
        }
        self.commit = record.number;
        self.needs.extend(&record.needs);
        record.changes.iter().try_for_each(|change| self.apply_change(change.clone(), record.time_ms))
    }

    fn apply_change(&mut self, change: Change, time_ms: u64) -> Result<()> {
        match change {
            Change::Begin { key, epoch, server_address, adoption } if self.epoch.is_none() => {
                *self = Self {
                    key,
                    history: epoch.clone(),
                    epoch: Some(epoch),
                    server_address,
                    adoption,
                    retired: std::mem::take(&mut self.retired),
                    ..self.without_history()
                };
            }
            Change::End => *self = Self { forgotten_at: self.commit.get(), ..self.without_history() },
            // This client then never writes, so it makes no checkpoint that lacks the change.
            Change::Unknown(_) if self.needs.check_writable().is_err() => {}
            Change::Unknown(change) => {
                return Err(error!(Corrupt, "it has a change that is not valid: {change}"));
            }
            _ if self.epoch.is_none() => {
                return Err(error!(Corrupt, "it changes a history that has not begun"));
            }
            Change::Begin { .. } => {
                return Err(error!(Corrupt, "it begins a history in the middle of another"));
            }
            Change::Epoch { epoch, server_address, accounted_entries } => {
                self.epoch = Some(epoch);
                self.server_address = server_address;
                // The new epoch is a new key. Its entries are counted afresh, and it never held the archived ones.
                self.accounted_entries = accounted_entries;
                self.counted_through = self.last_archived_id();
                self.absent_through = self.last_archived_id();
                self.restored_after = Some(self.last_archived_id());
                self.adoption = None;
                self.last_repair = None;
                self.is_detached = false;
                self.is_closed = false;
            }
            Change::Policy(policy) => self.policy = policy,
            Change::Add(mut segment) => {
                if segment.first.entry() <= self.last_archived_id() || segment.last < segment.first {
                    return Err(error!(Corrupt, "its segment {} is out of order", segment.file));
                }
                segment.archived_early_ms = (time_ms < segment.last.entry().ms()).then_some(time_ms);
                self.last_archived = Some(segment.last);
                self.segments.push(segment);
                // A failover can bring back the very key that was closed.
                self.is_closed = false;
            }
            Change::Merge(merged) => self.merge(merged, time_ms)?,
            Change::Expire { through } => {
                let count = self.segments.partition_point(|segment| segment.last.entry() <= through);
                self.retired.extend(self.segments.drain(..count).map(|segment| (segment.file, time_ms)));
                self.gaps.retain(|gap| gap.through > through);
                self.floor = self.floor.max(through);
                self.erasures.forget_through(through);
            }
            Change::Gap(gap) => self.add_gap(gap),
            Change::SetAside(_) => {}
            Change::Counted { accounted_entries, counted_through, floor } => {
                self.accounted_entries = accounted_entries;
                self.counted_through = counted_through;
                self.adoption = None;
                self.floor = self.floor.max(floor);
            }
            Change::Repair { after, through } => {
                // Only the last repair is kept. A replica that missed an earlier one is compared with the archive anew.
                self.last_repair = Some(Repair { commit: self.commit, after, through });
                self.absent_through = self.absent_through.max(through);
            }
            Change::Deleted(files) => self.retired.retain(|(file, _)| !files.contains(file)),
            Change::Detach => {
                self.is_detached = true;
                self.policy = None;
            }
            Change::Close => self.is_closed = true,
            Change::HasTtl(has_ttl) => self.has_ttl = has_ttl,
            Change::NextHistory => self.make_way_for_next_history(),
            Change::Columns(columns) => self.register(columns)?,
            Change::Erase(list) => self.erasures.begin(list, time_ms),
            Change::Rewrite { replaces, segment } => {
                self.replace_segment(&replaces, segment)?;
                self.retired.push((replaces, time_ms));
            }
            Change::RewriteEarlier { replaces, segment } => {
                // Such a file is listed as retired if it is to expire.
                if let Some((file, _)) = self.retired.iter_mut().find(|(file, _)| *file == replaces) {
                    *file = segment.map_or(replaces, |segment| segment.file);
                }
            }
            Change::ErasureFinished => {
                self.erasures.finish();
                self.forgotten_at = self.commit.get();
            }
            Change::JoinErased { lists, joined } => self.erasures.join(lists, joined)?,
        }
        Ok(())
    }

    fn register(&mut self, columns: Vec<Column>) -> Result<()> {
        let registry = self.registry.get_or_insert_default();
        for column in columns {
            if column.id != registry.next_id() {
                return Err(error!(Corrupt, "its column {} is out of order", column.id));
            }
            registry.columns.push(column);
        }
        Ok(())
    }

    /// Puts a segment with some of another's events in that one's place.
    pub(super) fn replace_segment(&mut self, file: &str, mut new: Option<Segment>) -> Result<()> {
        let mismatch = || error!(Corrupt, "its segment does not match {file}, which it replaces");
        let place = self.segments.iter().position(|segment| segment.file == file).ok_or_else(mismatch)?;
        if let Some(new) = &mut new {
            let old = &self.segments[place];
            if ![old.first, new.first, new.last, old.last].is_sorted() || new.count > old.count {
                return Err(mismatch());
            }
            new.archived_early_ms =
                old.archived_early_ms.filter(|&early_ms| early_ms < new.last.entry().ms());
        }
        self.segments.splice(place..=place, new);
        Ok(())
    }

    /// Returns what is left of a manifest when its history ends.
    fn without_history(&self) -> Self {
        Self {
            commit: self.commit,
            key: self.key.clone(),
            earlier_histories: self.earlier_histories,
            forgotten_at: self.forgotten_at,
            needs: self.needs.clone(),
            ..Self::default()
        }
    }

    fn make_way_for_next_history(&mut self) {
        let mut retired = std::mem::take(&mut self.retired);
        // No sweep will expire these segments, so each is retired as of the time at which one would have.
        if let Some(kept_for) = self.policy.as_ref().and_then(Policy::get_archive_for) {
            let kept_for_ms = u64::try_from(kept_for.as_millis()).unwrap_or(u64::MAX);
            let expiry_ms = |segment: &Segment| segment.newest_ms().saturating_add(kept_for_ms);
            retired.extend(self.segments.iter().map(|segment| (segment.file.clone(), expiry_ms(segment))));
        }
        let earlier_histories = self.earlier_histories.saturating_add(1);
        *self = Self { retired, earlier_histories, ..self.without_history() };
    }

    /// Leaves out what only some releases put in a checkpoint, so that two manifests can be compared.
    pub(super) fn essentials(mut self) -> Self {
        self.unknown.clear();
        self.forgotten_at = 0;
        for segment in &mut self.segments {
            segment.archived_early_ms = None;
            segment.decoded_bytes = None;
            segment.unknown.clear();
        }
        self
    }

    fn merge(&mut self, mut merged: Segment, time_ms: u64) -> Result<()> {
        let start = self.segments.partition_point(|segment| segment.first < merged.first);
        let end = self.segments.partition_point(|segment| segment.last <= merged.last);
        let run = self.segments.get(start..end).unwrap_or_default();
        let same_events = run.first().is_some_and(|segment| segment.first == merged.first)
            && run.last().is_some_and(|segment| segment.last == merged.last)
            && run.iter().try_fold(0u64, |sum, segment| sum.checked_add(segment.count)) == Some(merged.count);
        if !same_events {
            return Err(error!(
                Corrupt,
                "its segment {} does not match the ones that it replaces", merged.file
            ));
        }
        merged.archived_early_ms = run.last().and_then(|segment| segment.archived_early_ms);
        self.retired
            .extend(self.segments.splice(start..end, [merged]).map(|segment| (segment.file, time_ms)));
        Ok(())
    }

    fn add_gap(&mut self, gap: Gap) {
        let touches = |known: &&mut Gap| {
            known.cause == gap.cause && known.after <= gap.through && gap.after <= known.through
        };
        match self.gaps.iter_mut().find(touches) {
            Some(known) => widen(known, &gap),
            None => self.gaps.push(gap),
        }
        self.gaps.sort_by_key(|gap| gap.after);
        if self.gaps.len() > MAX_GAPS {
            let second = self.gaps.remove(1);
            widen(&mut self.gaps[0], &second);
        }
    }
}

/// Makes one gap cover another as well. The count stays known only if both were.
fn widen(gap: &mut Gap, other: &Gap) {
    gap.after = gap.after.min(other.after);
    gap.through = gap.through.max(other.through);
    gap.count = gap.count.zip(other.count).map(|(count, other_count)| count.saturating_add(other_count));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::{seal, unseal};
    use super::*;
    use crate::model::token::Token;

    fn record() -> Record {
        let begin = Change::Begin {
            key: "k".into(),
            epoch: Epoch::from_stored("e"),
            server_address: "a".into(),
            adoption: None,
        };
        let gap = Change::Gap(Gap::new(EntryId::MIN, EntryId::new(5, 5), Some(2), GapCause::Removed));
        let expire = Change::Expire { through: EntryId::new(1, 1) };
        Record {
            number: CommitNumber::new(1),
            token: Token::random().unwrap(),
            time_ms: 7,
            changes: vec![begin, gap, expire],
            needs: Needs::default(),
        }
    }

    proptest! {
        #![proptest_config(crate::model::testing::seeded(3000))]
        #[test]
        fn a_record_with_any_byte_changed_is_refused(place: prop::sample::Index, flip in 1..=255u8) {
            let mut bytes = seal(&record()).unwrap();
            *place.get_mut(&mut bytes) ^= flip;
            prop_assert!(unseal::<Record>(&bytes).is_err());
        }

        #[test]
        fn a_well_sealed_record_of_nonsense_never_panics(place: prop::sample::Index, byte in 32..127u8) {
            let mut body = serde_json::to_vec(&record()).unwrap();
            *place.get_mut(&mut body) = byte;
            let mut manifest = Manifest::default();
            if let Ok(record) = serde_json::from_slice::<Record>(&body) && manifest.apply(&record).is_ok() {
                prop_assert_eq!(manifest.commit, CommitNumber::new(1));
            }
        }
    }
}
