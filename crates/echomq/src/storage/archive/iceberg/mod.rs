//! The Iceberg table: version 2 metadata over a volume's committed segments, at one fixed path.
//!
//! It is derived from the commit log, and the next sweep builds it again if it is deleted.
//!
//! - Each version has the number of its commit, and one snapshot. So no file that a snapshot lists has to be kept
//!   for longer than the archive keeps it, and the metadata does not grow with the number of commits.
//! - It has no bounds of any field's values, so it never holds anything that an erasure would have to find.

mod avro;
mod metadata;
mod publish;
