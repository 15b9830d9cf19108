//! A bottomless event log on Valkey/Redis Streams.

mod error;
mod event;
mod id;
mod keys;
mod policy;

pub use error::{Error, ErrorKind, Result};
pub use event::{Event, Field, NewEvent};
pub use id::{At, BrandedId, EntryId, EventId, Gap, GapCause, Minter, Snowflake, Window};
pub use jiff::Timestamp;
pub use keys::StreamName;
pub use policy::Policy;
