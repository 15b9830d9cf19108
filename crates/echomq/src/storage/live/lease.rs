//! The leases that let one archiver at a time work on a stream, and the other signs that an archiver is alive.
//!
//! They only spare duplicate work. A lease can be lost without its holder knowing, so no law rests on it.

use std::time::Duration;

use super::lua;
use super::stream::LiveStream;
use crate::model::error::Result;
use crate::model::history::Epoch;
use crate::model::keys::ARCHIVER_HEARTBEAT;
use crate::model::token::Token;
use crate::valkey::{Command, Connector, Route, Script};

static LEASE: Script = Script::allow_oom(&[include_str!("lua/lease.lua")]);
static NOTE_TAIL_READER: Script = Script::allow_oom(&[lua::IDS, include_str!("lua/note_tail_reader.lua")]);

/// Archiving and tidying have a lease each, so that a long merge never delays archiving.
#[derive(Clone, Copy)]
pub(crate) enum Lease {
    Sweeping,
    Tidying,
}

impl LiveStream {
    /// Takes the lease, or renews it, for `lifetime`. Returns false if another holder has it.
    pub(crate) async fn take_lease(&self, lease: Lease, holder: &Token, lifetime: Duration) -> Result<bool> {
        let key = self.keys.state_key(match lease {
            Lease::Sweeping => "lease",
            Lease::Tidying => "tidy-lease",
        });
        self.call_yes_or_no(LEASE.call([key]).arg(holder.as_str()).arg(lifetime)).await
    }

    /// Gives the lease up, unless it has already passed to another holder.
    pub(crate) async fn release_lease(&self, lease: Lease, holder: &Token) -> Result<()> {
        self.take_lease(lease, holder, Duration::ZERO).await.map(drop)
    }

    /// Says that a tail reader is at work for this long from now. With no time, it says that it has stopped.
    pub(crate) async fn note_tail_reader(&self, epoch: Option<&Epoch>, lifetime: Duration) -> Result<()> {
        self.call(self.script(&NOTE_TAIL_READER, []).arg(epoch.map(Epoch::as_str)).arg(lifetime))
            .await
            .map(drop)
    }
}

/// An idle stream is not swept, so this is how the doctor knows that something would sweep it.
pub(crate) async fn show_archiver_alive(connector: &Connector, lifetime: Duration) -> Result<()> {
    let renew = LEASE.call([ARCHIVER_HEARTBEAT]).arg("any").arg(lifetime);
    connector.call(Route::to(ARCHIVER_HEARTBEAT), renew).await.map(drop)
}

pub(crate) async fn is_archiver_alive(connector: &Connector) -> Result<bool> {
    let exists = Command::read("EXISTS").arg(ARCHIVER_HEARTBEAT);
    Ok(connector.call(Route::to(ARCHIVER_HEARTBEAT), exists).await?.count()? == 1)
}
