//! A bottomless event log on Valkey/Redis Streams.
//!
//! Each stream is one ordered log. Its recent part lives in Valkey, its past lives in object storage
//! as Parquet, and a reader never has to know which. Start from a [`Bus`], which gives [`Stream`]s of
//! events and [`Queue`]s of jobs.
//!
//! ```
//! use echomq::{Bus, Policy};
//! use futures::TryStreamExt;
//!
//! #[tokio::main]
//! async fn main() -> echomq::Result<()> {
//!     let bus = Bus::ephemeral().await?; // or Bus::builder().url(…).archive(…).connect()
//!     let orders = bus.stream("shop", "orders")?;
//!     orders.set_policy(Policy::archive().max_len(1).exact(true)).await?;
//!
//!     orders.append([("type", "placed"), ("sku", "A-1")]).await?;
//!     orders.append([("type", "paid"), ("sku", "A-1")]).await?;
//!     orders.sweep().await?; // or bus.archiver().spawn()
//!
//!     assert_eq!(orders.info().await?.live, 1);
//!     assert_eq!(orders.read(..).try_collect::<Vec<_>>().await?.len(), 2);
//!     Ok(())
//! }
//! ```
//!
//! | to | use |
//! |---|---|
//! | write | [`Stream::append`], [`Append`], [`NewEvent`] |
//! | read and follow | [`Stream::read`], [`Events`], [`Window`] |
//! | keep memory bounded | [`Policy`], [`Archiver`] |
//! | react | [`Group`], [`Worker`], [`Verdict`] |
//! | derive state | [`Fold`], [`Table`], [`Decider`] |
//!
//! Handles are cheap to clone, and futures are `Send` and safe to cancel.

#![warn(missing_docs, missing_debug_implementations)]

// A module imports only from the groups below its own; those of the first and last use each other too.
mod bus;
mod doctor;
mod info;
mod stream;

mod consume;
mod jobs;
mod state;

mod handler;
mod log;
mod retention;

mod reconcile;

mod archive;
mod live;
mod local;

mod connector;

mod error;
mod event;
mod id;
mod items;
mod keys;
mod policy;
mod retry;

pub use bus::{Bus, BusBuilder};
pub use connector::{Claimed, Connector, Socket, WIRE_VERSION};
pub use consume::{DeadLetter, Delivery, Group, GroupInfo, Handled, Start};
pub use doctor::{Finding, Severity};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, Field, NewEvent};
pub use handler::{Backoff, Verdict};
pub use id::{At, BrandedId, EntryId, EventId, Gap, GapCause, Minter, Snowflake, Window};
pub use info::{SegmentInfo, StreamInfo};
pub use items::Items;
pub use jiff::Timestamp;
pub use jobs::{DeadJob, Enqueued, Job, NewJob, Queue, QueueInfo, Worker};
pub use keys::StreamName;
pub use local::LocalServer;
pub use log::{Append, Durability, Events, ReadCost};
pub use policy::Policy;
pub use reconcile::Attach;
pub use retention::{Archiver, ArchiverHandle, Sweep};
pub use state::{
    Decider, Entity, Fold, Folded, Folding, FromEvent, Given, Projection, Rows, Table, TableBuilder, Then,
};
pub use stream::Stream;

/// Our locks guard plain data that is whole between statements, so a panic elsewhere spoils nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs work that would stall the runtime on a thread of its own.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(error::task_failed)
}

/// The same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2024);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

/// The guides' code is compiled and run with the doc tests.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/writing.md")]
#[doc = include_str!("../../../docs/reading.md")]
#[doc = include_str!("../../../docs/jobs.md")]
#[doc = include_str!("../../../docs/event-sourcing.md")]
struct Guides;
