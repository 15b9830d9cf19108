//! Holds a fault run's journal and final log to the laws. It does no I/O, and shares no logic with the library.
//!
//! An acknowledged event may be missing only where the table "What can be lost" in docs/operations.md allows it:
//!
//! - Another client trimmed it, or it was set aside, and the stream reports a gap there.
//! - It was unarchived when the server went back in time. Whoever had followed it must then have been told.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound::{Excluded, Included};

use echomq::{EntryId, Event, Gap, GapCause, StreamInfo};

use super::actors::{COUNTER, ORDERED_GROUP};
use super::journal::{Batch, Line, Rollback};
use super::scenario::Scenario;
use super::stock_actors::STOCK_GROUP;
use crate::support::number;

/// All that is known once a run is over.
pub struct Outcome {
    pub scenario: Scenario,
    pub journal: Vec<Line>,
    pub rollbacks: Vec<Rollback>,
    pub log: Vec<Event>,
    pub info: StreamInfo,
}

struct Checker<'a> {
    run: &'a Outcome,
    log: BTreeMap<EntryId, &'a Event>,
    /// The events of the log, and those that were acknowledged and are not in it.
    ever_appended: BTreeSet<EntryId>,
    broken: Vec<String>,
}

fn batch_of(event: &Event) -> Batch {
    (event.text("writer").unwrap().to_owned(), event.text("batch").unwrap().parse().unwrap())
}

fn holds(gaps: &[Gap], id: EntryId) -> bool {
    gaps.iter().any(|gap| gap.after < id && id <= gap.through)
}

/// Returns a sentence for each thing that is wrong.
pub fn check(run: &Outcome) -> Vec<String> {
    let log: BTreeMap<_, _> = run.log.iter().map(|event| (event.id().entry(), event)).collect();
    let mut ever_appended: BTreeSet<_> = log.keys().copied().collect();
    for line in &run.journal {
        if let Line::Appended { ids, .. } = line {
            ever_appended.extend(ids);
        }
    }
    let mut checker = Checker { run, log, ever_appended, broken: Vec::new() };
    checker.check_gaps();
    checker.check_appends();
    checker.check_counter();
    checker.check_reads();
    checker.check_followers();
    checker.check_groups();
    checker.check_key_order();
    checker.check_jobs();
    checker.broken
}

