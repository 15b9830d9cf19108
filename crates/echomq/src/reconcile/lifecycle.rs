//! What an operator does to a stream as a whole: set its policy, attach it, remove it.
//!
//! Where there is a volume it is changed first, and the server is then told, so a crash between the
//! two leaves nothing that reconciling cannot finish or that a repeat cannot.

use std::sync::Arc;

use super::{RACES, Standing, Tiers, View, too_busy};
use crate::archive::{Change, Manifest};
use crate::error::{Result, error};
use crate::id::token;
use crate::live::{ClaimKind, Facts};
use crate::policy::Policy;
use crate::retry::Retry;

/// What [`Stream::attach`](crate::Stream::attach) should make of the history in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Attach {
    /// The stream on this server goes on from it. Live entries at or below its last id that it
    /// lacks are set aside in the store, and reported as a gap.
    Continue,
    /// It is ended, though its segments stay, and the stream on this server starts a new one.
    New,
}

impl Tiers {
    pub(crate) async fn set_policy(&self, policy: Option<&Policy>) -> Result<()> {
        policy.map_or(Ok(()), Policy::check)?;
        let mut retry = Retry::default();
        for _ in 0..RACES {
            let view = self.reconcile().await?;
            let (facts, live) = (&view.facts, self.live.pinned(view.facts.link));
            let done = match (view.standing, policy) {
                (Standing::Unbound, None) => live.forget_policy().await?,
                (Standing::Unbound, Some(policy)) if policy.get_discard() => {
                    let epoch = facts.epoch.clone().filter(|_| facts.current).unwrap_or_else(token);
                    live.claim(facts, &epoch, Some(policy), None).await?
                }
                (Standing::Unbound, Some(_)) => self.claim(&view, ClaimKind::Adopt, policy).await?,
                _ => {
                    let volume = self.volume_for(facts)?;
                    view.manifest.policy.as_ref() == policy
                        || volume
                            .commit(&view.manifest, vec![Change::Policy(policy.cloned())])
                            .await?
                            .is_some()
                }
            };
            if done {
                return self.reconcile().await.map(drop);
            }
            retry.pause().await;
        }
        Err(too_busy())
    }

    pub(crate) async fn attach(&self, choice: Attach) -> Result<()> {
        let volume = self.volume_for(&Facts::default())?;
        for _ in 0..RACES {
            let mut manifest = volume.refresh().await?;
            let facts = self.live.facts().await?;
            let policy = manifest.policy.clone().filter(|_| choice == Attach::Continue);
            let policy = policy.or(facts.policy.clone()).or(manifest.policy.clone());
            let same_epoch = manifest.epoch.is_some() && facts.epoch == manifest.epoch;
            let moved_from = facts.store.as_deref().filter(|store| *store != volume.store.url);
            if choice == Attach::New && manifest.epoch.is_some() {
                let Some(ended) = volume.commit(&manifest, vec![Change::End]).await? else { continue };
                manifest = ended;
            } else if choice == Attach::Continue && !(same_epoch && moved_from.is_none()) {
                if manifest.epoch.is_none() {
                    return Err(error!(NotFound, "{} holds no history of it to continue", volume.store.url));
                }
                volume.verify_all(&manifest).await?;
            }
            let attached = if choice == Attach::Continue && same_epoch {
                self.take_over(&facts, &manifest, moved_from).await?
            } else {
                self.claim(
                    &View { facts, manifest, standing: Standing::Claimed },
                    ClaimKind::Attach,
                    policy.as_ref(),
                )
                .await?
            };
            if attached {
                return self.reconcile().await.map(drop);
            }
        }
        Err(too_busy())
    }

    /// Points the server at a copy of its own volume.
    async fn take_over(
        &self,
        facts: &Facts,
        manifest: &Arc<Manifest>,
        moved_from: Option<&str>,
    ) -> Result<bool> {
        if facts.commit > manifest.number {
            return Err(error!(
                Conflict,
                "this copy ends at commit {}, and the server knows of commit {}; stop the archivers, copy again, then attach",
                manifest.number,
                facts.commit
            ));
        }
        if moved_from.is_none() {
            return Ok(true);
        }
        self.volume_for(&Facts::default())?.store.prove().await?;
        let view = View {
            facts: Facts { store: None, ..facts.clone() },
            manifest: Arc::clone(manifest),
            standing: Standing::Unpublished,
        };
        let Some(manifest) = self.compare(&view).await? else { return Ok(false) };
        self.publish(&self.live.pinned(facts.link), facts, &manifest, moved_from).await
    }

    /// False if there was nothing to remove.
    pub(crate) async fn remove(&self, purge: bool) -> Result<bool> {
        for _ in 0..RACES {
            let facts = self.live.facts().await?;
            let mut found = facts.exists || facts.policy.is_some() || facts.store.is_some();
            let mut doomed = Vec::new();
            if self.volume.is_some() || facts.store.is_some() || purge {
                let volume = self.volume_for(&facts)?;
                // Listed first, so that nothing of a later history is among them.
                doomed = if purge { volume.data_objects().await? } else { doomed };
                let manifest = volume.refresh().await?;
                // A volume that is not this server's is not this server's to end.
                let ours = facts.epoch == manifest.epoch || manifest.address == self.address;
                if manifest.epoch.is_some() && !ours {
                    doomed.clear();
                } else if manifest.epoch.is_some() {
                    found = true;
                    if volume.commit(&manifest, vec![Change::End]).await?.is_none() {
                        continue;
                    }
                }
            }
            if self.live.remove(&facts, facts.store.as_deref()).await? {
                for (volume, object) in
                    self.volume.iter().flat_map(|volume| doomed.iter().map(move |object| (volume, object)))
                {
                    volume.store.delete(object).await?;
                }
                return Ok(found || !doomed.is_empty());
            }
        }
        Err(too_busy())
    }
}
