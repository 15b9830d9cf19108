//! A durable record of which events have been handled.

use std::fmt;
use std::time::Duration;

use crate::connector::{Command, Script};
use crate::error::{Error, Result};
use crate::id::EventId;
use crate::keys::check_name;
use crate::live::{Live, lua};

static MARK: Script = Script::draining(&[lua::IDS, include_str!("handled.lua")]);

/// Makes a handler idempotent by id. It remembers each id and not a high-water mark, so it is right
/// when an old event is re-claimed after newer ones.
///
/// The id is recorded after the work succeeds, so a crash between the two still repeats the work, as
/// can two members that run it at the same moment. To rule that out, store the id in the same
/// transaction as the effect.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let orders = echomq::Bus::ephemeral().await?.stream("shop", "orders")?;
/// let (id, mailed) = (orders.append([("sku", "A-1")]).await?, orders.handled("mailer")?);
/// assert_eq!(mailed.once(id, async { Ok::<_, echomq::Error>("sent") }).await?, Some("sent"));
/// assert_eq!(mailed.once(id, async { Ok::<_, echomq::Error>("sent") }).await?, None);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Handled {
    live: Live,
    key: String,
    memory: Duration,
}

impl Handled {
    pub(crate) fn new(live: Live, name: &str) -> Result<Self> {
        check_name("record of handled events", name)?;
        Ok(Self {
            key: live.keys.of(&format!("handled:{name}")),
            live,
            memory: Duration::from_secs(7 * 86_400),
        })
    }

    /// How long an id is remembered after it was handled. The default is seven days.
    #[must_use]
    pub fn remember_for(self, memory: Duration) -> Self {
        Self { memory, ..self }
    }

    /// Does `work` unless it has succeeded for this id before, in which case it gives `None`.
    pub async fn once<T, E: From<Error>>(
        &self,
        id: EventId,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Option<T>, E> {
        if self.live.call(Command::read("ZSCORE").arg(&self.key).arg(id.entry())).await?.optional().is_some()
        {
            return Ok(None);
        }
        let output = work.await?;
        self.live
            .call(MARK.call([&self.key, &self.live.keys.of("keys")]).arg(id.entry()).arg(self.memory))
            .await?;
        Ok(Some(output))
    }
}

impl fmt::Debug for Handled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handled").field(&self.key).finish()
    }
}
