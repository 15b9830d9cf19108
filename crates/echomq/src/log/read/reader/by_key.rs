//! What a reader does differently when it reads one key's events, by a plan from the key heads.

use std::sync::Arc;

use super::Reader;
use crate::log::read::key_plan::{KeyPlan, PlannedRead};
use crate::log::read::progress::Progress;
use crate::log::read::query::Query;
use crate::log::read::task::ReadOutput;
use crate::model::id::{Direction, Gap, IdRange, Window};
use crate::storage::archive::Filter;
use crate::storage::sync::StreamStorage;

impl Reader {
    pub(in crate::log::read) fn planned(
        storage: Arc<StreamStorage>,
        planned: &PlannedRead,
        range: IdRange,
        output: ReadOutput,
    ) -> Self {
        let query = Query::of(Window::between(range.after, range.through));
        let progress = Progress::new(range, Direction::Forward, None, false);
        let reader = Self::new(storage, query, output, planned.view.clone(), progress);
        Self { key_plan: Some(planned.plan.clone()), is_planned: true, ..reader }
    }

    pub(in crate::log::read) fn restrict_to_key(&mut self, plan: KeyPlan) {
        self.key_plan = Some(plan);
    }

    /// A read of one key goes on past a gap in which that key cannot have had an event.
    pub(super) fn is_concerned_by(&self, gap: &Gap) -> bool {
        let missed = IdRange::new(gap.after, gap.through).within(self.progress.remaining);
        self.key_plan.as_ref().is_none_or(|plan| plan.may_have_events_in(missed))
    }

    /// Returns the front of `range`, if neither tier need be asked about it.
    pub(super) fn front_without_key(&self, range: IdRange) -> Option<IdRange> {
        let plan = self.key_plan.as_ref().filter(|_| self.is_planned)?;
        // The manifest lists the gaps before the seam. After it, only the server shows whether unseen events are missing.
        let gaps_known_through = self.view.manifest.last_archived_id().max(range.after);
        let through = plan.no_event_through(range.after).min(plan.no_unseen_through(gaps_known_through));
        Some(IdRange::new(range.after, through.min(range.through))).filter(|front| !front.is_empty())
    }

    /// Entries that are read by their ids come in one reply, so a range must not hold too many of those.
    pub(super) fn first_page_of(&self, range: IdRange, filter: &Filter) -> IdRange {
        let (Filter::Ids(ids), Some(_)) = (filter, &self.key_plan) else {
            return range;
        };
        let mut in_range = ids.iter().filter(|id| range.contains(**id));
        let most = self.page_size.entries();
        match self.progress.direction {
            Direction::Forward => {
                in_range.nth(most).map_or(range, |next| IdRange::new(range.after, next.before()))
            }
            Direction::Reverse => {
                in_range.nth_back(most).map_or(range, |next| IdRange::new(*next, range.through))
            }
        }
    }
}
