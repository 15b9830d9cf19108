//! Brings a server and a volume into agreement, or stops and touches nothing.

mod catalog;
mod compare;
mod lifecycle;
mod standing;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use catalog::Catalog;
pub use lifecycle::Attach;
pub(crate) use standing::Standing;

use crate::archive::{Adopting, Change, Manifest, Volume};
use crate::error::{Error, Result, error};
use crate::id::{EntryId, token};
use crate::keys::{self, StreamName};
use crate::live::{Claim, ClaimKind, Facts, Live, Publication, Repair};
use crate::lock;
use crate::retry::Retry;

/// How often a step may lose to a rival before giving up. Each loss means that the rival got on.
pub(crate) const RACES: usize = 40;
/// How long "there is no volume" is believed of a stream that looks undisturbed.
const UNBOUND_TRUST: Duration = Duration::from_secs(60);

/// The same of an absent key, which is also what a wipe leaves.
const ABSENT_TRUST: Duration = Duration::from_millis(250);

/// Both tiers of one stream.
pub(crate) struct Tiers {
    pub(crate) live: Live,
    pub(crate) volume: Option<Arc<Volume>>,
    address: String,
    /// When the store was last asked: over which link, and with how many entries added.
    checked: Mutex<Option<(u64, u64, Instant)>>,
}

/// Both tiers as seen together.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) facts: Facts,
    /// Empty if there is no history, or none that this client can reach.
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) standing: Standing,
}

impl View {
    pub(crate) fn has_history(&self) -> bool {
        self.manifest.epoch.is_some()
    }

    /// The greatest id that either tier has seen.
    pub(crate) fn top(&self) -> EntryId {
        self.facts.top.max(self.manifest.last_entry())
    }

    /// How many of the entries added to this very key may have left it without a new gap.
    pub(crate) fn excused(&self) -> u64 {
        match (&self.facts.claim, self.standing) {
            (Some(claim), Standing::Claimed) if claim.kind != ClaimKind::Restore => claim.removed,
            (_, Standing::Claimed | Standing::Wiped) => 0,
            (_, Standing::Elsewhere) => self.facts.accounted,
            _ => self.manifest.excused(),
        }
    }

    pub(crate) fn policy(&self) -> Option<&crate::Policy> {
        if self.has_history() && self.standing != Standing::Ahead {
            &self.manifest.policy
        } else {
            &self.facts.policy
        }
        .as_ref()
    }
}

pub(crate) fn too_busy() -> Error {
    error!(Unavailable, "other processes kept changing it; try again")
}

impl Tiers {
    pub(crate) fn name(&self) -> &StreamName {
        &self.live.keys.name
    }

    /// The volume that a view's stream belongs to, or an error that names the store needed.
    pub(crate) fn volume_for(&self, facts: &Facts) -> Result<&Arc<Volume>> {
        match (&self.volume, &facts.store) {
            (Some(volume), Some(store)) if *store != volume.store.url => Err(error!(
                HistoryMissing,
                "its history is archived in {store}, not in {}; use --archive {store}, or `emq archive attach` if it has moved",
                volume.store.url
            )),
            (Some(volume), _) => Ok(volume),
            (None, Some(store)) => Err(error!(
                HistoryMissing,
                "its history is archived in {store}, and this client has no archive; use --archive {store}"
            )),
            (None, None) => Err(error!(
                Invalid,
                "this needs an archive; give one with --archive or `BusBuilder::archive`"
            )),
        }
    }

    /// Looks at both tiers, and writes nothing. It fails if they are in conflict.
    ///
    /// A reader that needs only what is after `after` may be given an older manifest, so that the
    /// live tail can be read at no cost to the store, and while the store is down.
    pub(crate) async fn view(&self, after: Option<EntryId>) -> Result<View> {
        let view = self.survey(after).await?;
        match (view.standing, &self.volume) {
            (Standing::Conflict(why), Some(volume)) => Err(error!(
                Conflict,
                "{why} ({}); nothing was changed. `emq archive attach` can continue that history here, or start a new one",
                volume.url_of("")
            )),
            _ => Ok(view),
        }
    }

