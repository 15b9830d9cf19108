//! Retention. Fold before trim: an archived stream loses nothing from memory until the store has it.

mod archiver;
mod cycle;
mod tally;
mod upkeep;

pub use archiver::{Archiver, ArchiverHandle};
pub use cycle::Sweep;
pub(crate) use cycle::{preview, sweep};
