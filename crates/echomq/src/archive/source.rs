//! One open segment's row groups, as events.

use std::sync::Arc;

use bytes::Bytes;

use super::segment::{Block, Footer, Wanted};
use super::{Scan, Segment, Volume};
use crate::blocking;
use crate::error::Result;
use crate::event::Event;

/// An open segment.
pub(super) struct Source {
    pub(super) volume: Arc<Volume>,
    pub(super) segment: Segment,
    pub(super) footer: Arc<Footer>,
}

pub(super) enum Held {
    Bytes(Bytes),
    Events(Arc<[Event]>),
}

impl Source {
    fn block(&self, at: usize) -> &Block {
        &self.footer.blocks[at]
    }

    fn memo_key(&self, at: usize) -> String {
        format!("{}#{at}", self.segment.file)
    }

    /// Drops the row groups whose bloom filters show that they lack a key.
    pub(super) async fn rule_out(&self, blocks: &mut Vec<usize>, field: &str, key: &[u8]) -> Result<()> {
        let Some((_, part)) = self.segment.blooms.as_ref().filter(|(name, _)| name == field) else {
            return Ok(());
        };
        let memo = &self.volume.store.blooms;
        let blooms = match memo.get(&self.segment.file) {
            Some(blooms) => blooms,
            None => {
                let bytes = self.volume.parts(&self.segment, vec![*part]).await?.swap_remove(0);
                let blooms = self
                    .footer
                    .blooms(*part, bytes)
                    .map_err(|error| self.volume.damaged(&self.segment, error))?;
                memo.put(&self.segment.file, blooms, part.length as usize)
            }
        };
        blocks.retain(|&at| {
            self.block(at).loose_keys || blooms[at].as_ref().is_none_or(|bloom| bloom.check(key))
        });
        Ok(())
    }

    pub(super) async fn fetch(
        self: Arc<Self>,
        run: Vec<usize>,
        paging: bool,
    ) -> Result<Vec<(Arc<Self>, usize, Held)>> {
        let decoded = |&at: &usize| {
            self.volume.store.blocks.get(&self.memo_key(at)).filter(|_| paging).map(Held::Events)
        };
        let held = match run.iter().map(decoded).collect::<Option<Vec<_>>>() {
            Some(held) => held,
            None => {
                let parts = run.iter().map(|&at| self.block(at).part).collect();
                self.volume.parts(&self.segment, parts).await?.into_iter().map(Held::Bytes).collect()
            }
        };
        Ok(run.into_iter().zip(held).map(|(at, held)| (Arc::clone(&self), at, held)).collect())
    }

    pub(super) async fn events(self: Arc<Self>, at: usize, held: Held, scan: Scan) -> Result<Vec<Event>> {
        let mut events = match held {
            Held::Events(all) => {
                self.decode_ahead(if scan.reverse { at.wrapping_sub(1) } else { at + 1 });
                excerpt(&all, &scan)
            }
            Held::Bytes(bytes) if scan.pages() => excerpt(&self.decode_to_keep(at, bytes).await?, &scan),
            Held::Bytes(bytes) => {
                let wanted = Wanted {
                    after: scan.after,
                    through: scan.through,
                    filter: scan.filter.clone(),
                    fields: scan.fields,
                };
                self.decode(at, bytes, wanted).await?
            }
        };
        scan.filter.sift(&mut events);
        if scan.reverse {
            events.reverse();
        }
        Ok(events)
    }

    /// A second read of one row group is someone paging, who will want its neighbour next.
    fn decode_ahead(self: &Arc<Self>, at: usize) {
        let (memo, begun) = (&self.volume.store.blocks, format!("{}, begun", self.memo_key(at)));
        if at >= self.footer.blocks.len()
            || memo.get(&begun).is_some()
            || memo.get(&self.memo_key(at)).is_some()
        {
            return;
        }
        memo.put(&begun, Vec::new(), begun.len());
        let source = Arc::clone(self);
        tokio::spawn(async move {
            let parts = source.volume.parts(&source.segment, vec![source.block(at).part]);
            if let Err(error) = async { source.decode_to_keep(at, parts.await?.swap_remove(0)).await }.await {
                tracing::debug!(%error, "reading ahead failed; a read that needs those rows will say why");
            }
        });
    }

    async fn decode_to_keep(&self, at: usize, bytes: Bytes) -> Result<Arc<[Event]>> {
        let all = self.decode(at, bytes, Wanted::EVERYTHING).await?;
        let memory = all.first().map_or(0, Event::page_memory) + size_of_val(&all[..]);
        Ok(self.volume.store.blocks.put(&self.memo_key(at), all, memory))
    }

    async fn decode(&self, at: usize, bytes: Bytes, wanted: Wanted) -> Result<Vec<Event>> {
        let footer = Arc::clone(&self.footer);
        blocking(move || footer.decode(at, bytes, &wanted))
            .await?
            .map_err(|error| self.volume.damaged(&self.segment, error))
    }
}

/// As much of a decoded row group as a scan can use.
fn excerpt(all: &[Event], scan: &Scan) -> Vec<Event> {
    let rest = &all[all.partition_point(|event| event.entry() <= scan.after)..];
    let within = &rest[..rest.partition_point(|event| event.entry() <= scan.through)];
    let count = within.len().min(scan.limit.map_or(usize::MAX, |limit| limit as usize));
    if scan.reverse { within[within.len() - count..].to_vec() } else { within[..count].to_vec() }
}