    async fn survey(&self, after: Option<EntryId>) -> Result<View> {
        if self.live.connector.is_offline() {
            let manifest = self.volume_for(&Facts::default())?.refresh().await?;
            return Ok(View { facts: Facts::default(), manifest, standing: Standing::Agreed });
        }
        let mut facts = self.live.facts().await?;
        let mut previous = None;
        for round in 0..RACES {
            let Ok(volume) = self.volume_for(&facts) else {
                let standing = if facts.store.is_some() { Standing::Elsewhere } else { Standing::Unbound };
                return Ok(View { facts, manifest: Arc::default(), standing });
            };
            if round == 0
                && let Some(view) = self.known_view(volume, &facts, after, false)
            {
                return Ok(view);
            }
            // The store is read between two looks at the server: a disagreement is real only if
            // the volume stood still across it.
            let (link, manifest) = match volume.refresh().await {
                Err(error) if error.is_transient() => {
                    return self.known_view(volume, &facts, after, true).ok_or(error);
                }
                manifest => (facts.link, manifest?),
            };
            facts = self.live.facts().await?;
            if facts.link != link || self.volume_for(&facts).is_err() {
                continue;
            }
            let standing = standing::judge(&facts, &manifest, &self.address);
            let confirmed =
                previous.replace((manifest.number, standing)) == Some((manifest.number, standing));
            match standing {
                Standing::Ahead if confirmed && round >= 3 => {
                    return Err(error!(
                        HistoryMissing,
                        "the server knows of commit {} (events through {}), but the log in {} ends at {}; restore the \
                         store, or give that history up with `emq archive attach`",
                        facts.commit,
                        facts.last_entry(),
                        volume.url_of("log"),
                        manifest.number
                    ));
                }
                Standing::Ahead => {}
                Standing::Conflict(_) if !confirmed => volume.forget(),
                _ => {
                    *lock(&self.checked) = Some((link, facts.added, Instant::now()));
                    return Ok(View { facts, manifest, standing });
                }
            }
        }
        Err(too_busy())
    }

    /// A server can lose what it was told only across a reconnect, or visibly.
    fn known_view(
        &self,
        volume: &Volume,
        facts: &Facts,
        after: Option<EntryId>,
        store_is_down: bool,
    ) -> Option<View> {
        let (link, added, when) = (*lock(&self.checked))?;
        let manifest = volume.known().filter(|_| link == facts.link && added <= facts.added)?;
        let standing = standing::judge(facts, &manifest, &self.address);
        let enough = match standing {
            Standing::Agreed => true,
            Standing::Unbound => {
                store_is_down || when.elapsed() < if facts.exists { UNBOUND_TRUST } else { ABSENT_TRUST }
            }
            Standing::Unpublished => after.is_some(),
            Standing::Ahead => {
                facts.epoch == manifest.epoch && after >= Some(facts.last_entry().max(facts.gapped))
            }
            _ => false,
        };
        enough.then(|| View { facts: facts.clone(), manifest, standing })
    }

    /// How many live entries are not in the archive. It is counted only where it cannot be worked out.
    pub(crate) async fn unarchived(&self, view: &View) -> Result<u64> {
        let (facts, last) =
            (&view.facts, view.manifest.last.or(view.facts.last).map_or(EntryId::MIN, |id| id.entry()));
        if facts.edge() >= last {
            Ok(facts.length)
        } else if matches!(view.standing, Standing::Agreed | Standing::Elsewhere)
            && facts.deleted <= view.manifest.settled
        {
            Ok(facts.added.saturating_sub(view.excused()))
        } else {
            self.live.count(last, facts.top, u64::MAX).await
        }
    }

