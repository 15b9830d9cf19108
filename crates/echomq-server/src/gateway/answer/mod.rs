//! Carries steps out, once the server has accepted their openings from this client, and words their replies.
//!
//! It never gives a short answer. What cannot be delivered in full is an error before the first byte,
//! and a closed connection after it.

mod answerer;
mod deletes;
mod dispatch;
mod entries;
mod group_read;
mod info;
mod pending;
mod range_read;
mod reply;
mod transaction;

pub(super) use answerer::{Answerer, error_reply};
pub(super) use dispatch::answer_in_passing;
