//! A seeded fault run. Actors in processes of their own write down what they did and saw, faults
//! come in an order that the seed decides, and a separate checker then holds the record to the laws.
//!
//! `CHAOS_SEEDS=A..B` chooses the seeds.

mod actors;
mod checker;

use std::path::Path;

use echomq::{ErrorKind, Start, Stream};
use fastrand::Rng;
use testkit::{Child, Fault, Proxy, Valkey, eventually};

use crate::support::*;

const ACTORS: [&str; 9] =
    ["writer", "writer", "member", "member", "reader", "reader", "table", "archiver", "archiver"];
const FAULTS: usize = 24;

#[tokio::test(flavor = "multi_thread")]
async fn the_laws_hold_under_faults() {
    if let Some(role) = testkit::role() {
        return actors::act(&role).await;
    }
    let Some(s3) = S3::start().await else { return };
    let seeds = std::env::var("CHAOS_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").expect("CHAOS_SEEDS is a range, such as 0..200");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let (journal, log, broken) = run(&s3, seed).await;
        let broken = [broken, checker::check(&journal, &log)].concat();
        assert!(broken.is_empty(), "seed {seed} breaks: {:#?}", &broken[..broken.len().min(5)]);
        println!("seed {seed}: {}", checker::summary(&journal, &log));
    }
}

/// Returns the actors' journal, the final log, and what could be seen to break only along the way.
async fn run(s3: &S3, seed: u64) -> (Vec<String>, Vec<echomq::Event>, Vec<String>) {
    // The file is written before each reply, so killing the process loses nothing that was acknowledged.
    let world = World::on(Valkey::with(&["--appendonly", "yes", "--appendfsync", "no"]).await).await;
    let (proxy, prefix, journal) =
        (Proxy::to(world.server.port()).await, format!("chaos-{seed}"), world.archive.path().join("journal"));
    let direct = s3.direct(&world.server.url(), &prefix);
    let (stream, offline) = (open(direct.clone()).await, open(direct.offline()).await);
    let mut rng = Rng::with_seed(seed);
    stream.set_policy(keep(rng.u64(..200)).exact(rng.bool()).pass_groups(rng.u8(..4) > 0)).await.unwrap();
    stream.group("g", Start::Beginning).create().await.unwrap();

    let spawn = |actor: usize, rng: &mut Rng| {
        let role = format!(
            "{} {} {} {} {}",
            ACTORS[actor],
            rng.u32(..),
            proxy.url(),
            s3.minio.url(&prefix),
            journal.display()
        );
        let mut command = testkit::respawn(&role);
        command.envs(s3.proxy.env()).stdout(std::process::Stdio::null());
        Child::spawn(command)
    };
    let mut actors: Vec<_> = (0..ACTORS.len()).map(|actor| spawn(actor, &mut rng)).collect();
    let mut broken = Vec::new();
    progress(&journal).await;
    for _ in 0..FAULTS {
        match rng.u8(..16) {
            0..=5 => {
                let actor = rng.usize(..actors.len());
                actors[actor] = spawn(actor, &mut rng);
            }
            6 | 7 => proxy.set_drop_rate(rng.u64(..), [0.0, 0.01, 0.04][rng.usize(..3)]),
            8 => proxy.set_delay(MS * [0, 0, 5, 20][rng.usize(..4)]),
            9 => proxy.cut(),
            10 => world.server.restart().await,
            11 if rng.u8(..3) == 0 => {
                world.server.pause();
                tokio::time::sleep(actors::TIMEOUT + MS * 50).await;
                world.server.resume();
            }
            _ => {
                let (mut dice, odds) = (rng.fork(), [0, 10, 30][rng.usize(..3)]);
                let faults = [
                    Fault::Fail,
                    Fault::Busy,
                    Fault::LandThenFail,
                    Fault::Hangup,
                    Fault::Stall(MS * 60),
                    Fault::Stall(MS * 700),
                ];
                s3.proxy.set_rule(move |_| {
                    if dice.u8(..100) < odds { faults[dice.usize(..faults.len())] } else { Fault::None }
                });
            }
        }
        tokio::time::sleep(MS * rng.u32(20..90)).await;
        broken.extend(trimmed_unarchived(&world, &offline).await);
    }
    proxy.set_drop_rate(0, 0.0);
    proxy.set_delay(std::time::Duration::ZERO);
    s3.proxy.set_rule(|_| Fault::None);
    progress(&journal).await;
    broken.extend(
        actors
            .iter_mut()
            .zip(ACTORS)
            .filter_map(|(child, actor)| (!child.is_running()).then(|| format!("a {actor} gave up"))),
    );
    drop(actors);
    proxy.set_down(true);
    world.server.client().await.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    s3.proxy.clear();

    let (record, member) = (Journal::at(&journal), stream.group("g", Start::Existing).allow_gaps().drain());
    actors::consume(member, &record).await;
    stream.sweep().await.unwrap();
    stream.verify().await.unwrap();
    let log = events(stream.read(..).allow_gaps()).await;
    broken.extend(silent_loss(&world, &stream, log.len() as u64).await);
    (Journal::lines(&journal), log, broken)
}

/// Waits until every kind of actor is getting work done.
async fn progress(journal: &Path) {
    let start = Journal::lines(journal).len();
    for kind in ["ok", "read", "table", "handled", "swept"] {
        let is_news = |line: &String| line.starts_with(kind) || line.starts_with("error");
        eventually(&format!("a new {kind:?} line"), async || {
            Journal::lines(journal)[start..].iter().any(is_news)
        })
        .await;
    }
}

/// How many entries were ever added, and how many are left.
async fn counts(world: &World) -> (u64, u64) {
    let info: std::collections::HashMap<String, redis::Value> =
        world.server.client().await.run(&["XINFO", "STREAM", KEY]).await;
    let number = |name: &str| redis::from_redis_value_ref::<u64>(&info[name]).unwrap();
    (number("entries-added"), number("length"))
}

/// The server is asked first, so the archive can only have gained since.
async fn trimmed_unarchived(world: &World, offline: &Stream) -> Option<String> {
    let ((added, live), archived) = (counts(world).await, offline.info().await.unwrap().archived);
    (added - live > archived)
        .then(|| format!("law 3: {} events have left memory, and {archived} are archived", added - live))
}

async fn silent_loss(world: &World, stream: &Stream, read: u64) -> Option<String> {
    let (added, _) = counts(world).await;
    if read != added {
        return Some(format!("law 7: {added} events were added, and {read} can be read"));
    }
    fill(stream, 0..3).await;
    world.server.client().await.run::<()>(&["XTRIM", KEY, "MAXLEN", "1"]).await;
    let told = stream.read(..).total().await.is_err_and(|error| error.kind() == ErrorKind::HistoryMissing);
    (!told).then(|| "law 7: a read passed over events that were trimmed from outside".to_owned())
}
