//! State as a fold over the log. Nothing here rewrites the log, and newer always wins.

mod entity;
mod fold;
mod projection;
mod scenario;
mod snapshot;
mod table;

pub use entity::{Decider, Entity};
pub use fold::{Fold, Folded, Folding, FromEvent};
pub use projection::Projection;
pub use scenario::{Given, Then};
pub use table::{Rows, Table, TableBuilder};
