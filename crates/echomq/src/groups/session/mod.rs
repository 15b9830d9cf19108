//! The protocol of a consumer group, over both tiers. This is where law 5 is kept.
//!
//! An event that a group has not finished is in exactly one of these places on the server.
//! Every move from one to another is a single atomic step.
//!
//! | place | holds |
//! |---|---|
//! | after the group's position | live events that no member has been given |
//! | the archive backlog | ranges that left the server before the group read them |
//! | Valkey's pending list | live events that a member has |
//! | trimmed pending | events that a member has, and that are not in the stream |
//! | the dead letters | the events that the group gave up on |
//!
//! In a group that is ordered by key, a pending event may be with no member, because it waits behind an earlier
//! one of its key. `storage/live/lua/include/key_queues.lua` keeps that order.
//!
//! Whatever moves a group past entries that are gone does so through `storage/live/lua/include/backlog.lua`,
//! which puts their range on the backlog in the same step. Our own trims call it under a policy that does not
//! wait for groups, and so does the repair after a failover. Any other loss of entries is found by the check
//! that runs in front of every fetch and heartbeat. After a wipe, `storage/sync/positions.rs` has all five.

mod attempts;
mod backlog;
mod dead_letters;
mod event_copy;
mod group_session;
mod intake;
mod members;
mod operator;
mod pending;
mod reload;
mod replies;
mod scripts;
mod start;
mod status;
mod unqueued;

pub(super) use attempts::{Attempt, Failure, Fate, PastAttempts, Pending, Settlement};
pub use dead_letters::DeadLetter;
pub(crate) use dead_letters::{dead_letter, dead_letters};
pub(crate) use event_copy::decode as decode_event_copy;
pub(super) use group_session::GroupSession;
pub use members::MemberInfo;
pub(crate) use members::members;
pub(crate) use operator::{purge_dead_letters, redrive, remove, seek};
pub use pending::PendingEvent;
pub(crate) use pending::pending;
pub(super) use scripts::{RECORD_LOSS, REMOVE};
pub use start::Start;
pub(super) use status::{Fetched, Interest, SessionOptions, SessionStatus};
