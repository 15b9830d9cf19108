//! The shop example in a fault run. Its own code does the work, and its two logs are then checked.
//!
//! It takes part wherever the server keeps what it has acknowledged, since only there does a step happen exactly once.

#[path = "../../../../examples/shop/fulfilment.rs"]
mod fulfilment;
#[path = "../../../../examples/shop/order.rs"]
pub mod order;
#[path = "../../../../examples/shop/service.rs"]
mod service;
#[path = "../../../../examples/shop/stock.rs"]
mod stock;

mod checker;

use echomq::{Backoff, Bus, Delivery, ErrorKind, Group, Result, Verdict};

use self::order::Item;
use self::service::Shop;
use super::actors::{CLAIM_AFTER, Stage};
use super::journal::{Line, Recorder};
use super::server::persist;
use crate::support::*;

const SHELVES: [&str; 3] = ["north", "south", "west"];

pub async fn open_shop(bus: &Bus) {
    Shop::open(bus).unwrap().set_policies(20).await.unwrap();
}

/// Repeats a call until it is answered, as a careful caller would.
async fn insist<T>(stage: &Stage, mut call: impl AsyncFnMut() -> Result<T>) -> T {
    loop {
        match call().await {
            Ok(answer) => return answer,
            // Rivals have got in first every time.
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            Err(error) => stage.excuse(&error).await,
        }
    }
}

/// Somewhat less comes in than is ordered, so that the shelves are often empty.
pub async fn trade(bus: &Bus, stage: &mut Stage) -> Result<()> {
    let shop = Shop::open(bus)?;
    for round in 0.. {
        let name = format!("{}-{round}", stage.name);
        let [shelf, other_shelf] = [(); 2].map(|()| SHELVES[stage.rng.usize(..SHELVES.len())]);
        let item = Item { shelf: shelf.to_owned(), count: stage.rng.u32(1..4) };
        match stage.rng.u8(..8) {
            0..3 => drop(insist(stage, async || shop.receive(&name, &item).await).await),
            3 => drop(insist(stage, async || shop.transfer(&name, &item, other_shelf).await).await),
            _ => {
                let placed = insist(stage, async || shop.place(&name, "customer", item.clone()).await).await;
                let paid = insist(stage, async || shop.pay(&name).await).await;
                match placed.and(paid) {
                    Ok(()) => stage.journal.write(Line::ShopPaid { order: name }),
                    Err(refusal) => {
                        stage.journal.write(Line::Error(format!("{name} was refused: {refusal}")))
                    }
                }
            }
        }
        tokio::time::sleep(MS * stage.rng.u32(..8)).await;
    }
    Ok(())
}

fn for_faults(group: Group, until_drained: bool) -> Group {
    let group = group.claim_after(CLAIM_AFTER).max_attempts(1000).backoff(Backoff::new(MS * 5, MS * 20));
    if until_drained { group.drain() } else { group }
}

/// Some attempts fail before their step, and some after it. A step that is done must not be done again.
async fn with_failures(step: impl Future<Output = Result<Verdict>>) -> Result<Verdict> {
    let failure = Verdict::Retry("the fault run says so".into());
    match fastrand::u8(..8) {
        0 => Ok(failure),
        1 => step.await.map(|_| failure),
        _ => step.await,
    }
}

pub async fn fulfil(bus: &Bus, until_drained: bool, journal: &Recorder) -> Result<()> {
    let shop = Shop::open(bus)?;
    let selling = for_faults(fulfilment::selling(&shop), until_drained);
    let selling = selling.run(|event| with_failures(fulfilment::sell(shop.clone(), event)));
    let shipping = for_faults(fulfilment::shipping(&shop), until_drained).run(|event: Delivery| {
        journal.write(Line::ShopShipping);
        with_failures(fulfilment::ship(shop.clone(), event))
    });
    if until_drained {
        selling.await?;
        return shipping.await;
    }
    tokio::try_join!(selling, shipping).map(drop)
}

/// Finishes what is left, and returns a sentence for each thing that is wrong.
pub async fn finish_and_check(bus: &Bus, recorder: &Recorder, journal: &[Line]) -> Vec<String> {
    persist(async || fulfil(bus, true, recorder).await).await;
    let shop = Shop::open(bus).unwrap();
    let (stock, orders) = (events(shop.stock_log.read(..)).await, events(shop.order_log.read(..)).await);
    let reminders = bus.queue("shop").unwrap().info().await.unwrap().scheduled;
    checker::check(&stock, &orders, reminders, journal)
}
