//! What the server knows of a stream, read in one atomic step.

use bytes::Bytes;

use super::{Claim, Live, lua};
use crate::connector::{Command, Script, Value};
use crate::error::{Result, error};
use crate::id::{EntryId, EventId};
use crate::policy::Policy;

static FACTS: Script = Script::reading(&[lua::IDS, lua::SURVEY, include_str!("facts.lua")]);

#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// The link that these came over.
    pub(crate) link: u64,
    pub(crate) now_ms: u64,
    pub(crate) exists: bool,
    pub(crate) length: u64,
    /// How many entries were ever added.
    pub(crate) added: u64,
    pub(crate) first: Option<EntryId>,
    pub(crate) top: EntryId,
    /// The greatest id that `XDEL` has removed.
    pub(crate) deleted: EntryId,
    pub(crate) groups: Vec<GroupFacts>,
    /// The epoch that the key itself carries.
    pub(crate) epoch: Option<String>,
    /// Whether the settings below were written for that epoch, and not for a key since deleted.
    pub(crate) current: bool,
    pub(crate) policy: Option<Policy>,
    /// The store that holds its volume.
    pub(crate) store: Option<String>,
    pub(crate) claim: Option<Claim>,
    /// The number of the last published commit.
    pub(crate) commit: u64,
    /// F, the last archived id, as published.
    pub(crate) last: Option<EventId>,
    /// How many of the added entries the volume holds, or has counted as lost.
    pub(crate) accounted: u64,
    /// The end of the volume's last gap.
    pub(crate) gapped: EntryId,
    /// The server may never have had archived events up to this id.
    pub(crate) absent: EntryId,
    /// After our last trim: an id that no trimmed entry is after, and how many had been removed in all.
    pub(crate) trimmed: Option<(EntryId, u64)>,
    /// How many entries our own trims have removed.
    pub(crate) ours: u64,
    pub(crate) swept_ms: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct GroupFacts {
    pub(crate) name: Bytes,
    pub(crate) position: EntryId,
    pub(crate) pending: u64,
    pub(crate) consumers: u64,
    /// The server's own figure, which is wrong once entries have been skipped.
    pub(crate) lag: Option<u64>,
    /// At least this many entries were added at or before its position.
    pub(crate) read: Option<u64>,
}

impl Facts {
    pub(crate) fn removed(&self) -> u64 {
        self.added.saturating_sub(self.length)
    }

    /// The id through which no entry is left.
    pub(crate) fn edge(&self) -> EntryId {
        self.first.map_or(self.top, EntryId::before)
    }

    pub(crate) fn last_entry(&self) -> EntryId {
        self.last.map_or(EntryId::MIN, EventId::entry)
    }

    pub(super) fn parse(value: Value, link: u64) -> Result<Self> {
        let [exists, length, added, first, top, deleted, epoch, now, meta, groups] = value.tuple()?;
        let (mut meta, epoch) = (meta.record()?, epoch.maybe(Value::text)?);
        let current = epoch.is_some() && meta.take("epoch").maybe(Value::text)? == epoch;
        let mut facts = Self {
            link,
            now_ms: now.count()?,
            exists: exists.count()? == 1,
            length: length.count()?,
            added: added.count()?,
            first: first.maybe(Value::entry_id)?,
            top: top.entry_id()?,
            deleted: deleted.entry_id()?,
            groups: groups.list(GroupFacts::parse)?,
            epoch,
            current,
            policy: meta.take("policy").maybe(json)?,
            store: meta.take("store").maybe(Value::text)?,
            commit: meta.take("commit").count()?,
            last: meta.take("last_id").maybe(Value::event_id)?,
            gapped: meta.take("gapped").maybe(Value::entry_id)?.unwrap_or_default(),
            ..Self::default()
        };
        if !current {
            return Ok(Self { absent: facts.last_entry(), ..facts });
        }
        facts.accounted = meta.take("accounted").count()?;
        facts.absent = meta.take("absent").maybe(Value::entry_id)?.unwrap_or_default();
        facts.trimmed = meta.take("trimmed").maybe(Value::entry_id)?.zip(Some(meta.take("removed").count()?));
        facts.ours = meta.take("ours").count()?;
        facts.swept_ms = meta.take("swept").maybe(Value::count)?;
        if let Some(claim) = meta.take("claim").maybe(json::<Claim>)? {
            let (removed, added) = (meta.take("claim_removed").count()?, meta.take("claim_added").count()?);
            facts.claim = Some(Claim { removed, added, top: meta.take("claim_top").entry_id()?, ..claim });
        }
        Ok(facts)
    }
}

fn json<T: serde::de::DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_slice(&value.bytes()?)
        .map_err(|cause| error!(Corrupt, "its settings on the server are damaged: {cause}"))
}

impl GroupFacts {
    fn parse(value: Value) -> Result<Self> {
        let mut group = value.record()?;
        Ok(Self {
            name: group.take("name").bytes()?,
            position: group.take("last-delivered-id").entry_id()?,
            pending: group.take("pending").count()?,
            consumers: group.take("consumers").count()?,
            lag: group.take("lag").maybe(Value::count).unwrap_or(None),
            read: group.take("entries-read").maybe(Value::count).unwrap_or(None),
        })
    }
}

impl Live {
    pub(super) fn facts_command(&self) -> Command {
        self.script(&FACTS, [])
    }

    pub(crate) async fn facts(&self) -> Result<Facts> {
        let answer = self.connector.pipeline(self.route, &[self.facts_command()]).await?;
        Facts::parse(answer.replies[0].value()?, answer.link)
    }

    /// An estimate of the server memory that the stream takes.
    pub(crate) async fn memory(&self) -> Result<u64> {
        self.call(Command::read("MEMORY").arg("USAGE").arg(self.keys.stream()).args(["SAMPLES", "100"]))
            .await?
            .count()
    }
}
