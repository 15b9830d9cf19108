//! The shop's customers and its process manager, as actors of a fault run.

use echomq::{Backoff, Bus, ErrorKind, Group, Result, Verdict};

use super::fulfilment;
use super::order::Item;
use super::service::Shop;
use crate::chaos::actors::{CLAIM_AFTER, Stage};
use crate::chaos::journal::Line;
use crate::support::*;

const SHELVES: [&str; 3] = ["north", "south", "west"];

/// Repeats a call until it is answered, as a careful caller would. Some answers are taken to be lost on their way.
async fn insist<T>(stage: &Stage, mut call: impl AsyncFnMut() -> Result<T>) -> T {
    loop {
        match call().await {
            Ok(_) if fastrand::u8(..8) == 0 => {}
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
            kind @ 0..4 => {
                let is_done = if kind == 0 {
                    insist(stage, async || shop.transfer(&name, &item, other_shelf).await).await.is_ok()
                } else {
                    insist(stage, async || shop.receive(&name, &item).await).await.is_ok()
                };
                stage.journal.write(Line::ShopMovedStock { request: name, is_done });
            }
            _ => {
                let placed = insist(stage, async || shop.place(&name, &name, item.clone()).await).await;
                let paid = insist(stage, async || shop.pay(&format!("pay {name}"), &name).await).await;
                match placed.and(paid) {
                    Ok(()) => stage.journal.write(Line::ShopPaid { order: name }),
                    // A wipe may have taken the order between the two.
                    Err(_) if stage.scenario.rolls_back() => {}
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

pub async fn fulfil(bus: &Bus, until_drained: bool) -> Result<()> {
    let shop = Shop::open(bus)?;
    let selling = for_faults(fulfilment::selling(&shop), until_drained);
    let selling = selling.run(|event| with_failures(fulfilment::sell(shop.clone(), event)));
    let shipping = for_faults(fulfilment::shipping(&shop), until_drained);
    let shipping = shipping.run(|event| with_failures(fulfilment::ship(shop.clone(), event)));
    if until_drained {
        selling.await?;
        return shipping.await;
    }
    tokio::try_join!(selling, shipping).map(drop)
}
