//! The HTTP side: the console, metrics and health checks, and who may use them.

mod access;
mod console;
mod gauges;
mod health;
mod metrics;
mod server;

pub use server::{HttpOptions, HttpServer};
