//! State as a fold over the log. Nothing here rewrites the log, and a newer event always wins over an older one (law 6).

mod entities;
mod fold;
mod folding;
mod follower;
mod projection;
mod rows;
mod scenario;
mod snapshot;
mod table;

pub use entities::{Command, Decider, Entities, Entity, Executed, Recorded, Snapshot};
pub use fold::{Fold, Folded, FromEvent};
pub use folding::Folding;
pub use projection::Projection;
pub use rows::Rows;
pub use scenario::{Given, Then};
pub use table::{Table, TableBuilder};
