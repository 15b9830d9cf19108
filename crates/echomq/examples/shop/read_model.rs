//! A table of orders in SQLite, for queries that no entity can answer.
//!
//! The rows and the position change in one transaction. So after any crash, each event has been applied exactly once.

use std::path::Path;

use echomq::{Event, EventId, GapCause, Stream};
use rusqlite::{Connection, OptionalExtension, params};

use super::order::OrderEvent;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS orders (number TEXT PRIMARY KEY, shelf TEXT, count INTEGER, status TEXT);
    CREATE TABLE IF NOT EXISTS position (only_row INTEGER PRIMARY KEY, last_event TEXT);
";

pub struct ReadModel(Connection);

impl ReadModel {
    pub fn open(file: &Path) -> Result<Self> {
        let database = Connection::open(file)?;
        database.execute_batch(SCHEMA)?;
        Ok(Self(database))
    }

    /// Applies the events since the last time. With `.follow()` on the read, it would go on for ever.
    pub async fn catch_up(&mut self, order_log: &Stream) -> Result<()> {
        let mut events = order_log.read(..).resume_after(self.position()?);
        loop {
            match events.next_batch().await {
                Ok(Some(batch)) => self.apply(&batch)?,
                Ok(None) => return Ok(()),
                // A failover has taken back events that are in the rows, so those are made again from the start.
                Err(error) if error.gap().is_some_and(|gap| gap.cause == GapCause::RolledBack) => {
                    self.0.execute_batch("BEGIN; DELETE FROM orders; DELETE FROM position; COMMIT")?;
                    events = order_log.read(..).resume_after(None);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn position(&self) -> Result<Option<EventId>> {
        let stored = self.0.query_row("SELECT last_event FROM position", [], |row| row.get::<_, String>(0));
        Ok(stored.optional()?.map(|id| id.parse()).transpose()?)
    }

    fn apply(&mut self, batch: &[Event]) -> Result<()> {
        let transaction = self.0.transaction()?;
        for event in batch {
            let number = event.text("order");
            match event.decode()? {
                OrderEvent::Placed(item) => transaction.execute(
                    "INSERT INTO orders VALUES (?, ?, ?, 'Placed')",
                    params![number, item.shelf, item.count],
                )?,
                _ => transaction
                    .execute("UPDATE orders SET status = ? WHERE number = ?", [event.text("type"), number])?,
            };
            transaction.execute("REPLACE INTO position VALUES (1, ?)", [event.id().to_string()])?;
        }
        Ok(transaction.commit()?)
    }

    /// Returns each status with its number of orders.
    pub fn orders_by_status(&self) -> Result<Vec<(String, u32)>> {
        let mut query =
            self.0.prepare("SELECT status, count(*) FROM orders GROUP BY status ORDER BY status")?;
        let rows = query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}
