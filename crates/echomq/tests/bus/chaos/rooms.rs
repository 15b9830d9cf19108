//! The streams of a fault run that a pattern covers. A stock client makes, deletes, expires and reuses their keys.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use echomq::{Bus, Event};
use redis::RedisResult;
use redis::streams::StreamInfoGroupsReply;
use testkit::Stock;

use super::actors::Stage;
use super::journal::Line;
use super::scenario::Scenario;
use super::server::persist;
use crate::support::*;

pub const PATTERN: &str = "key:room:*";
const ROOMS_PER_OWNER: u8 = 2;

/// Takes keys through one life after another. Each event is named by its life and its number within that.
pub async fn own_rooms(client: &Stock, stage: &mut Stage, lives: &mut u64) -> RedisResult<()> {
    loop {
        *lives += 1;
        let life = format!("{}-{lives}", stage.name);
        let key = format!("room:{}:{}", stage.name, stage.rng.u8(..ROOMS_PER_OWNER));
        let ids_start_again = stage.rng.bool();
        stage.journal.write(Line::RoomOpened { key: key.clone() });
        client.try_run::<()>(&["DEL", &key]).await?;

        let mut added = 0;
        for _ in 0..stage.rng.u8(1..3) {
            let mut last_id = String::new();
            for _ in 0..stage.rng.u8(1..6) {
                added += 1;
                let id = if ids_start_again { format!("{added}-0") } else { "*".to_owned() };
                last_id =
                    client.try_run(&["XADD", &key, &id, "life", &life, "n", &added.to_string()]).await?;
            }
            if stage.rng.u8(..4) > 0 && wait_until_archived(client, &key, &last_id, added).await? {
                stage.journal.write(Line::RoomArchived {
                    key: key.clone(),
                    life: life.clone(),
                    events: added,
                });
            }
        }

        let ending: &[&str] = if stage.rng.bool() { &["DEL", &key] } else { &["PEXPIRE", &key, "1"] };
        client.try_run::<()>(ending).await?;
        stage.journal.write(Line::RoomClosed { key });
        tokio::time::sleep(MS * stage.rng.u32(..40)).await;
    }
}

/// Returns whether the marker group has come to the last id, while the key was still the one that we filled.
async fn wait_until_archived(client: &Stock, key: &str, last_id: &str, added: u64) -> RedisResult<bool> {
    let began = Instant::now();
    while began.elapsed() < MS * 1500 {
        let mut look = redis::pipe();
        look.atomic().cmd("XINFO").arg("STREAM").arg(key).cmd("XINFO").arg("GROUPS").arg(key);
        let (stream, groups): (HashMap<String, redis::Value>, StreamInfoGroupsReply) =
            look.query_async(&mut client.connection()).await?;
        if stream["entries-added"] != redis::Value::Int(added as i64) {
            return Ok(false);
        }
        if groups.groups.iter().any(|group| group.last_delivered_id == last_id) {
            return Ok(true);
        }
        tokio::time::sleep(MS * 10).await;
    }
    Ok(false)
}

/// Sweeps every room once the faults are over, and returns a sentence for each thing that is wrong.
pub async fn check(bus: &Bus, client: &Stock, scenario: Scenario, journal: &[Line]) -> Vec<String> {
    let mut is_closed_by_key = BTreeMap::new();
    for line in journal {
        match line {
            Line::RoomOpened { key } => is_closed_by_key.insert(key, false),
            Line::RoomClosed { key } => is_closed_by_key.insert(key, true),
            _ => None,
        };
    }

    let mut broken = Vec::new();
    let mut readable = HashSet::new();
    persist(async || bus.pattern_policies().await).await;
    for (key, is_closed) in is_closed_by_key {
        let room = raw(bus, key);
        persist(async || room.sweep().await).await;
        let histories = if room.exists().await.unwrap() { room.info().await.unwrap().history } else { 0 };
        for number in 1..=histories {
            let read = room.history(number).await.unwrap().read(..);
            // A rollback may set entries aside, and may have the events of an earlier life archived once more.
            for event in events(if scenario.rolls_back() { read.allow_gaps() } else { read }).await {
                if !readable.insert(name_of(&event)) && !scenario.rolls_back() {
                    broken.push(format!("law 4: {key} has the event {:?} twice", name_of(&event)));
                }
            }
        }
        // Leases are left out, since a killed archiver's goes only when it runs out.
        let state = format!("*{}:meta", key.replace(':', "%3A"));
        let keys_left = client.run::<u64>(&["EXISTS", key]).await
            + client.run::<Vec<String>>(&["KEYS", &state]).await.len() as u64;
        if is_closed && keys_left > 0 && !scenario.rolls_back() {
            broken.push(format!("{key} was deleted, and it or our state for it is still there"));
        }
    }

    for line in journal {
        if let Line::RoomArchived { key, life, events } = line
            && let Some(missing) = (1..=*events).find(|n| !readable.contains(&(life.clone(), *n)))
        {
            broken.push(format!(
                "law 3: event {missing} of life {life} of {key} was archived, and is in no history"
            ));
        }
    }
    broken
}

fn name_of(event: &Event) -> (String, u64) {
    (event.text("life").unwrap().to_owned(), number(event))
}
