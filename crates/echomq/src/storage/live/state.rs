//! What the server knows of a stream, read in one atomic step.
//!
//! Part of it is Valkey's own account of the key. The rest comes from our meta hash, whose stored
//! field names are given below in brackets, since the Lua scripts use those.
//!
//! One more field is for scripts alone. While nothing is archived, `origin` stands in for the last archived
//! id: entries through it may have left the server without being a gap.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::lua;
use super::stream::LiveStream;
use crate::model::error::{Result, error};
use crate::model::format::Needs;
use crate::model::history::{ArchiveTotals, CommitNumber, Epoch, ErasureMark, GapTotals};
use crate::model::id::{EntryId, EventId};
use crate::model::policy::Policy;
use crate::model::policy::stored::StoredPolicy;
use crate::valkey::{Command, ConnectionId, Record, Script, Value};

static READ_STATE: Script =
    Script::read_only(&[lua::IDS, lua::STREAM_STATE, include_str!("lua/read_state.lua")]);
static DELETES_ACKED: Script =
    Script::read_only(&[lua::STREAM_STATE, "return server_deletes_acked(KEYS[1])"]);

/// One stream on the server, at one instant.
#[derive(Clone, Debug, Default)]
pub(crate) struct LiveState {
    /// The connection that this was read over.
    pub(crate) connection: ConnectionId,
    /// When it was read, by this process's clock.
    pub(crate) read_at: Option<Instant>,
    /// The server's clock.
    pub(crate) now_ms: u64,

    pub(crate) exists: bool,
    pub(crate) length: u64,
    /// How many entries were ever added to this key. Trims and deletes do not lower it.
    pub(crate) entries_added: u64,
    /// The id of the oldest entry that is still there.
    pub(crate) first_id: Option<EntryId>,
    /// The last id ever added.
    pub(crate) top: EntryId,
    /// The greatest id that `XDEL` has removed.
    pub(crate) max_deleted_id: EntryId,
    /// Whether a trim may have taken entries from the middle, as one with `ACKED` can. That leaves no mark.
    pub(crate) may_have_holes: bool,
    /// Its consumer groups, without the marker group. They may be left out of a state that is for a reader.
    pub(crate) groups: Vec<GroupState>,
    /// The epoch in its marker group.
    pub(crate) epoch: Option<Epoch>,
    /// The marker group's last delivered id. This is always there if the stream may have holes.
    pub(crate) marker_position: Option<EntryId>,
    /// The size of the larger of its oldest and its newest entry.
    pub(crate) end_entry_bytes: u64,
    /// How long until the key expires, if it does. This is left out whenever the groups may be.
    pub(crate) ttl: Option<Duration>,

    /// The epoch that the meta hash was written for (`epoch`).
    pub(crate) meta_epoch: Option<Epoch>,
    /// What a client must know (`needs_read` and `needs_write`).
    pub(crate) needs: Needs,
    /// Whether the meta hash was written for this very key, and not for one that has since been deleted.
    pub(crate) meta_is_current: bool,
    /// Its policy (`policy`).
    pub(crate) policy: Option<Policy>,
    /// The store that holds its volume (`store`).
    pub(crate) store_url: Option<String>,
    /// An epoch that the volume has yet to record (`claim`).
    pub(crate) claim: Option<OpenClaim>,
    /// The last commit that the server was told of (`commit`).
    pub(crate) published_commit: CommitNumber,
    /// The last archived id as of that commit (`last` and `last_id`). Nothing after it may be trimmed.
    pub(crate) last_archived: Option<EventId>,
    /// How many of the added entries that commit has archived, or has counted as lost (`accounted`).
    pub(crate) accounted_entries: u64,
    /// The end of the volume's last gap (`gapped`).
    pub(crate) last_gap_end: EntryId,
    /// This key may never have held the archived events up to this id (`absent`).
    pub(crate) absent_through: EntryId,
    /// Where our own last trim ended, and how many entries had been removed by then (`trimmed`, `removed`).
    pub(crate) last_trim: Option<CountMark>,
    /// How many entries our own trims have removed (`ours`). Other clients removed the rest.
    pub(crate) trimmed_by_us: u64,
    /// About when it was last swept (`swept`).
    pub(crate) swept_ms: Option<u64>,
    /// What is known of the newest positions in the store (`positions`).
    pub(crate) saved_positions: Option<SavedPositionsNote>,
    /// The volume's size as of the published commit, unless the first release published that (`totals`).
    pub(crate) totals: Option<ArchiveTotals>,
    /// What is known of the gaps that have been accepted (`accepted`).
    pub(crate) accepted_gaps: Option<AcceptedGapsNote>,
    /// The commit as of which the Iceberg table was last brought up to date (`table`).
    pub(crate) table_commit: Option<CommitNumber>,
    /// The volume's erasures as of the published commit (`erasure` and `erased_through`).
    pub(crate) erasure: ErasureMark,
    /// The last generation whose events this server no longer gives to anyone (`erasure_cleared`).
    pub(crate) cleared_generation: u64,
    /// No entry through this id is left in the stream's memory, even as a deleted one (`freed_through`).
    pub(crate) freed_through: EntryId,
    /// Whether a tail reader is at work (`tail_until`). It may hold events that have left the server, and that it
    /// has yet to commit. Those look like a gap, so whoever finds one must wait for its next commit.
    pub(crate) has_tail_reader: bool,

