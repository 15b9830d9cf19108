//! What the shop's customers and staff can do. Each call is safe to repeat after an error.

use std::time::Duration;

use echomq::{Bus, Entities, NewJob, Policy, Result, Stream};

use super::order::{Item, Order, OrderCommand};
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
    pub async fn receive(&self, delivery_note: &str, item: &Item) -> Result<Result<u32, OutOfStock>> {
        let receive = StockCommand::Receive { count: item.count };
        let outcome = self.shelves.get(&item.shelf).command(&receive).once(delivery_note).await?;
        Ok(outcome.map(|executed| executed.state.in_stock))
    }

    /// Both shelves change, or neither does.
    pub async fn transfer(
        &self,
        request: &str,
        item: &Item,
        to_shelf: &str,
    ) -> Result<Result<(), OutOfStock>> {
        let send = StockCommand::SendAway { count: item.count };
        let receive = StockCommand::Receive { count: item.count };
        let transfer = self.shelves.command_all([(item.shelf.as_str(), &send), (to_shelf, &receive)]);
        Ok(transfer.once(request).field("reason", "transfer").await?.map(drop))
    }

    pub async fn place(&self, number: &str, customer: &str, item: Item) -> Result<Result<(), &'static str>> {
        let reminder = NewJob::new(format!("please pay for {number}")).key(number).delay(REMIND_AFTER);
        let place = OrderCommand::Place(item);
        let command = self.orders.get(number).command(&place).once(format!("place {number}"));
        Ok(command.field("customer", customer).enqueue(reminder).await?.map(drop))
    }

    pub async fn pay(&self, number: &str) -> Result<Result<(), &'static str>> {
        let command = self.orders.get(number).command(&OrderCommand::Pay).once(format!("pay {number}"));
        Ok(command.cancel_job(number).await?.map(drop))
    }
}
