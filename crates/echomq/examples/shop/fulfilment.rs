//! The process manager. A payment leads to a sale or a refund, and a sale to a shipment.
//!
//! Each step acks the event that caused it, in the same atomic step as its own events. So it happens once,
//! whichever process is killed.

use echomq::{Delivery, Group, Result, Start, Verdict};

use super::order::{OrderCommand, OrderEvent};
use super::service::Shop;
use super::stock::{OutOfStock, StockCommand, StockEvent};

pub fn selling(shop: &Shop) -> Group {
    shop.order_log.group("selling", Start::Beginning).order_by("order").across_members().concurrency(16)
}

/// A shelf's sales are shipped in the order in which they were made.
pub fn shipping(shop: &Shop) -> Group {
    shop.stock_log.group("shipping", Start::Beginning).order_by("shelf").across_members().concurrency(16)
}

pub async fn sell(shop: Shop, delivery: Delivery) -> Result<Verdict> {
    let (OrderEvent::Paid(item), Some(number)) = (delivery.decode()?, delivery.text("order")) else {
        return Ok(Verdict::Done);
    };
    let sell = StockCommand::Sell { count: item.count, order: number.to_owned() };
    match shop.shelves.get(item.shelf).command(&sell).acking(&delivery).await? {
        Ok(_) => Ok(Verdict::Done),
        Err(OutOfStock) => close_order(&shop, number, &OrderCommand::Refund, &delivery).await,
    }
}

pub async fn ship(shop: Shop, delivery: Delivery) -> Result<Verdict> {
    let StockEvent::Sold { order, .. } = delivery.decode()? else {
        return Ok(Verdict::Done);
    };
    close_order(&shop, &order, &OrderCommand::Ship, &delivery).await
}

async fn close_order(shop: &Shop, number: &str, command: &OrderCommand, cause: &Delivery) -> Result<Verdict> {
    Ok(match shop.orders.get(number).command(command).acking(cause).await? {
        Ok(_) => Verdict::Done,
        Err(refusal) => Verdict::GiveUp(refusal.to_owned()),
    })
}
