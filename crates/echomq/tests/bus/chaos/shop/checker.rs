//! Holds the shop's two logs to what it promises. It reads plain fields, and shares no logic with the example.

use std::collections::HashMap;

use echomq::{Event, EventId};

use crate::chaos::journal::Line;

fn field<'a>(event: &'a Event, name: &str) -> &'a str {
    event.text(name).unwrap()
}

pub struct Outcome {
    /// After a wipe, a step happens at least once, and what was not archived is gone.
    pub was_wiped: bool,
    pub stock: Vec<Event>,
    pub orders: Vec<Event>,
    pub reminders: u64,
    pub journal: Vec<Line>,
}

/// Returns a sentence for each thing that is wrong.
pub fn check(run: &Outcome) -> Vec<String> {
    let mut broken = check_stock(&run.stock);
    broken.extend(
        run.journal.iter().filter(|line| matches!(line, Line::Error(_))).map(|line| format!("{line:?}")),
    );
    if run.was_wiped {
        broken.extend(check_nothing_is_left_undone(run));
    } else {
        broken.extend(check_shipping_order(&run.stock, &run.orders));
        broken.extend(check_each_request_landed_once_and_whole(run));
        broken.extend(check_each_step_happened_once(run));
    }
    broken
}

pub fn summary(run: &Outcome) -> String {
    let count = |kind| run.orders.iter().filter(|event| field(event, "type") == kind).count();
    format!("{} orders paid, {} shipped, {} refunded", count("Paid"), count("Shipped"), count("Refunded"))
}

fn check_stock(stock: &[Event]) -> Vec<String> {
    let mut broken = Vec::new();
    let mut in_stock = HashMap::<&str, i64>::new();
    for event in stock {
        let count: i64 = field(event, "count").parse().unwrap();
        let change = if field(event, "type") == "Received" { count } else { -count };
        let left = in_stock.entry(field(event, "shelf")).or_default();
        *left += change;
        if *left < 0 {
            broken.push(format!("the shop has oversold: {event:?}"));
        }
    }
    broken
}

fn check_each_request_landed_once_and_whole(run: &Outcome) -> Vec<String> {
    let mut types_by_request = HashMap::<&str, Vec<&str>>::new();
    for event in &run.stock {
        if let Some(request) = event.text("request") {
            types_by_request.entry(request).or_default().push(field(event, "type"));
        }
    }
    let is_whole = |types: &[&str]| matches!(types, ["Received"] | ["SentAway", "Received"]);
    let wrong = types_by_request.iter().filter(|(_, types)| !is_whole(types));
    let mut broken: Vec<_> =
        wrong.map(|(request, types)| format!("law 2: {request} has landed as {types:?}")).collect();
    for line in &run.journal {
        if let Line::ShopMovedStock { request, is_done } = line
            && *is_done != types_by_request.contains_key(request.as_str())
        {
            broken.push(format!("law 2: the shop's answer to {request} is not what its log says"));
        }
    }
    broken
}

/// Returns the types of each order's events in both logs, in the order of the alphabet.
fn types_by_order(run: &Outcome) -> HashMap<&str, Vec<&str>> {
    let mut all: Vec<_> =
        run.orders.iter().chain(&run.stock).filter(|event| event.get("order").is_some()).collect();
    all.sort_by_key(|event| field(event, "type"));
    let mut types_by_order = HashMap::<&str, Vec<&str>>::new();
    for event in all {
        types_by_order.entry(field(event, "order")).or_default().push(field(event, "type"));
    }
    types_by_order
}

fn check_nothing_is_left_undone(run: &Outcome) -> Vec<String> {
    let is_open = |types: &[&str]| {
        types.contains(&"Paid") && !types.contains(&"Shipped") && !types.contains(&"Refunded")
    };
    let open = types_by_order(run).into_iter().filter(|(_, types)| is_open(types));
    open.map(|(order, types)| format!("law 5: the shop has never finished {order}: {types:?}")).collect()
}

fn check_each_step_happened_once(run: &Outcome) -> Vec<String> {
    let Outcome { reminders, journal, .. } = run;
    let types_by_order = types_by_order(run);
    let mut broken = Vec::new();
    let mut unpaid = 0;
    for (order, types) in &types_by_order {
        match types[..] {
            ["Placed"] => unpaid += 1,
            ["Paid", "Placed", "Refunded"] | ["Paid", "Placed", "Shipped", "Sold"] => {}
            _ => broken.push(format!("the shop has not acted once on {order}: {types:?}")),
        }
    }
    if *reminders != unpaid {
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
