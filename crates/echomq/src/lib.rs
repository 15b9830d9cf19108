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
//! | search, query and erase | [`Condition`], [`Policy::iceberg`], [`Policy::column`], [`Stream::erase`] |
//! | keep memory bounded | [`Policy`], [`Bus::set_pattern_policy`], [`Archiver`] |
//! | react | [`Group`], [`Worker`], [`Verdict`] |
//! | derive state | [`Fold`], [`Table`], [`Decider`], [`Entities`] |
//!
//! Handles are cheap to clone, and futures are `Send` and safe to cancel.
//!
//! # Terms and laws
//!
//! A stream has two **tiers**. Its **live** events are in the server's memory. Its archived events are in
//! its **volume**, which is its folder in the **store**. Its **top** is the last id ever appended.
//!
//! The code refers to these laws by number. `docs/guarantees.md` says why each holds and where it stops,
//! and `docs/glossary.md` has the other terms.
//!
//! 1. **Order.** Events stand in the order of their ids, and each writer's own order is kept. A group can keep each key's.
//! 2. **Once, whole.** An append lands once, all of it or none, whatever replies are lost.
//! 3. **Fold before trim.** Nothing is trimmed from an archived stream until the store has it.
//! 4. **One seam.** A read across the tiers leaves no event out, and gives none twice.
//! 5. **At least once.** Every event reaches every group.
//! 6. **Newer wins.** A table's row is replaced only by a greater id, and only an erasure changes the log.
//! 7. **No silent loss.** Missing or damaged history is an error that names the range.

#![warn(missing_docs, missing_debug_implementations)]

// The modules stand in layers, from the top down, and each imports only from the layers below its own.
mod stock;

mod bus;
mod report;
mod stream;

mod maintenance;

mod groups;
mod jobs;
mod state;

mod handler;
mod log;

mod storage;

mod valkey;

mod model;

pub use bus::{Bus, BusBuilder};
pub use groups::{
    CursorInfo, DeadLetter, Deliveries, Delivery, Group, GroupInfo, Handled, HeldDelivery, MemberInfo,
    PendingEvent, Start,
};
pub use handler::{Backoff, Verdict};
pub use jiff::Timestamp;
pub use jobs::{DeadJob, Enqueued, Job, JobInfo, JobState, NewJob, Queue, QueueInfo, Worker};
pub use log::{Append, Appended, Durability, Events, ReadCost};
pub use maintenance::{Archiver, ArchiverHandle, Erasure, Selection, StreamSummary, Sweep};
pub use model::column_type::ColumnType;
pub use model::condition::Condition;
pub use model::error::{Error, ErrorKind, Result};
pub use model::event::{Event, Field, NewEvent};
pub use model::id::{At, BrandedId, EntryId, EventId, Gap, GapCause, Minter, Snowflake, Window};
pub use model::items::Items;
pub use model::keys::StreamName;
pub use model::pattern::StreamPattern;
pub use model::policy::Policy;
pub use report::census::Census;
pub use report::columns::ColumnInfo;
pub use report::doctor::{Finding, Severity};
pub use report::info::{SegmentInfo, StreamInfo};
pub use report::listing::StreamPage;
pub use state::{
    Command, Decider, Entities, Entity, Executed, Fold, Folded, Folding, FromEvent, Given, Projection,
    Recorded, Rows, Snapshot, Table, TableBuilder, Then,
};
pub use storage::live::{JobRef, Repeat};
pub use storage::sync::Attach;
pub use stream::Stream;
pub use valkey::{Claimed, Connector, Credentials, LocalServer, Socket, WIRE_VERSION};

/// What `echomq-server` and `emq` share with this crate, so that each of these things is written once.
///
/// It is no part of the API, and may change in any release. Those crates require this exact version.
#[doc(hidden)]
pub mod internal {
    pub use crate::groups::group_label;
    pub use crate::model::metric_label::{pattern_label, stream_label};
    pub use crate::model::text::lossless_text;
    pub use crate::model::{spelling, time};

    pub mod stock {
        pub use crate::groups::stock_scripts::{ClaimOptions, PendingEntry};
        pub use crate::stock::{
            AutoClaimed, Deletion, Entry, GroupFigures, Later, NewEntries, PendingFilter, PendingList,
            References, StockGroup, StockRead, StockStream, StockStreams, StockWaiter, Use,
        };
        pub use crate::storage::live::Wish;
    }

    pub mod tls {
        pub use crate::valkey::{TlsAcceptor, tls_acceptor};
    }

    pub mod resp {
        pub use crate::valkey::resp::{
            Extent, Line, NotResp, ProtocolError, RequestParser, command_words, encode, parse_integer,
        };
    }
}

/// The guides' code is compiled and run with the doc tests.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/writing.md")]
#[doc = include_str!("../../../docs/reading.md")]
#[doc = include_str!("../../../docs/many-streams.md")]
#[doc = include_str!("../../../docs/jobs.md")]
#[doc = include_str!("../../../docs/state.md")]
struct Guides;
