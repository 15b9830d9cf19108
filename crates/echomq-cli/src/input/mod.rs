//! Turns files, as people save them, into events. Whatever is assumed about a file is said in a message.
//!
//! An input passes through these steps:
//!
//! 1. [`text`] unpacks the bytes, and decodes them to UTF-8.
//! 2. [`json`] or [`table`] parses the text. [`records`] chooses between them, and checks each event.
//! 3. [`import`] checks a file whole before it gives out any event. [`by_time`] also sorts it.
//! 4. [`batches`] groups the events into appends.

mod batches;
mod by_time;
mod file;
mod import;
mod json;
mod options;
mod record;
mod records;
mod sort;
mod summary;
mod table;
mod text;

pub use batches::{Batches, Batching};
pub use by_time::IdKind;
pub use import::Import;
pub use options::Options;
pub use summary::{EarlierImports, ImportedStart, Summary};
