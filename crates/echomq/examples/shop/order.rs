//! One customer's order.

use echomq::Decider;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub shelf: String,
    pub count: u32,
}

#[derive(Debug, Default, PartialEq)]
pub enum Order {
    #[default]
    Unknown,
    Placed(Item),
    Paid,
    Shipped,
    Refunded,
}

pub enum OrderCommand {
    Place(Item),
    Pay,
    Ship,
    Refund,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum OrderEvent {
    Placed(Item),
    Paid(Item),
    Shipped,
    Refunded,
}

pub type Refusal = &'static str;

impl Decider for Order {
    type Command = OrderCommand;
    type Event = OrderEvent;
    type Error = Refusal;

    fn decide(&self, command: &OrderCommand) -> Result<Vec<OrderEvent>, Refusal> {
        let event = match (self, command) {
            (Self::Unknown, OrderCommand::Place(item)) => OrderEvent::Placed(item.clone()),
            (Self::Placed(item), OrderCommand::Pay) => OrderEvent::Paid(item.clone()),
            (Self::Paid, OrderCommand::Ship) => OrderEvent::Shipped,
            (Self::Paid, OrderCommand::Refund) => OrderEvent::Refunded,
            (_, OrderCommand::Place(_)) => return Err("there is an order with that number already"),
            (_, OrderCommand::Pay) => return Err("the order is not waiting to be paid"),
            (_, OrderCommand::Ship | OrderCommand::Refund) => return Err("the order is not paid and open"),
        };
        Ok(vec![event])
    }

    fn apply(&mut self, event: &OrderEvent) {
        *self = match event {
            OrderEvent::Placed(item) => Self::Placed(item.clone()),
            OrderEvent::Paid(_) => Self::Paid,
            OrderEvent::Shipped => Self::Shipped,
            OrderEvent::Refunded => Self::Refunded,
        };
    }
}
