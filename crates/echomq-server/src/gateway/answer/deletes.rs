//! Answers `XDEL`, `XDELEX`, `XACKDEL`, `DEL` and `UNLINK`.

use echomq::EntryId;
use echomq::internal::resp::{NotResp, encode};
use echomq::internal::stock::{Deletion, Later, References, StockStream};

use super::answerer::{Answered, Answerer, Failure, no_room, send};
use super::reply;
use crate::gateway::request::Opening;
use crate::gateway::step::Step;

pub(super) async fn delete(stream: &StockStream, ids: &[EntryId], later: Later) -> Answered<Vec<u8>> {
    let deletions = stream.delete(ids, References::Keep, later).await?;
    Ok(reply::integer(deletions.iter().filter(|deletion| **deletion == Deletion::Deleted).count() as u64))
}

/// With a group, the events are acknowledged first.
pub(super) async fn delete_each(
    stream: &StockStream,
    group: Option<&[u8]>,
    ids: &[EntryId],
    references: References,
    later: Later,
) -> Answered<Vec<u8>> {
    let deletions = match group {
        Some(group) => stream.ack_and_delete(group, ids, references).await?,
        None => stream.delete(ids, references, later).await?,
    };
    Ok(reply::array(deletions.iter().map(|deletion| match deletion {
        Deletion::NotFound => b":-1\r\n".to_vec(),
        Deletion::Deleted => reply::integer(1),
        Deletion::Spared => reply::integer(2),
    })))
}

impl Answerer<'_> {
    /// In a transaction, the other keys have been deleted already, and `result` says how many of them there were.
    pub(super) async fn delete_keys(&mut self, step: &Step, result: &[u8], later: &[Later]) -> Answered {
        self.rehearse(&step.opening).await?;
        let mut count = reply::as_count(result).unwrap_or(0);
        if let Some(command) = step.delete_of_other_keys().filter(|_| later.is_empty()) {
            let result = self
                .ask(&Opening { command, expected_error: None, group: None })
                .await?
                .ok_or_else(no_room)?;
            count = reply::as_count(&result).ok_or(NotResp)?;
        }

        let streams = self.streams().await?;
        for (place, key) in step.keys.iter().enumerate() {
            if let Some(stream) = &key.stream {
                let was_there = stream.delete_key(later.get(place).copied().unwrap_or_default()).await;
                streams.forget(&key.name);
                count += u64::from(was_there?);
            }
        }
        send(self.relay, reply::integer(count)).await
    }

    /// A `DEL` has no harmless form. But the server checks a command as it queues it, so it is queued and discarded.
    async fn rehearse(&mut self, opening: &Opening) -> Answered {
        if self.relay.state.is_watching {
            let problem = "the gateway cannot delete a stream with history between WATCH and MULTI; put it in the transaction";
            return Err(Failure::Refused(encode::error("ERR", problem)));
        }
        self.ask_permission(&Opening::new(["MULTI"])).await?;
        let queued = self.ask_permission(opening).await;
        match self.ask_permission(&Opening::new(["DISCARD"])).await {
            // A refusal spoils the transaction, so now EXEC ends it and runs nothing.
            Err(Failure::Refused(_)) => {
                self.server.send(&encode::command(["EXEC"])).await?;
                self.relay.wait_for_reply().await?;
                self.relay.drop_value().await?;
            }
            discarded => discarded?,
        }
        queued
    }
}
