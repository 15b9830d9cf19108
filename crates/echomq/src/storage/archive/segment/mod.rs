//! Segments: Parquet files that any SQL engine reads, and that give back every entry byte for byte.
//!
//! The commit record holds the footer's checksum, and the footer holds each row group's, so any part
//! can be read alone and still be checked.

mod decode;
mod encode;
mod footer;
#[cfg(test)]
mod fuzz_footers;
mod index;
mod layout;
mod registry;
mod rows;
mod schema;
mod search;
#[cfg(test)]
mod tests;
mod typed;

pub(crate) use encode::{EncodedSegment, Encoder};
pub(super) use footer::Footer;
pub(crate) use footer::decode_encoded;
pub(crate) use index::Segment;
pub(super) use index::{Part, RowGroup};
pub(crate) use layout::{FIXED_COLUMNS, FieldsSeen};
pub(super) use layout::{MAX_ROW_GROUP_ROWS, SIGNED_SEQUENCE_ID};
pub(crate) use registry::{Column, Registry, STREAM_COLUMN, SqlNames};
pub(crate) use schema::Schema;
