//! Finds the streams that the background archiver should watch.
//!
//! The list is only in memory. A stored one would not work: no script spans cluster slots, and stock clients
//! would not write to it.

mod key_scan;
mod patterns;
mod run;
mod store_listing;
mod trouble;

pub(super) use run::run;
