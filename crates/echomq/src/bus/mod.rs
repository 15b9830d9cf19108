//! A bus: a server together with a store. Everything else is reached from one.

mod builder;
mod handle;
mod open_logs;

pub use builder::BusBuilder;
pub use handle::Bus;
