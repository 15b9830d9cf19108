//! Consumer groups. Every event reaches every group at least once, whatever retention does (law 5).
//!
//! | part | does |
//! |---|---|
//! | `session/`, with `lua/` | keeps that law: it gets a member's events from both tiers, and settles them |
//! | `stock_scripts.rs`, with `lua/stock/` | takes the same steps on the same keys, for a stock member at the gateway |
//! | `queue.rs` | decides which of the events in hand may start next |
//! | `member.rs` | decides when to ask for more, when to show life, and when to stop |
//! | `runner.rs` | carries those decisions out, and runs the handlers |
//! | `pull.rs` | hands a runner's events to the caller as a stream |
//! | `info.rs`, `cursors.rs` | show an operator where groups and cursors stand |
//!
//! The queue and the member do no I/O and read no clock, so they are tested without a server.

mod cursors;
mod delivery;
mod group;
mod handled;
mod info;
mod lua;
mod member;
mod pull;
mod queue;
mod runner;
mod session;
pub(crate) mod stock_scripts;

pub use cursors::CursorInfo;
pub(crate) use cursors::{list_cursors, remove_cursor, set_cursor};
pub use delivery::Delivery;
pub use group::Group;
pub use handled::Handled;
pub use info::{GroupInfo, group_label};
pub(crate) use info::{describe, waiting_in_archive};
pub use pull::{Deliveries, HeldDelivery};
pub use session::{DeadLetter, MemberInfo, PendingEvent, Start};
pub(crate) use session::{
    dead_letter, dead_letters, decode_event_copy, members, pending, purge_dead_letters, redrive, remove, seek,
};
