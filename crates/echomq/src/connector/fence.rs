//! The version fence: clients of different major wire versions never share a server.

use std::sync::atomic::Ordering;

use super::link::Link;
use super::{Command, Connector, Script, Value};
use crate::error::{Result, error};
use crate::keys::{FENCE, slot};

/// The version of the EchoMQ wire protocol that this release speaks.
pub const WIRE_VERSION: &str = "echomq:3.0.0";

static CLAIM: Script = Script::draining(&[include_str!("fence.lua")]);

/// What a link has learnt of the fence; each level allows more.
const READABLE: u8 = 1;
const WRITABLE: u8 = 2;

fn major(version: &str) -> &str {
    version.split('.').next().unwrap_or(version)
}

impl Connector {
    /// What the fence holds, if it has been claimed. This works whatever its version.
    pub async fn fence(&self) -> Result<Option<String>> {
        self.at_fence(Command::read("GET").arg(FENCE)).await?.maybe(Value::text)
    }

    /// Sets the fence to [`WIRE_VERSION`] and returns what it held. Clients of another major version
    /// are refused from their next connect on, so stop them first.
    pub async fn cutover(&self) -> Result<Option<String>> {
        let swap = Command::write("SET").args([FENCE, WIRE_VERSION, "GET"]);
        self.at_fence(swap).await?.maybe(Value::text)
    }

    /// Connects and checks the fence. One try.
    pub(crate) async fn check_fence(&self) -> Result<()> {
        self.link(slot(FENCE.as_bytes()), false).await.map(drop)
    }

    /// Checks the fence once for each link, and claims it before the link's first write.
    pub(super) async fn pass_fence(&self, link: &Link, writes: bool) -> Result<()> {
        if link.fence.load(Ordering::Relaxed) >= if writes { WRITABLE } else { READABLE } {
            return Ok(());
        }
        let mut found = Box::pin(self.fence()).await?;
        if found.is_none() && writes {
            found = Some(Box::pin(self.at_fence(CLAIM.call([FENCE]).arg(WIRE_VERSION))).await?.text()?);
        }
        if let Some(found) = found.as_deref().filter(|found| major(found) != major(WIRE_VERSION)) {
            return Err(error!(
                Incompatible,
                "the server is fenced for {found}, and this client speaks {WIRE_VERSION}; once the other \
                 clients are gone, run `emq fence cutover`"
            ));
        }
        link.fence.store(if found.is_some() { WRITABLE } else { READABLE }, Ordering::Relaxed);
        Ok(())
    }

    /// Has the fence checked again, for when the server may have been flushed under `link`.
    pub(crate) fn doubt_fence(link: &Link) {
        link.fence.store(0, Ordering::Relaxed);
    }

    async fn at_fence(&self, command: Command) -> Result<Value> {
        let link = self.topology.link(slot(FENCE.as_bytes())).await?;
        match link.send(&[command], self.timeout()).await {
            Ok(replies) => replies[0].value().map_err(|error| error.at(FENCE)),
            Err(failure) => Err(self.learn(&link, failure)),
        }
    }
}