    /// Whether the gateway's clients have deleted any of its events (`hidden`).
    pub(crate) has_hidden: bool,
    /// Whether the saved positions may lack some of those.
    pub(crate) has_unsaved_hidden: bool,
    /// The oldest entry that they have deleted, and that has yet to be taken out of the stream (`unsettled`).
    pub(crate) oldest_deleted: Option<EntryId>,
    /// Its top, and how many entries had been added, when they last deleted the whole key (`cleared`).
    pub(crate) cleared: Option<CountMark>,
    /// They have asked to trim this many of the entries ever added (`wish_count`).
    pub(crate) wished_count: u64,
    /// They have asked to trim the entries through this id (`wish_id`).
    pub(crate) wished_through: EntryId,
}

/// How many gaps were accepted, at a time when the volume had exactly these.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct AcceptedGapsNote {
    pub(crate) gaps: GapTotals,
    pub(crate) accepted: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct SavedPositionsNote {
    pub(crate) number: u64,
    pub(crate) saved_ms: u64,
    pub(crate) digest: String,
}

/// Whether a state must list the groups. The server's work grows with their number.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Groups {
    Read,
    Skip,
}

/// The knowledge that at least `entries` entries were added at or before `id`.
///
/// Trims start from the oldest entry. So while no more than `entries` have been removed, none of
/// those that lie after `id` can have been trimmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CountMark {
    pub(crate) id: EntryId,
    pub(crate) entries: u64,
}

/// One consumer group, as `XINFO GROUPS` describes it.
#[derive(Clone, Debug)]
pub(crate) struct GroupState {
    pub(crate) name: Bytes,
    /// The last id that was delivered to it.
    pub(crate) position: EntryId,
    pub(crate) pending: u64,
    pub(crate) consumers: u64,
    /// The server's own figure, which is wrong once entries have been skipped.
    pub(crate) lag: Option<u64>,
    /// At least this many entries were added at or before its position.
    pub(crate) entries_read: Option<u64>,
}

/// A request to start an epoch, as it is stored in the meta hash.
///
/// The server takes a new epoch first, and the volume records it afterwards. In that order, rivals all
/// see the same epoch, and any of them can finish what another began.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Claim {
    pub(crate) kind: ClaimKind,
    /// The epoch that the volume had when the claim was made.
    pub(crate) replaces: Option<Epoch>,
    /// The last commit that the volume had then.
    #[serde(rename = "base")]
    pub(crate) base_commit: CommitNumber,
    /// The key being attached is the one that the history came from, as far as can be told. The volume's count
    /// of its entries then still holds, and shows whether any were removed in the meantime.
    #[serde(default)]
    pub(crate) keeps_count: bool,
}

/// Why an epoch was claimed.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClaimKind {
    /// The stream got its first policy that archives.
    #[default]
    Adopt,
    /// The server lost the stream, and the volume is bringing it back.
    Restore,
    /// An operator bound this key to the volume, whatever the key holds.
    Attach,
    /// A pattern's key was made again with earlier ids, so it begins a new history.
    Reuse,
}

/// A claim that the volume has yet to record, with the key's counts from the moment that it was made.
#[derive(Clone, Debug, Default)]
pub(crate) struct OpenClaim {
    pub(crate) request: Claim,
    pub(crate) entries_added: u64,
    pub(crate) entries_removed: u64,
    pub(crate) top: EntryId,
}

impl LiveState {
    /// Returns how many entries have been trimmed or deleted, by anyone.
    pub(crate) fn entries_removed(&self) -> u64 {
        self.entries_added.saturating_sub(self.length)
    }

