//! The console: a read-only page that is built into the binary, and the JSON API behind it.

mod api;
mod cached;
mod error;
mod events;
mod follow;
mod groups;
mod histogram;
mod page;
mod params;
mod queues;
mod rows;
mod state;
mod streams;
mod summary;
mod table;

pub(super) use api::routes as api_routes;
pub(super) use follow::PATH as FOLLOW_PATH;
pub(super) use page::routes as page_routes;
pub(super) use state::Console;
