//! Holds a fault run to its erasures, and then takes their events out of its record.

use std::collections::HashSet;

use echomq::EntryId;

use super::checker::Outcome;
use super::journal::Line;
use super::scenario::Scenario;

/// Returns a sentence for each erasure that did not last.
pub fn check(run: &Outcome) -> Vec<String> {
    let in_log: HashSet<_> = run.log.iter().map(|event| event.id().entry()).collect();
    let mut broken = Vec::new();
    for line in &run.journal {
        if let Line::Erased { ids, found_all, still_read } = line
            && (*found_all || run.scenario == Scenario::Durable)
            && (!still_read.is_empty() || ids.iter().any(|id| in_log.contains(id)))
        {
            broken.push(format!("law 6: {ids:?} were erased, and are still there or have come back"));
        }
    }
    if run.info.is_erasing {
        broken.push("law 6: the last sweep has left an erasure unfinished".to_owned());
    }
    broken
}

/// Anyone may or may not have been given an event before it was erased. All the others are held to the laws as ever.
pub fn leave_out_erased(run: &mut Outcome) {
    let mut erased: HashSet<EntryId> = HashSet::new();
    for line in &run.journal {
        if let Line::Erasing { ids } = line {
            erased.extend(ids);
        }
    }
    run.log.retain(|event| !erased.contains(&event.id().entry()));
    run.journal.retain_mut(|line| match line {
        Line::Read { ids, .. } | Line::Followed { ids, .. } | Line::Table { rows: ids, .. } => {
            ids.retain(|id| !erased.contains(id));
            true
        }
        Line::Handled { id, .. } | Line::Finished { id } => !erased.contains(id),
        _ => true,
    });
}