    /// Mends whatever a crash, a failover or a wipe left, and returns the tiers in agreement.
    pub(crate) async fn reconcile(&self) -> Result<View> {
        let (mut retry, mut waited) = (Retry::default(), false);
        for _ in 0..RACES {
            let view = self.view(None).await?;
            let (facts, live) = (&view.facts, self.live.pinned(view.facts.link));
            match view.standing {
                // The key of a discarding stream was deleted; its policy is declared for the name.
                Standing::Unbound if facts.policy.is_some() && !facts.current && facts.exists => {
                    live.claim(facts, &token(), facts.policy.as_ref(), None).await?;
                }
                Standing::Wiped => {
                    tracing::warn!(stream = %self.name(), "the server has lost the stream; restoring it from its volume");
                    self.claim(&view, ClaimKind::Restore, view.manifest.policy.as_ref()).await?;
                }
                Standing::Claimed => self.record_claim(&view).await?,
                // Most often a rival is about to publish, which spares us the comparison.
                Standing::Unpublished if !waited && facts.last != view.manifest.last => {
                    waited = true;
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                Standing::Unpublished => {
                    if let Some(manifest) = self.compare(&view).await?
                        && self.publish(&live, facts, &manifest, None).await?
                    {
                        let facts = live.facts().await?;
                        return Ok(View { facts, manifest, standing: Standing::Agreed });
                    }
                    retry.pause().await;
                }
                _ => return Ok(view),
            }
        }
        Err(too_busy())
    }

    async fn claim(&self, view: &View, kind: ClaimKind, policy: Option<&crate::Policy>) -> Result<bool> {
        let store = &self.volume.as_ref().map_or_else(|| self.volume_for(&view.facts), Ok)?.store;
        store.prove().await?;
        let kept = view.facts.epoch.clone().filter(|_| kind == ClaimKind::Adopt && view.facts.current);
        let claim = Claim {
            kind,
            replaces: view.manifest.epoch.clone(),
            base: view.manifest.number,
            ..Claim::default()
        };
        let volume = Some((&*store.url, claim, view.manifest.last));
        self.live
            .pinned(view.facts.link)
            .claim(&view.facts, &kept.unwrap_or_else(token), policy, volume)
            .await
    }

    async fn record_claim(&self, View { facts, manifest, .. }: &View) -> Result<()> {
        let (Some(claim), Some(epoch)) = (&facts.claim, facts.epoch.clone()) else { return Ok(()) };
        let address = self.address.clone();
        let start = if manifest.epoch.is_some() {
            Change::Epoch {
                epoch,
                address,
                accounted: if claim.kind == ClaimKind::Restore { 0 } else { claim.removed },
            }
        } else {
            let adopting = (claim.removed > 0).then_some(Adopting { added: claim.added, top: claim.top });
            Change::Begin { key: keys::escape(self.name().key()), epoch, address, adopting }
        };
        let policy = (claim.kind != ClaimKind::Restore).then(|| Change::Policy(facts.policy.clone()));
        self.volume_for(facts)?.commit(manifest, [start].into_iter().chain(policy).collect()).await.map(drop)
    }

    /// Lets the server trim what `manifest` holds. The caller has read those very events over
    /// `live`'s link, or has compared them with what is there.
    pub(crate) async fn publish(
        &self,
        live: &Live,
        seen: &Facts,
        manifest: &Manifest,
        moved_from: Option<&str>,
    ) -> Result<bool> {
        let (Some(epoch), Some(volume)) = (&manifest.epoch, &self.volume) else { return Ok(false) };
        let publication = Publication {
            epoch,
            commit: manifest.number,
            store: &volume.store.url,
            moved_from,
            policy: manifest.policy.as_ref(),
            last: manifest.last,
            origin: manifest.origin(),
            accounted: manifest.excused(),
            gapped: manifest.gapped(),
            absent: manifest.absent,
            repair: manifest.repair.map(|(commit, after, through)| Repair { commit, after, through }),
        };
        live.publish(seen, &publication).await
    }
}
