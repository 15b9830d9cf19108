//! Erasure is the one thing that changes the log, and it leaves the ids (law 6).
//!
//! This module finds what a selection means, and commits those ids. `actions/erase.rs` then removes their events.
//! The selection itself is never stored, since it names the very thing that is to be forgotten.

mod copies;
mod run;
mod selection;

pub use run::Erasure;
pub(crate) use run::{erase, preview_erasure};
pub use selection::Selection;
