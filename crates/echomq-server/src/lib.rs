//! The servers of `emq serve`, for an application that would rather run them in its own process.
//!
//! - A [`Gateway`] speaks the Redis protocol, and gives any client's streams their whole history.
//! - An [`HttpServer`] serves the console, its JSON API, metrics and health checks.
//!
//! Each is a future that serves until it is dropped. Neither archives anything, so run
//! [`Bus::archiver`](echomq::Bus::archiver) beside them.

#![warn(missing_docs, missing_debug_implementations)]

mod gateway;
mod http;

pub use gateway::Gateway;
pub use http::{HttpOptions, HttpServer};

/// The guide's code is compiled and run with the doc tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/embedding.md")]
struct Guide;
