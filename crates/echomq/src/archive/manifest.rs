//! What a volume holds: the fold of its commit records.

use serde::{Deserialize, Serialize};

use super::Segment;
use crate::error::{Result, error};
use crate::id::{EntryId, EventId, Gap, GapCause};
use crate::policy::Policy;

/// Past this many, the oldest gaps are joined into wider ones, so that the manifest stays small.
const MAX_GAPS: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The last commit.
    pub(crate) number: u64,
    /// The stream's key, escaped.
    pub(crate) key: String,
    /// The first epoch, which names this history through later ones. Empty if there is none.
    pub(crate) history: String,
    pub(crate) epoch: Option<String>,
    /// The deployment that the epoch was made on.
    pub(crate) address: String,
    pub(crate) policy: Option<Policy>,
    pub(crate) segments: Vec<Segment>,
    pub(crate) gaps: Vec<Gap>,
    /// F, the last archived id.
    pub(crate) last: Option<EventId>,
    /// History through this id was gone before the stream was adopted, or has expired.
    pub(crate) floor: EntryId,
    /// How many of this epoch's added entries are archived, or counted as lost.
    pub(crate) accounted: u64,
    /// The last id at which `accounted` was shown to be complete.
    pub(crate) settled: EntryId,
    pub(crate) adopting: Option<Adopting>,
    /// The server may never have had archived events up to this id.
    pub(crate) absent: EntryId,
    /// The last time that a server was found to lack archived events: the commit, and their range.
    pub(crate) repair: Option<(u64, EntryId, EntryId)>,
    /// Set once the stream has been brought back from the volume: events after this may be lost.
    pub(crate) restored_after: Option<EntryId>,
    /// Files that no longer count, each with the time in milliseconds since when.
    pub(crate) retired: Vec<(String, u64)>,
}

/// A stream that was already being trimmed when it got its policy. Until its first segment is committed,
/// what becomes of the entries that it had then is no gap.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Adopting {
    pub(crate) added: u64,
    pub(crate) top: EntryId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    Begin {
        key: String,
        epoch: String,
        address: String,
        adopting: Option<Adopting>,
    },
    Epoch {
        epoch: String,
        address: String,
        accounted: u64,
    },
    Policy(Option<Policy>),
    Add(Segment),
    /// Replaces the run of segments that has the same events.
    Merge(Segment),
    Expire {
        through: EntryId,
    },
    Gap(Gap),
    /// Names the file that holds the events of a `SetAside` gap.
    Aside(Segment),
    Tally {
        accounted: u64,
        settled: EntryId,
        floor: EntryId,
    },
    Repair {
        after: EntryId,
        through: EntryId,
    },
    /// Retired files that have been deleted.
    Deleted(Vec<String>),
    /// Ends the history.
    End,
}

/// One numbered object of the commit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) number: u64,
    /// Tells a committer whether the record that it reads back is its own.
    pub(super) token: String,
    pub(super) time_ms: u64,
    pub(super) changes: Vec<Change>,
}

impl Manifest {
    pub(crate) fn last_entry(&self) -> EntryId {
        self.last.map_or(EntryId::MIN, EventId::entry)
    }

    pub(crate) fn gapped(&self) -> EntryId {
        self.gaps.iter().map(|gap| gap.through).max().unwrap_or_default()
    }

    /// Its gaps, behind the one that stands for whatever has expired.
    pub(crate) fn missing(&self) -> impl Iterator<Item = Gap> {
        [Gap::new(EntryId::MIN, self.floor, None, GapCause::Expired)]
            .into_iter()
            .chain(self.gaps.iter().cloned())
    }

    /// While nothing is archived: the id through which the excused entries lie.
    pub(crate) fn origin(&self) -> EntryId {
        self.adopting.map_or(self.floor, |adopting| adopting.top)
    }

    /// How many added entries may have left the server without that being a new gap.
    pub(crate) fn excused(&self) -> u64 {
        self.adopting.map_or(self.accounted, |adopting| adopting.added)
    }

    pub(crate) fn key_field(&self) -> Option<&str> {
        self.policy.as_ref()?.get_key_field()
    }

    /// The segments with events in `(after, through]`.
    pub(crate) fn overlapping(&self, after: EntryId, through: EntryId) -> &[Segment] {
        let rest = &self.segments[self.segments.partition_point(|segment| segment.last.entry() <= after)..];
        &rest[..rest.partition_point(|segment| segment.first.entry() <= through)]
    }

