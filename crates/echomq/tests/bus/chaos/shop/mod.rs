//! The shop example under faults. Its own code does the work, and a checker then reads its two logs.
//!
//! With an even seed the server keeps all that it has acknowledged. With an odd one it is wiped now and then.

#[path = "../../../../examples/shop/fulfilment.rs"]
mod fulfilment;
#[path = "../../../../examples/shop/order.rs"]
pub mod order;
#[path = "../../../../examples/shop/service.rs"]
mod service;
#[path = "../../../../examples/shop/stock.rs"]
mod stock;

mod actors;
mod checker;

use std::time::Instant;

pub(super) use self::actors::{fulfil, trade};
use self::service::Shop;
use super::actors::Actor::{self, Archiver, ShopCustomer, ShopFulfiller};
use super::journal::{self, Line};
use super::scenario::Scenario;
use super::server::persist;
use super::{LONGEST_STALL, Run, folder_for, seeds};
use crate::support::*;

const ACTORS: [Actor; 6] =
    [ShopCustomer, ShopCustomer, ShopFulfiller, ShopFulfiller, ShopFulfiller, Archiver];
const FAULTS: usize = 20;
/// The shop must get this much done between two faults.
const ORDERS_PER_FAULT: usize = 6;
const TURNS_PER_STRIKE: usize = 10;

#[tokio::test(flavor = "multi_thread")]
async fn the_shop_never_oversells_and_ships_each_order_once_in_its_turn() {
    if let Some(role) = testkit::role() {
        return super::actors::act(serde_json::from_str(&role).unwrap()).await;
    }
    let Some(s3) = S3::start().await else { return };
    for seed in seeds(0..2) {
        let scenario = if seed % 2 == 0 { Scenario::Durable } else { Scenario::Wipes };
        let folder = folder_for(seed);
        let mut run = Run::start(&s3, seed, scenario, &folder).await;
        let shop = Shop::open(&run.bus).unwrap();
        shop.set_policies(20).await.unwrap();
        run.actors = ACTORS.map(|actor| run.spawn(actor)).into();
        inject_faults(&mut run).await;

        run.actors.clear();
        run.server.heal();
        run.server.close_connections().await;
        s3.proxy.set_rule(|_| testkit::Fault::None);
        persist(async || fulfil(&run.bus, true).await).await;
        let outcome = checker::Outcome {
            was_wiped: scenario.rolls_back(),
            stock: events(shop.stock_log.read(..)).await,
            orders: events(shop.order_log.read(..)).await,
            reminders: run.bus.queue("shop").unwrap().info().await.unwrap().scheduled,
            journal: journal::read_from(&run.journal(), 0),
        };
        let broken = checker::check(&outcome);
        assert!(
            broken.is_empty(),
            "seed {seed} breaks: {:#?}\nsee {}",
            &broken[..broken.len().min(5)],
            folder.display()
        );
        println!("seed {seed}: the shop, {scenario:?}, {}", checker::summary(&outcome));
        std::fs::remove_dir_all(folder).unwrap();
    }
}

async fn inject_faults(run: &mut Run<'_>) {
    for turn in 1..=FAULTS {
        wait_for_orders(run, turn * ORDERS_PER_FAULT).await;
        match run.rng.u8(..10) {
            _ if turn % TURNS_PER_STRIKE == 5 && run.scenario.rolls_back() => {
                run.server.wipe(&run.handles, false).await
            }
            _ if turn % TURNS_PER_STRIKE == 5 => run.server.strike(&run.handles, &mut run.rng).await,
            0..=4 => {
                let place = run.rng.usize(..ACTORS.len());
                run.actors[place] = run.spawn(ACTORS[place]);
            }
            5..=7 => run.server.lose_replies(&mut run.rng),
            // This lasts longer than a member's claim, so its peers take over while it is still at work.
            8 => {
                let stalled = &run.actors[run.rng.usize(2..5)];
                stalled.signal(testkit::Signal::SIGSTOP);
                tokio::time::sleep(super::actors::CLAIM_AFTER * 2).await;
                stalled.signal(testkit::Signal::SIGCONT);
            }
            _ => run.disturb_store(),
        }
    }
}

async fn wait_for_orders(run: &Run<'_>, count: usize) {
    let began = Instant::now();
    let is_paid = |line: &&Line| matches!(line, Line::ShopPaid { .. });
    while journal::read_from(&run.journal(), 0).iter().filter(is_paid).count() < count {
        assert!(began.elapsed() < LONGEST_STALL, "the shop has stalled; see {}", run.folder.display());
        tokio::time::sleep(MS * 10).await;
    }
}
