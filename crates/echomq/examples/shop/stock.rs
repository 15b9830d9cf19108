//! One article on one shelf.

use echomq::{Decider, Snapshot};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shelf {
    pub in_stock: u32,
}

pub enum StockCommand {
    Receive { count: u32 },
    SendAway { count: u32 },
    Sell { count: u32, order: String },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum StockEvent {
    Received { count: u32 },
    SentAway { count: u32 },
    Sold { count: u32, order: String },
}

#[derive(Debug, PartialEq)]
pub struct OutOfStock;

impl Decider for Shelf {
    type Command = StockCommand;
    type Event = StockEvent;
    type Error = OutOfStock;

    fn decide(&self, command: &StockCommand) -> Result<Vec<StockEvent>, OutOfStock> {
        let event = match command {
            StockCommand::Receive { count } => StockEvent::Received { count: *count },
            StockCommand::SendAway { count } | StockCommand::Sell { count, .. } if *count > self.in_stock => {
                return Err(OutOfStock);
            }
            StockCommand::SendAway { count } => StockEvent::SentAway { count: *count },
            StockCommand::Sell { count, order } => StockEvent::Sold { count: *count, order: order.clone() },
        };
        Ok(vec![event])
    }

    fn apply(&mut self, event: &StockEvent) {
        match event {
            StockEvent::Received { count } => self.in_stock += count,
            StockEvent::SentAway { count } | StockEvent::Sold { count, .. } => self.in_stock -= count,
        }
    }
}

// A shelf lives for years, so it is worth saving its state.
impl Snapshot for Shelf {
    const NAME: &str = "shelf";
    const VERSION: u32 = 1;
}

#[test]
fn the_last_one_can_be_sent_away_only_once() {
    echomq::Given::<Shelf>::events([StockEvent::Received { count: 1 }])
        .when(&StockCommand::SendAway { count: 1 })
        .then([StockEvent::SentAway { count: 1 }])
        .when(&StockCommand::SendAway { count: 1 })
        .then_refused(OutOfStock);
}