    /// Runs before a record is written as well as after it is read, so a bad one is never committed.
    pub(super) fn apply(&mut self, record: &Record) -> Result<()> {
        if Some(record.number) != self.number.checked_add(1) {
            return Err(error!(
                Corrupt,
                "it is commit {}, found after commit {}", record.number, self.number
            ));
        }
        self.number = record.number;
        record.changes.iter().try_for_each(|change| self.change(change.clone(), record.time_ms))
    }

    fn change(&mut self, change: Change, time_ms: u64) -> Result<()> {
        match change {
            Change::Begin { key, epoch, address, adopting } if self.epoch.is_none() => {
                let (history, epoch) = (epoch.clone(), Some(epoch));
                *self =
                    Self { number: self.number, key, history, epoch, address, adopting, ..Self::default() };
            }
            Change::End => {
                *self = Self { number: self.number, key: std::mem::take(&mut self.key), ..Self::default() }
            }
            _ if self.epoch.is_none() => {
                return Err(error!(Corrupt, "it changes a history that has not begun"));
            }
            Change::Begin { .. } => {
                return Err(error!(Corrupt, "it begins a history in the middle of another"));
            }
            Change::Epoch { epoch, address, accounted } => {
                let last = self.last_entry();
                (self.epoch, self.address, self.accounted) = (Some(epoch), address, accounted);
                (self.settled, self.absent, self.restored_after) = (last, last, Some(last));
                (self.adopting, self.repair) = (None, None);
            }
            Change::Policy(policy) => self.policy = policy,
            Change::Add(segment) => {
                if segment.first.entry() <= self.last_entry() || segment.last < segment.first {
                    return Err(error!(Corrupt, "its segment {} is out of order", segment.file));
                }
                self.last = Some(segment.last);
                self.segments.push(segment);
            }
            Change::Merge(merged) => self.merge(merged, time_ms)?,
            Change::Expire { through } => {
                let count = self.segments.partition_point(|segment| segment.last.entry() <= through);
                self.retired.extend(self.segments.drain(..count).map(|segment| (segment.file, time_ms)));
                self.gaps.retain(|gap| gap.through > through);
                self.floor = self.floor.max(through);
            }
            Change::Gap(gap) => self.add_gap(gap),
            Change::Aside(_) => {}
            Change::Tally { accounted, settled, floor } => {
                (self.accounted, self.settled, self.adopting) = (accounted, settled, None);
                self.floor = self.floor.max(floor);
            }
            Change::Repair { after, through } => {
                // A replica that missed an earlier repair is one whose own comparison covers it again.
                self.repair = Some((self.number, after, through));
                self.absent = self.absent.max(through);
            }
            Change::Deleted(files) => self.retired.retain(|(file, _)| !files.contains(file)),
        }
        Ok(())
    }

    fn merge(&mut self, merged: Segment, time_ms: u64) -> Result<()> {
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
        self.retired
            .extend(self.segments.splice(start..end, [merged]).map(|segment| (segment.file, time_ms)));
        Ok(())
    }

    fn add_gap(&mut self, gap: Gap) {
        fn join(into: &mut Gap, other: &Gap) {
            (into.after, into.through) = (into.after.min(other.after), into.through.max(other.through));
            into.count = into.count.zip(other.count).map(|(a, b)| a.saturating_add(b));
        }
        let touches = |known: &&mut Gap| {
            known.cause == gap.cause && known.after <= gap.through && gap.after <= known.through
        };
        match self.gaps.iter_mut().find(touches) {
            Some(known) => join(known, &gap),
            None => self.gaps.push(gap),
        }
        self.gaps.sort_by_key(|gap| gap.after);
        if self.gaps.len() > MAX_GAPS {
            let second = self.gaps.remove(1);
            join(&mut self.gaps[0], &second);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::{seal, unseal};
    use super::*;
    use crate::id::GapCause;

    fn record() -> Record {
        let begin = Change::Begin { key: "k".into(), epoch: "e".into(), address: "a".into(), adopting: None };
        let gap = Change::Gap(Gap::new(EntryId::MIN, EntryId::new(5, 5), Some(2), GapCause::Removed));
        let expire = Change::Expire { through: EntryId::new(1, 1) };
        Record { number: 1, token: "t".into(), time_ms: 7, changes: vec![begin, gap, expire] }
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]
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
                prop_assert_eq!(manifest.number, 1);
            }
        }
    }
}
