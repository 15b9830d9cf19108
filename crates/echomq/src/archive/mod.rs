//! The archive: for each stream a volume of immutable Parquet segments and a create-only commit log.
//! It knows no Valkey. Everything read from it is checked against a checksum first.

mod cache;
mod manifest;
mod memo;
mod parts;
mod scan;
mod seal;
mod segment;
mod source;
mod store;
mod volume;

pub(crate) use manifest::{Adopting, Change, Manifest};
pub(crate) use scan::{Filter, Scan};
pub(crate) use seal::{seal, unseal};
pub(crate) use segment::{Encoded, Encoder, Segment};
pub(crate) use store::{Store, StoreOptions};
pub(crate) use volume::Volume;
