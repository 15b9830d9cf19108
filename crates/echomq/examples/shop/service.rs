//! What the shop's customers and staff can do.
//!
//! Each call takes the caller's own id for its request. After an error, it is safe to repeat under that id for ten minutes.

use std::time::Duration;

use echomq::{Bus, Entities, NewJob, Policy, Result, Stream};

use super::order::{Item, Order, OrderCommand, Refusal};
use super::stock::{OutOfStock, Shelf, StockCommand};

const REMIND_AFTER: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Shop {
    pub stock_log: Stream,
    pub order_log: Stream,
    pub shelves: Entities<Shelf>,
    pub orders: Entities<Order>,
}

impl Shop {
    pub fn open(bus: &Bus) -> Result<Self> {
        let stock_log = bus.stream("shop", "stock")?;
        let order_log = bus.stream("shop", "orders")?;
        let shelves = stock_log.entities().cached(10_000).snapshot_every(100);
        let orders = order_log.entities();
        Ok(Self { stock_log, order_log, shelves, orders })
    }

    pub async fn set_policies(&self, events_in_memory: u64) -> Result<()> {
        let policy = Policy::archive().max_len(events_in_memory);
        self.stock_log.set_policy(policy.clone().key_field("shelf")).await?;
        self.order_log.set_policy(policy.key_field("order")).await
    }

    /// Returns how many the shelf has now.
    pub async fn receive(&self, request: &str, item: &Item) -> Result<Result<u32, OutOfStock>> {
        let receive = StockCommand::Receive { count: item.count };
        let command = self.shelves.get(&item.shelf).command(&receive);
        let outcome = command.once(request).field("request", request).await?;
        Ok(outcome.map(|executed| executed.state.in_stock))
    }

    /// Both shelves change, or neither does.
    pub async fn transfer(&self, request: &str, item: &Item, to: &str) -> Result<Result<(), OutOfStock>> {
        let send = StockCommand::SendAway { count: item.count };
        let receive = StockCommand::Receive { count: item.count };
        let command = self.shelves.command_all([(item.shelf.as_str(), &send), (to, &receive)]);
        Ok(command.once(request).field("request", request).await?.map(drop))
    }

    pub async fn place(&self, request: &str, number: &str, item: Item) -> Result<Result<(), Refusal>> {
        let reminder = NewJob::new(format!("please pay for {number}")).key(number).delay(REMIND_AFTER);
        let place = OrderCommand::Place(item);
        let command = self.orders.get(number).command(&place);
        Ok(command.once(request).enqueue(reminder).await?.map(drop))
    }

    pub async fn pay(&self, request: &str, number: &str) -> Result<Result<(), Refusal>> {
        let command = self.orders.get(number).command(&OrderCommand::Pay);
        Ok(command.once(request).cancel_job(number).await?.map(drop))
    }
}