    /// Returns the greatest id that has no entry at or before it any more.
    pub(crate) fn removed_through(&self) -> EntryId {
        self.first_id.map_or(self.top, EntryId::before)
    }

    /// Returns the last archived id as published, or `0-0` if there is none.
    pub(crate) fn last_archived_id(&self) -> EntryId {
        self.last_archived.map_or(EntryId::MIN, EventId::entry)
    }

    /// Returns how many entries have been trimmed or deleted by other clients.
    pub(crate) fn removed_by_others(&self) -> u64 {
        self.entries_removed().saturating_sub(self.trimmed_by_us)
    }

    /// Returns whether the gateway's clients have asked to trim entries that are not archived yet.
    pub(crate) fn wishes_reach_unarchived(&self) -> bool {
        let has_unarchived = self.entries_added > self.accounted_entries;
        self.wished_count > self.accounted_entries
            || (has_unarchived && self.wished_through > self.last_archived_id())
    }

    /// Returns whether the meta hash has a policy that came from a pattern.
    pub(crate) fn is_under_pattern(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.pattern().is_some())
    }

    pub(crate) fn group(&self, name: &str) -> Option<&GroupState> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// Returns why an epoch was claimed, if the volume has yet to record one.
    pub(crate) fn claim_kind(&self) -> Option<ClaimKind> {
        self.claim.as_ref().map(|claim| claim.request.kind)
    }

    /// Parses the reply to [`LiveStream::read_state_command`].
    pub(super) fn parse(reply: Value, connection: ConnectionId) -> Result<Self> {
        let [
            exists,
            length,
            entries_added,
            first_id,
            top,
            max_deleted_id,
            epoch,
            now_ms,
            meta,
            groups,
            may_have_holes,
            marker_position,
            end_entry_bytes,
            ttl_ms,
        ] = reply.tuple()?;
        let mut state = Self {
            connection,
            read_at: Some(Instant::now()),
            may_have_holes: may_have_holes.count()? == 1,
            marker_position: marker_position.maybe(Value::entry_id)?,
            end_entry_bytes: end_entry_bytes.count()?,
            ttl: ttl_ms.maybe(Value::count)?.map(Duration::from_millis),
            now_ms: now_ms.count()?,
            exists: exists.count()? == 1,
            length: length.count()?,
            entries_added: entries_added.count()?,
            first_id: first_id.maybe(Value::entry_id)?,
            top: top.entry_id()?,
            max_deleted_id: max_deleted_id.entry_id()?,
            groups: groups.list(GroupState::parse)?,
            epoch: epoch.maybe(Value::text)?.map(Epoch::from_stored),
            ..Self::default()
        };
        state.read_meta(meta.record()?)?;
        Ok(state)
    }

    fn read_meta(&mut self, mut meta: Record) -> Result<()> {
        self.meta_epoch = meta.take("epoch").maybe(Value::text)?.map(Epoch::from_stored);
        self.meta_is_current = self.epoch.is_some() && self.meta_epoch == self.epoch;

        // These describe the volume, so they stay true when the key is deleted.
        self.policy = meta.take("policy").maybe(parse_json::<StoredPolicy>)?.map(Policy::from);
        self.needs = Needs {
            read: parse_words(meta.take("needs_read"))?,
            write: parse_words(meta.take("needs_write"))?,
        };
        self.store_url = meta.take("store").maybe(Value::text)?;
        self.published_commit = CommitNumber::new(meta.take("commit").count()?);
        self.last_archived = meta.take("last_id").maybe(Value::event_id)?;
        self.last_gap_end = meta.take("gapped").maybe(Value::entry_id)?.unwrap_or_default();
        let totals: Option<ArchiveTotals> = meta.take("totals").maybe(parse_json)?;
        self.totals = totals.filter(|totals| totals.commit == self.published_commit);
        self.accepted_gaps = meta.take("accepted").maybe(parse_json)?;
        self.table_commit = meta.take("table").maybe(Value::count)?.map(CommitNumber::new);
        self.erasure = ErasureMark {
            generation: meta.take("erasure").count()?,
            through: meta.take("erased_through").maybe(Value::entry_id)?.unwrap_or_default(),
        };
        let hidden = meta.take("hidden").maybe(Value::text)?;
        self.has_hidden = hidden.is_some();
        self.has_unsaved_hidden = hidden.is_some_and(|state| state == "changed");

        if !self.meta_is_current {
            // The other fields count the entries of a key that is gone. This key never held any archived event.
            self.absent_through = self.last_archived_id();
            return Ok(());
        }

        self.accounted_entries = meta.take("accounted").count()?;
        self.absent_through = meta.take("absent").maybe(Value::entry_id)?.unwrap_or_default();
        self.cleared_generation = meta.take("erasure_cleared").count()?;
        self.freed_through = meta.take("freed_through").maybe(Value::entry_id)?.unwrap_or_default();
        self.trimmed_by_us = meta.take("ours").count()?;
        self.has_tail_reader = meta.take("tail_until").count()? > self.now_ms;
        self.oldest_deleted = meta.take("unsettled").maybe(Value::entry_id)?;
        self.wished_count = meta.take("wish_count").count()?;
        self.wished_through = meta.take("wish_id").maybe(Value::entry_id)?.unwrap_or_default();
        if let [id, entries] = &parse_words::<Vec<_>>(meta.take("cleared"))?[..] {
            self.cleared =
                Some(CountMark { id: id.parse()?, entries: Value::Bytes(entries.clone().into()).count()? });
        }
        self.swept_ms = meta.take("swept").maybe(Value::count)?;
        if let [number, saved_ms, digest] = &parse_words::<Vec<_>>(meta.take("positions"))?[..] {
            let count = |word: &String| Value::Bytes(word.clone().into()).count();
            self.saved_positions = Some(SavedPositionsNote {
                number: count(number)?,
                saved_ms: count(saved_ms)?,
                digest: digest.clone(),
            });
        }
        if let Some(id) = meta.take("trimmed").maybe(Value::entry_id)? {
            self.last_trim = Some(CountMark { id, entries: meta.take("removed").count()? });
        }
        if let Some(request) = meta.take("claim").maybe(parse_json)? {
            self.claim = Some(OpenClaim {
                request,
                entries_added: meta.take("claim_added").count()?,
                entries_removed: meta.take("claim_removed").count()?,
                top: meta.take("claim_top").entry_id()?,
            });
        }
        Ok(())
    }
}

