//! Holds a fault run's journal and final log to the laws. It does no I/O, and shares no logic with the library.

use std::collections::{BTreeMap, HashMap, HashSet};

use echomq::{Event, EventId};

use crate::support::number;

pub fn digest(ids: impl Iterator<Item = EventId>) -> u64 {
    ids.fold(0, |sum, id| {
        (sum ^ id.entry().ms()).wrapping_mul(0x100_0000_01b3).wrapping_add(id.entry().seq()).rotate_left(23)
    })
}

fn batch_of(event: &Event) -> (&str, &str) {
    (event.text("writer").unwrap(), event.text("batch").unwrap())
}

pub fn check(journal: &[String], log: &[Event]) -> Vec<String> {
    let (mut broken, ids): (Vec<String>, Vec<_>) = (Vec::new(), log.iter().map(Event::id).collect());
    if !ids.is_sorted_by(|a, b| a < b) {
        broken.push("law 1: the log's ids do not rise".into());
    }
    let mut batches: HashMap<_, Vec<&[Event]>> = HashMap::new();
    log.chunk_by(|a, b| batch_of(a) == batch_of(b))
        .for_each(|run| batches.entry(batch_of(&run[0])).or_default().push(run));

    let (mut handled, mut last_acknowledged, mut tried) = (HashSet::new(), HashMap::new(), HashSet::new());
    let id = |text: &str| text.parse::<EventId>().unwrap();
    let through = |end: &str| ids.partition_point(|found| *found <= id(end));
    for line in journal {
        let words: Vec<_> = line.split(' ').collect();
        let copies = || batches.get(&(words[1], words[2])).map_or(&[][..], Vec::as_slice);
        let (law, holds) = match words[..] {
            ["try", writer, batch, size] => {
                tried.insert((writer, batch));
                (
                    2,
                    copies().len() <= 1
                        && copies().iter().all(|run| run.iter().map(number).eq(0..size.parse().unwrap())),
                )
            }
            ["ok", writer, _, first, _] if last_acknowledged.insert(writer, id(first)) >= Some(id(first)) => {
                (1, false)
            }
            ["ok", _, _, first, last] => (
                2,
                matches!(copies(), [run] if (run[0].id(), run[run.len() - 1].id()) == (id(first), id(last))),
            ),
            ["refused", ..] => (2, copies().is_empty()),
            ["read", direction, after, end, count, found] => {
                let range = ids[through(after)..through(end)].iter().copied();
                let expected =
                    (range.len(), if direction == "backwards" { digest(range.rev()) } else { digest(range) });
                (4, expected == (count.parse().unwrap(), found.parse().unwrap()))
            }
            ["handled", event] => {
                handled.insert(id(event));
                (5, ids.binary_search(&id(event)).is_ok())
            }
            ["table", end, found] => {
                let rows: BTreeMap<_, _> =
                    log[..through(end)].iter().map(|event| (event.get("k"), event.id())).collect();
                (6, digest(rows.into_values()) == found.parse::<u64>().unwrap())
            }
            ["swept"] => continue,
            _ => (7, false),
        };
        if !holds {
            broken.push(format!("law {law}: {line}"));
        }
    }
    broken.extend(
        batches
            .keys()
            .filter(|batch| !tried.contains(*batch))
            .map(|batch| format!("law 2: nobody sent {batch:?}")),
    );
    broken.extend(
        ids.iter().filter(|id| !handled.contains(*id)).map(|id| format!("law 5: the group never got {id}")),
    );
    broken
}

pub fn summary(journal: &[String], log: &[Event]) -> String {
    let count = |kind: &str| journal.iter().filter(|line| line.starts_with(kind)).count();
    let unknown = count("try") - count("ok") - count("refused");
    format!(
        "{} events, {} batches acknowledged and {unknown} in doubt, {} reads, {} deliveries",
        log.len(),
        count("ok"),
        count("read"),
        count("handled")
    )
}
