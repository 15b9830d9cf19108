//! Whether a live page can be trusted. Pure decisions, from the facts read right behind the page.
//!
//! Trims take entries from the oldest end only, and `entries-added` never falls. So if the oldest
//! entry is still at or before a page's start, or every removed entry is known to lie before that
//! start, nothing was taken from under the page.

use crate::id::{EntryId, Gap, GapCause};
use crate::live::Facts;
use crate::reconcile::View;

/// An id, and how many entries were ever added at or before it.
pub(super) type Mark = (EntryId, u64);

/// Whether entries after `after` may have been trimmed.
fn is_trimmed(facts: &Facts, after: EntryId, marks: impl IntoIterator<Item = Mark>) -> bool {
    let explains = |(id, count): Mark| id <= after && facts.removed() <= count;
    facts.removed() > 0 && after < facts.edge() && !marks.into_iter().chain(facts.trimmed).any(explains)
}

/// Whether what follows `after` must be read with a newer manifest than the view has.
pub(super) fn needs_volume(view: &View, after: EntryId, mark: Option<Mark>) -> bool {
    let facts = &view.facts;
    let incomplete = || after < facts.absent.max(facts.deleted) || is_trimmed(facts, after, mark);
    facts.commit > view.manifest.number
        && (after < facts.gapped || after < facts.last_entry() && incomplete())
}

/// Entries after `after` that have left the server, and are neither archived nor a recorded gap.
///
/// `open` says that the reader wants only what is kept, and has been given nothing yet.
pub(super) fn loss(view: &View, after: EntryId, mark: Option<Mark>, open: bool) -> Option<Gap> {
    let facts = &view.facts;
    if open && facts.store.is_none() && !view.has_history() {
        return None;
    }
    let published = facts.current && facts.commit > view.manifest.number;
    let (last, excused) =
        if published { (facts.last, facts.accounted) } else { (view.manifest.last, view.excused()) };
    let origin = if open { Some(EntryId::MIN) } else { view.has_history().then(|| view.manifest.origin()) };
    let seam = last.map(|id| id.entry()).or(origin).map(|id| (id, excused));
    let count = seam.filter(|(id, _)| *id == after).map(|_| facts.removed().saturating_sub(excused));
    is_trimmed(facts, after, seam.into_iter().chain(mark))
        .then(|| Gap::new(after, facts.edge().max(facts.deleted), count, GapCause::Removed))
}

/// The gap that the next sweep of an archived stream would record at the seam.
pub(crate) fn unrecorded_gap(view: &View) -> Option<Gap> {
    let last = view.manifest.last_entry().max(view.facts.last_entry());
    loss(view, last, None, true)
}

/// Whether a reader at `after`, with `passed` entries behind it, has lost sight of any on the server.
pub(crate) fn may_have_skipped(view: &View, after: EntryId, passed: Option<u64>) -> bool {
    let manifest = &view.manifest;
    let seam = manifest.last.map_or(manifest.origin(), |id| id.entry()).max(manifest.gapped());
    let seam = view.has_history().then(|| (seam, view.excused()));
    after < view.facts.absent
        || is_trimmed(&view.facts, after, passed.map(|passed| (after, passed)).into_iter().chain(seam))
}
