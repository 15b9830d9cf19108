//! Connections for commands that block, which would stall everyone on the shared one.

use std::time::Duration;

use futures::future::BoxFuture;

use super::{Command, Connector, Link, Reply};
use crate::error::Result;

/// A connection of one caller's own.
pub(crate) struct Aside {
    connector: Connector,
    slot: u16,
    link: Option<Link>,
}

impl Aside {
    pub(crate) fn new(connector: Connector, slot: u16) -> Self {
        Self { connector, slot, link: None }
    }

    /// Waits out a command that blocks for up to [`Doorbell::LONGEST`], and drops its data.
    pub(crate) async fn block(&mut self, command: Command) -> Result<()> {
        let reply = self.send(&[command.reply_limit(4096)], Doorbell::LONGEST).await?.swap_remove(0);
        if reply.refusal().is_some() { reply.value().map(drop) } else { Ok(()) }
    }

    /// Sends commands that may block for `blocks`. One try.
    pub(crate) async fn send(&mut self, commands: &[Command], blocks: Duration) -> Result<Vec<Reply>> {
        let shared = self.connector.link(self.slot, false).await?;
        // Taken, so that a cancelled call leaves no blocked connection behind.
        let link = match self.link.take().filter(|link| link.is_open() && link.address == shared.address) {
            Some(link) => link,
            None => self.connector.dial_beside(&shared).await?,
        };
        let sent = link.send(commands, blocks.saturating_add(self.connector.timeout())).await;
        let replies = sent.map_err(|failure| self.connector.learn(&link, failure))?;
        self.link = Some(link);
        Ok(replies)
    }
}

/// A blocking command used only as a hint to look again. A wait that is interrupted goes on at the
/// next call, so a busy loop does not spend a connection on each turn.
pub(crate) struct Doorbell {
    idle: Option<Aside>,
    waiting: Option<BoxFuture<'static, Aside>>,
}

impl Doorbell {
    /// A wait ends this often, which is how a dead connection is noticed.
    pub(crate) const LONGEST: Duration = Duration::from_secs(5);

    pub(crate) fn new(aside: Aside) -> Self {
        Self { idle: Some(aside), waiting: None }
    }

    pub(crate) async fn ring(&mut self, command: impl FnOnce() -> Command) {
        if let Some(mut aside) = self.idle.take() {
            let command = command();
            self.waiting = Some(Box::pin(async move {
                if let Err(error) = aside.block(command).await {
                    // The caller's next command meets the same trouble, and deals with it.
                    tracing::debug!(%error, "a blocking read failed");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                aside
            }));
        }
        if let Some(waiting) = &mut self.waiting {
            self.idle = Some(waiting.await);
            self.waiting = None;
        }
    }
}