pub(super) fn parse_json<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_slice(&value.bytes()?)
        .map_err(|cause| error!(Corrupt, "its settings on the server are damaged: {cause}").caused_by(cause))
}

fn parse_words<Words: FromIterator<String>>(value: Value) -> Result<Words> {
    let text = value.maybe(Value::text)?.unwrap_or_default();
    Ok(text.split_whitespace().map(str::to_owned).collect())
}

impl GroupState {
    fn parse(reply: Value) -> Result<Self> {
        let mut group = reply.record()?;
        // After an XGROUP SETID the server can report a negative count. It then does not know the true one.
        let count_if_known = |value: Value| value.maybe(Value::count).unwrap_or(None);
        Ok(Self {
            name: group.take("name").bytes()?,
            position: group.take("last-delivered-id").entry_id()?,
            pending: group.take("pending").count()?,
            consumers: group.take("consumers").count()?,
            lag: count_if_known(group.take("lag")),
            entries_read: count_if_known(group.take("entries-read")),
        })
    }
}

impl LiveStream {
    /// Returns the command alone, for a caller that must send it right behind another one.
    pub(super) fn read_state_command(&self, groups: Groups) -> Command {
        self.script(&READ_STATE, []).arg(groups == Groups::Skip)
    }

    pub(crate) async fn read_state(&self) -> Result<LiveState> {
        self.read_state_with(Groups::Read).await
    }

    pub(crate) async fn read_state_without_groups(&self) -> Result<LiveState> {
        self.read_state_with(Groups::Skip).await
    }

    async fn read_state_with(&self, groups: Groups) -> Result<LiveState> {
        let answer = self.connector.pipeline(self.route, &[self.read_state_command(groups)]).await?;
        LiveState::parse(answer.replies[0].value()?, answer.connection)
    }

    /// Returns whether the server can delete just the entries that every group has acknowledged.
    pub(crate) async fn server_deletes_acked(&self) -> Result<bool> {
        self.call_yes_or_no(self.script(&DELETES_ACKED, [])).await
    }

    pub(crate) async fn has_meta(&self) -> Result<bool> {
        self.call_yes_or_no(Command::read("EXISTS").arg(self.keys.state_key("meta"))).await
    }

    /// Estimates how many bytes of the server's memory the stream takes.
    pub(crate) async fn memory_usage(&self) -> Result<u64> {
        let usage = Command::read("MEMORY").arg("USAGE").arg(self.keys.stream()).args(["SAMPLES", "100"]);
        self.measure_or_estimate(usage).await
    }
}
