//! Masks times, and the differences that docs/gateway.md lists. All else must be the same, byte for byte.

use crate::gateway::Wire;
use crate::gateway::value::Value;

const TIMES: [&str; 4] = ["idle", "inactive", "seen-time", "active-time"];
/// These tell what is in memory.
const MEMORY_FIGURES: [&str; 3] = ["length", "radix-tree-keys", "radix-tree-nodes"];

/// `reference` is the connection to the server that never trims, unless the command was in a transaction.
pub async fn mask_differences(
    command: &str,
    ours: &mut Value,
    theirs: &mut Value,
    reference: Option<&mut Wire>,
) {
    let words: Vec<_> = command.split(' ').collect();
    if ours.is_error()
        || theirs.is_error()
        || words.contains(&"plain") && !words[0].starts_with("XINFO") && words[0] != "XPENDING"
    {
        return;
    }
    if let ["XINFO", "GROUPS" | "STREAM", key, ..] = words[..] {
        correct_lags(key, groups_in(ours, &words), groups_in(theirs, &words), reference).await;
    }
    for reply in [ours, theirs] {
        match words[..] {
            ["XLEN" | "XTRIM", ..] => reply.mask(),
            ["XPENDING", _, _, _, ..] => reply.items.iter_mut().for_each(|row| row.items[2].mask()),
            ["XINFO", "CONSUMERS", ..] => {
                reply.items.iter_mut().for_each(|consumer| mask_fields(consumer, &TIMES))
            }
            ["XINFO", "STREAM", ..] => {
                mask_fields(reply, &MEMORY_FIGURES);
                groups_in(reply, &words).iter_mut().for_each(mask_times_of_group);
            }
            _ => {}
        }
    }
}

fn groups_in<'a>(reply: &'a mut Value, words: &[&str]) -> &'a mut [Value] {
    if words[1] == "GROUPS" { &mut reply.items } else { &mut reply.field("groups").unwrap().items }
}

/// A server often cannot tell a group's lag, and the gateway always can. So ours is held to a count of the entries.
async fn correct_lags(key: &str, ours: &mut [Value], theirs: &mut [Value], mut reference: Option<&mut Wire>) {
    for (our_group, their_group) in ours.iter_mut().zip(theirs).filter(|_| key != "plain") {
        let last_delivered = their_group.field("last-delivered-id").unwrap().text();
        match &mut reference {
            Some(reference) => {
                let undelivered = reference.get(&format!("XRANGE {key} ({last_delivered} +")).await;
                *their_group.field("lag").unwrap() = Value::integer(undelivered.items.len());
            }
            // Later commands of the transaction have since changed what there was to count.
            None => [&mut *our_group, &mut *their_group]
                .into_iter()
                .for_each(|group| mask_fields(group, &["lag"])),
        }
        mask_fields(our_group, &["entries-read"]);
        mask_fields(their_group, &["entries-read"]);
    }
}

fn mask_times_of_group(group: &mut Value) {
    for row in &mut group.field("pending").unwrap().items {
        row.items[2].mask();
    }
    for consumer in &mut group.field("consumers").unwrap().items {
        mask_fields(consumer, &TIMES);
        for row in &mut consumer.field("pending").unwrap().items {
            row.items[1].mask();
        }
    }
}

fn mask_fields(record: &mut Value, names: &[&str]) {
    for name in names {
        if let Some(value) = record.field(name) {
            value.mask();
        }
    }
}
