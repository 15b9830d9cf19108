//! Holds the shop's two logs to what it promises. It reads plain fields, and shares no logic with the example.

use std::collections::HashMap;

use echomq::{Event, EventId};

use crate::chaos::journal::Line;

fn field<'a>(event: &'a Event, name: &str) -> &'a str {
    event.text(name).unwrap()
}

pub fn check(stock: &[Event], orders: &[Event], reminders: u64, journal: &[Line]) -> Vec<String> {
    [check_stock(stock), check_orders(stock, orders, reminders, journal), check_shipping_order(stock, orders)]
        .concat()
}

fn check_stock(stock: &[Event]) -> Vec<String> {
    let mut broken = Vec::new();
    let mut in_stock = HashMap::<&str, i64>::new();
    let mut in_transit = 0;
    for event in stock {
        let count: i64 = field(event, "count").parse().unwrap();
        let change = if field(event, "type") == "Received" { count } else { -count };
        let left = in_stock.entry(field(event, "shelf")).or_default();
        *left += change;
        if *left < 0 {
            broken.push(format!("the shop has oversold: {event:?}"));
        }
        if event.text("reason") == Some("transfer") {
            in_transit += change;
        }
    }
    if in_transit != 0 {
        broken.push(format!("the shop's transfers are off by {in_transit}"));
    }
    broken
}

fn check_orders(stock: &[Event], orders: &[Event], reminders: u64, journal: &[Line]) -> Vec<String> {
    let mut all: Vec<_> = orders.iter().chain(stock).filter(|event| event.get("order").is_some()).collect();
    all.sort_by_key(|event| field(event, "type"));
    let mut types_by_order = HashMap::<&str, Vec<&str>>::new();
    for event in all {
        types_by_order.entry(field(event, "order")).or_default().push(field(event, "type"));
    }

    let mut broken = Vec::new();
    let mut unpaid = 0;
    for (order, types) in &types_by_order {
        match types[..] {
            ["Placed"] => unpaid += 1,
            ["Paid", "Placed", "Refunded"] | ["Paid", "Placed", "Shipped", "Sold"] => {}
            _ => broken.push(format!("the shop has not acted once on {order}: {types:?}")),
        }
    }
    if reminders != unpaid {
        broken.push(format!("the shop has {reminders} reminders for {unpaid} unpaid orders"));
    }
    for line in journal {
        if let Line::ShopPaid { order } = line
            && !types_by_order.get(order.as_str()).is_some_and(|types| types.contains(&"Paid"))
        {
            broken.push(format!("the shop has lost the payment of {order}"));
        }
    }
    broken
}

/// Each shipment names the sale that caused it. A shelf's shipments must stand in the order of its sales.
fn check_shipping_order(stock: &[Event], orders: &[Event]) -> Vec<String> {
    let shelf_of_sale: HashMap<_, _> =
        stock.iter().map(|event| (event.id(), field(event, "shelf"))).collect();
    let mut last_shipped = HashMap::new();
    let mut broken = Vec::new();
    for shipment in orders.iter().filter(|event| field(event, "type") == "Shipped") {
        let sale: EventId = field(shipment, "caused_by").parse().unwrap();
        if last_shipped.insert(shelf_of_sale[&sale], sale) > Some(sale) {
            broken.push(format!(
                "law 1: a key's order is broken, since the shop has shipped {sale} after a later sale"
            ));
        }
    }
    broken
}