impl Checker<'_> {
    fn require(&mut self, law: u8, holds: bool, problem: impl FnOnce() -> String) {
        if !holds {
            self.broken.push(format!("law {law}: {}", problem()));
        }
    }

    /// Returns whether an event with this id was at the mercy of a rollback.
    fn was_at_risk(&self, id: EntryId) -> bool {
        self.run.rollbacks.iter().any(|rollback| rollback.safe_through < id && id.ms() <= rollback.ended_ms)
    }

    fn may_be_lost(&self, id: EntryId) -> bool {
        self.was_at_risk(id) || holds(&self.run.info.gaps, id)
    }

    fn was_real(&self, id: EntryId) -> bool {
        self.log.contains_key(&id) || self.may_be_lost(id)
    }

    /// Returns whether the scenario gives a reader or a group any cause to report this gap.
    fn has_cause(&self, gap: &Gap) -> bool {
        match gap.cause {
            GapCause::Removed => self.run.scenario == Scenario::StockTrims,
            GapCause::SetAside | GapCause::RolledBack => self.was_at_risk(gap.through),
            _ => false,
        }
    }

    fn check_gaps(&mut self) {
        for gap in &self.run.info.gaps {
            self.require(3, self.has_cause(gap), || format!("nothing in this run excuses that {gap}"));
        }
        for line in &self.run.journal {
            match line {
                Line::Error(error) => self.require(7, false, || format!("a call failed: {error}")),
                Line::Read { told, .. } | Line::Followed { told, .. } | Line::CounterWarned { told, .. } => {
                    for gap in told {
                        self.require(4, self.has_cause(gap), || {
                            format!("a reader was wrongly told that {gap}")
                        });
                    }
                }
                _ => {}
            }
        }
    }

    fn check_appends(&mut self) {
        let is_sorted = self.run.log.is_sorted_by(|earlier, later| earlier.id() < later.id());
        self.require(1, is_sorted, || "the log's ids do not rise".into());

        let mut landed: HashMap<Batch, Vec<&[Event]>> = HashMap::new();
        for run in self.run.log.chunk_by(|left, right| batch_of(left) == batch_of(right)) {
            landed.entry(batch_of(&run[0])).or_default().push(run);
        }
        let mut untried: HashSet<&Batch> = landed.keys().collect();
        let mut last_acknowledged = HashMap::new();
        for line in &self.run.journal {
            match line {
                Line::Tried { batch, size, .. } => {
                    untried.remove(batch);
                    let is_whole = match landed.get(batch).map(Vec::as_slice) {
                        None => true,
                        Some([run]) => run.iter().map(number).eq(0..*size) || self.is_cut_by_gap(run),
                        Some(_) => false,
                    };
                    self.require(2, is_whole, || format!("{batch:?} landed twice, or in part"));
                }
                Line::Appended { batch, ids } => {
                    let is_in_order =
                        last_acknowledged.insert(&batch.0, ids[0]) < Some(ids[0]) || self.was_at_risk(ids[0]);
                    self.require(1, is_in_order, || {
                        format!("{batch:?} has lower ids than its writer's batch before")
                    });
                    for (n, id) in (0..).zip(ids) {
                        let is_there = self
                            .log
                            .get(id)
                            .is_some_and(|event| (&batch_of(event), number(event)) == (batch, n));
                        self.require(7, is_there || self.may_be_lost(*id), || {
                            format!("{id} of {batch:?} is lost")
                        });
                    }
                }
                Line::Refused { batch } => {
                    self.require(2, !landed.contains_key(batch), || {
                        format!("{batch:?} was refused, and landed")
                    });
                }
                _ => {}
            }
        }
        self.require(2, untried.is_empty(), || format!("nobody sent {untried:?}"));
    }

    /// A gap can take either end of a batch.
    fn is_cut_by_gap(&self, run: &[Event]) -> bool {
        let (first, last) = (run[0].id().entry(), run[run.len() - 1].id().entry());
        let next_in_log = self.log.range((Excluded(last), Included(EntryId::MAX))).next();
        let previous_in_log = self.log.range(..first).next_back();
        let neighbours = (
            previous_in_log.map_or(EntryId::MIN, |(id, _)| *id),
            next_in_log.map_or(EntryId::MAX, |(id, _)| *id),
        );
        let has_gap =
            self.run.info.gaps.iter().any(|gap| gap.after < neighbours.1 && neighbours.0 < gap.through);
        has_gap && run.is_sorted_by(|earlier, later| number(earlier) < number(later))
    }

    fn check_counter(&mut self) {
        let mut last = EntryId::MIN;
        for event in self.run.log.iter().filter(|event| event.text("k") == Some(COUNTER)) {
            let expected: EntryId = event.text("previous").unwrap().parse().unwrap();
            // An archiver that had read from the lost server may add a key's event after its successor was checked.
            let is_excused = self.was_at_risk(last)
                || (last < expected && holds(&self.run.info.gaps, expected))
                || (expected < last && self.was_warned_of(&batch_of(event), last));
            let id = event.id().entry();
            self.require(2, expected == last || is_excused, || {
                format!("{id} expected {expected}, and follows {last}")
            });
            last = id;
        }
    }

    /// Returns whether the counter had been told that this event might be lost, and chose to go on.
    /// The log has it all the same if an archiver had read it before it was trimmed.
    fn was_warned_of(&self, counted: &Batch, id: EntryId) -> bool {
        let is_warning = |line: &Line| matches!(line, Line::CounterWarned { batch, told } if batch == counted && holds(told, id));
        self.run.journal.iter().any(is_warning)
    }

    /// Checks what a reader was given in a range, against all that was ever appended there.
    fn check_range(
        &mut self,
        reader: &str,
        after: EntryId,
        through: EntryId,
        given: &BTreeSet<EntryId>,
        told: &[Gap],
    ) {
        let invented = given.iter().find(|id| !self.was_real(**id) || **id <= after || **id > through);
        self.require(4, invented.is_none(), || format!("{reader} was given {invented:?}"));

        let mut in_range = self.ever_appended.range((Excluded(after), Included(through)));
        let skipped =
            in_range.find(|id| !given.contains(id) && !holds(told, **id) && !self.was_at_risk(**id)).copied();
        self.require(4, skipped.is_none(), || {
            format!("{reader} skipped {skipped:?} without a word; it was told {told:?}")
        });
    }

    fn check_reads(&mut self) {
        for line in &self.run.journal {
            match line {
                Line::Read { after, through, is_reverse, ids, told } => {
                    let reader = format!("a read after {after} through {through} (in reverse: {is_reverse})");
                    let has_gone_back = told.iter().any(|gap| gap.cause == GapCause::RolledBack);
                    let is_in_order =
                        ids.is_sorted_by(|left, right| if *is_reverse { left > right } else { left < right });
                    self.require(4, is_in_order || has_gone_back, || format!("{reader} is out of order"));
                    self.check_range(&reader, *after, *through, &ids.iter().copied().collect(), told);
                }
                Line::Table { reached, rows } => self.check_table(*reached, rows),
                _ => {}
            }
        }
    }

    fn check_table(&mut self, reached: EntryId, rows: &[EntryId]) {
        let mut newest = HashMap::new();
        for (id, event) in self.log.range(..=reached) {
            newest.insert(event.get("k"), *id);
        }
        // A row that the log has lost hides which key it had, so it can stand in for any one older row.
        let (lost, kept): (Vec<EntryId>, Vec<_>) = rows.iter().partition(|id| !self.log.contains_key(id));
        let may_have_missed = |id: EntryId| self.was_at_risk(id) || self.run.scenario == Scenario::StockTrims;
        let absent = newest.values().filter(|id| !kept.contains(id) && !may_have_missed(**id)).count();
        let is_right = absent <= lost.len()
            && lost.iter().all(|id| self.may_be_lost(*id))
            && rows.iter().all(|id| *id <= reached);
        self.require(6, is_right, || format!("a table that had reached {reached} had the rows {rows:?}"));
    }

    fn check_followers(&mut self) {
        let mut followers: BTreeMap<&str, (EntryId, BTreeSet<EntryId>, Vec<Gap>)> = BTreeMap::new();
        for line in &self.run.journal {
            let Line::Followed { follower, after, told, ids } = line else { continue };
            let (start, kept, all_told) =
                followers.entry(follower).or_insert((*after, BTreeSet::new(), Vec::new()));
            for rollback in told.iter().filter(|gap| gap.cause == GapCause::RolledBack) {
                // A follower drops what it is told has been taken back.
                kept.retain(|id| !holds(std::slice::from_ref(rollback), *id));
                *start = rollback.after.min(*start);
            }
            all_told.extend(told.iter().cloned());
            let is_in_order =
                kept.last().into_iter().chain(ids).is_sorted_by(|earlier, later| earlier < later);
            self.require(4, is_in_order, || {
                format!("the follower {follower} was given {} out of order", ids[0])
            });
            kept.extend(ids);
        }

        for (follower, (start, kept, told)) in followers {
            let Some(&last) = kept.last() else { continue };
            self.check_range(&format!("the follower {follower}"), start, last, &kept, &told);
            // One that was killed before it was given a surviving event may not have heard of the rollback yet.
            let Some(last_survivor) = kept.iter().rfind(|id| self.log.contains_key(id)) else { continue };
            let is_phantom = |id: &&EntryId| !self.log.contains_key(id) && !holds(&self.run.info.gaps, **id);
            let phantom = kept.range(..last_survivor).find(is_phantom);
            self.require(7, phantom.is_none(), || {
                format!("the follower {follower} went on with {phantom:?}; it was told {told:?}")
            });
        }
    }

    fn check_groups(&mut self) {
        self.require(5, self.run.info.groups.len() == 3, || "a group has gone".into());
        for group in &self.run.info.groups {
            let mut handled = HashSet::new();
            for line in &self.run.journal {
                if let Line::Handled { group: name, id } = line
                    && *name == group.name
                {
                    self.require(5, self.was_real(*id), || {
                        format!("{name} was given {id}, which nobody appended")
                    });
                    handled.insert(*id);
                }
            }
            for gap in &group.lost {
                self.require(5, self.has_cause(gap), || format!("{} wrongly reports that {gap}", group.name));
            }

            // A stock member skips what another client trims, and the docs say so.
            if group.name == STOCK_GROUP && self.run.scenario == Scenario::StockTrims {
                continue;
            }
            let is_due =
                |id: &&EntryId| self.log.contains_key(id) || self.run.scenario == Scenario::StockTrims;
            let mut due = self.ever_appended.iter().filter(is_due);
            let missed = due.find(|id| !handled.contains(id) && !holds(&group.lost, **id)).copied();
            self.require(5, missed.is_none(), || format!("the group {} never got {missed:?}", group.name));
        }
    }

    /// A server that goes back in time can be owed events that are older than those it has delivered since.
    fn check_key_order(&mut self) {
        if self.run.scenario.rolls_back() {
            return;
        }
        let passed_over = self.passed_over_by_ordered_group();
        let mut last_of_key = HashMap::new();
        let mut id_in_front = HashMap::new();
        for (id, event) in self.log.iter().filter(|(id, _)| !passed_over.contains(id)) {
            id_in_front.extend(event.get("k").and_then(|key| Some((*id, last_of_key.insert(key, *id)?))));
        }

        let mut finished = HashSet::new();
        for line in &self.run.journal {
            match line {
                Line::Finished { id } => drop(finished.insert(id)),
                Line::Handled { group, id } if group == ORDERED_GROUP => {
                    let unfinished = id_in_front.get(id).filter(|earlier| !finished.contains(earlier));
                    self.require(1, unfinished.is_none(), || {
                        format!(
                            "a key's order is broken, since {id} started before {unfinished:?} had finished"
                        )
                    });
                }
                _ => {}
            }
        }
    }

    /// Returns the events that the group has reported as lost, and never finished. Each of them frees its key.
    /// The log has such an event all the same if an archiver had read it before it was trimmed.
    fn passed_over_by_ordered_group(&self) -> HashSet<EntryId> {
        let group = self.run.info.groups.iter().find(|group| group.name == ORDERED_GROUP);
        let is_lost = |id: &EntryId| group.is_some_and(|group| holds(&group.lost, *id));
        let mut passed_over: HashSet<_> = self.log.keys().copied().filter(is_lost).collect();
        for line in &self.run.journal {
            if let Line::Finished { id } = line {
                passed_over.remove(id);
            }
        }
        passed_over
    }

    fn check_jobs(&mut self) {
        let first_ids: HashMap<Batch, EntryId> =
            self.log.iter().rev().map(|(id, event)| (batch_of(event), *id)).collect();
        let (mut enqueued, mut refused, mut ran) = (HashSet::new(), HashSet::new(), HashSet::new());
        for line in &self.run.journal {
            match line {
                Line::Tried { batch, has_job: true, .. } => enqueued.insert(batch),
                Line::Refused { batch } => refused.insert(batch),
                Line::JobRan { batch } => ran.insert(batch),
                _ => false,
            };
        }
        let unwanted = ran.iter().find(|batch| !enqueued.contains(*batch) || refused.contains(*batch));
        self.require(2, unwanted.is_none(), || {
            format!("the job of {unwanted:?} ran, and was never enqueued")
        });

        // Jobs live on the server alone, so a rollback takes even those whose events were archived.
        let last_rollback_ms = self.run.rollbacks.last().map_or(0, |rollback| rollback.ended_ms);
        let must_run = |batch: &Batch| first_ids.get(batch).is_some_and(|id| id.ms() > last_rollback_ms);
        let missed = enqueued.iter().find(|batch| must_run(batch) && !ran.contains(*batch));
        self.require(2, missed.is_none(), || format!("{missed:?} landed, and its job never ran"));
    }
}

pub fn summary(run: &Outcome) -> String {
    let count = |is_counted: fn(&Line) -> bool| run.journal.iter().filter(|line| is_counted(line)).count();
    let in_log: HashSet<_> = run.log.iter().map(|event| event.id().entry()).collect();
    let lost_of = |line: &Line| match line {
        Line::Appended { ids, .. } => ids.iter().filter(|id| !in_log.contains(id)).count(),
        _ => 0,
    };
    format!(
        "{:?}, {} events, {} lost, {} rollbacks, {} gaps, {} reads, {} warnings to followers, {} deliveries, {} jobs, \
         {} batches handled through gateways, {} erasures",
        run.scenario,
        run.log.len(),
        run.journal.iter().map(lost_of).sum::<usize>(),
        run.rollbacks.len(),
        run.info.gaps.len(),
        count(|line| matches!(line, Line::Read { .. })),
        count(|line| matches!(line, Line::Followed { told, .. } if !told.is_empty())),
        count(|line| matches!(line, Line::Handled { .. })),
        count(|line| matches!(line, Line::JobRan { .. })),
        count(|line| matches!(line, Line::AppHandled { .. })),
        count(|line| matches!(line, Line::Erased { .. })),
    )
}
