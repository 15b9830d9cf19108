//! Hands each step to the code that answers it.

use std::io;

use echomq::internal::resp::{NotResp, encode};
use echomq::internal::stock::{Later, StockStream};

use super::answerer::{Answered, Answerer, Failure, conclude, no_room, require_acceptance, send};
use super::{deletes, info, pending, range_read, reply};
use crate::gateway::relay::{Relay, no_memory};
use crate::gateway::request::Request;
use crate::gateway::step::Step;

impl Answerer<'_> {
    pub(in crate::gateway) async fn answer(&mut self, step: &Step) -> io::Result<()> {
        let answered = self.open_and_finish(step, &[]).await;
        conclude(self.relay, answered, 0).await
    }

    /// `later` has, for each key, what the step's transaction has appended behind it. It is empty outside one.
    pub(super) async fn open_and_finish(&mut self, step: &Step, later: &[Later]) -> Answered {
        let mut result = Vec::new();
        match step.request {
            Request::DeleteKeys => {}
            // The reply may be a large entry, and is of no use.
            Request::Range { .. } | Request::Read { .. } | Request::Refuse(_) => {
                self.ask_permission(&step.opening).await?
            }
            // This may have delivered entries, so an error would be untrue.
            Request::ReadGroup(_) => result = self.ask(&step.opening).await?.ok_or_else(no_memory)?,
            _ => result = self.ask(&step.opening).await?.ok_or_else(no_room)?,
        }
        self.finish(step, &result, later).await
    }

    /// `result` is the server's reply to the step's opening, which it has accepted.
    pub(super) async fn finish(&mut self, step: &Step, result: &[u8], later: &[Later]) -> Answered {
        match &step.request {
            Request::Refuse(error) => Err(Failure::Refused(error.clone())),
            Request::Read { ids, count, block } => self.answer_xread(step, ids, *count, *block, later).await,
            Request::ReadGroup(read) => self.answer_xreadgroup(step, read, result, !later.is_empty()).await,
            Request::DeleteKeys => self.delete_keys(step, result, later).await,
            _ => {
                let stream = step.stream().ok_or(NotResp)?;
                let changes_standing =
                    matches!(step.request, Request::Delete(_) | Request::DeleteEach { .. });
                let finished = finish_on_stream(
                    self.relay,
                    step,
                    stream,
                    result,
                    later.first().copied().unwrap_or_default(),
                )
                .await;
                if changes_standing && !stream.has_hidden() {
                    self.streams().await?.forget(stream.name().key());
                }
                finished
            }
        }
    }
}

/// Answers a step whose command went to the server as it was, while later commands go on flowing.
pub(in crate::gateway) async fn answer_in_passing(relay: &mut Relay, step: &Step) -> io::Result<()> {
    let answer = async {
        require_acceptance(relay, &step.opening).await?;
        let stream = step.stream().ok_or(NotResp)?;
        let result = relay.hold_value().await?;
        match (&step.request, result) {
            (Request::Range { count: Some(count), .. }, Some(page))
                if range_read::is_whole(&page, *count, stream) =>
            {
                send(relay, page).await
            }
            (Request::Ack(ids), Some(count)) if reply::as_count(&count) == Some(ids.len() as u64) => {
                send(relay, count).await
            }
            (_, result) => {
                Box::pin(finish_on_stream(relay, step, stream, &result.unwrap_or_default(), Later::default()))
                    .await
            }
        }
    };
    let answered = answer.await;
    conclude(relay, answered, 0).await
}

async fn finish_on_stream(
    relay: &mut Relay,
    step: &Step,
    stream: &StockStream,
    result: &[u8],
    later: Later,
) -> Answered {
    let group = stream.group(step.group());
    let count_in_result = || reply::as_count(result).ok_or(NotResp);
    let reply = match &step.request {
        Request::Range { start, end, is_reverse, count } => {
            return range_read::answer_range(relay, stream, [start, end], *is_reverse, *count, later).await;
        }
        Request::Append { wish, .. } => {
            if let Some(wish) = wish.filter(|_| stream.takes_wishes()) {
                stream.note_wish(wish);
            }
            result.to_vec()
        }
        Request::Trim(wish) => reply::integer(stream.trim(*wish).await?),
        Request::Length => reply::integer(stream.count_visible().await?.0.saturating_sub(later.count)),
        Request::Delete(ids) => deletes::delete(stream, ids, later).await?,
        Request::DeleteEach { ids, references, acks } => {
            deletes::delete_each(stream, acks.then(|| step.group()), ids, *references, later).await?
        }

        Request::CreateGroup(after) if group.create(*after, later).await? => b"+OK\r\n".to_vec(),
        Request::CreateGroup(_) => encode::error("BUSYGROUP", "Consumer Group name already exists"),
        Request::CreateGroupAtTop => group.note_made_at_top().await.map(|()| result.to_vec())?,
        Request::MoveGroup(after) => group.set_position(*after, later).await.map(|()| b"+OK\r\n".to_vec())?,
        Request::DestroyGroup => reply::integer(group.destroy().await?.into()),
        Request::DeleteConsumer(consumer) => {
            reply::integer(count_in_result()? + group.drop_pending_of(consumer).await?)
        }

        Request::Ack(ids) if count_in_result()? < ids.len() as u64 => {
            reply::integer(count_in_result()? + group.ack_trimmed(ids).await?)
        }
        Request::PendingSummary => {
            pending::summarize(relay, &group).await?.unwrap_or_else(|| result.to_vec())
        }
        Request::Pending { filter, count } => pending::list(relay, &group, filter, *count).await?,
        Request::Claim { consumer, ids, options } => {
            pending::claim(relay, &group, consumer, ids, *options).await?
        }
        Request::AutoClaim { consumer, start, count, options } => {
            pending::auto_claim(relay, &group, consumer, *start, *count, *options).await?
        }

        Request::DescribeStream(form) => info::describe_stream(relay, stream, result, *form, later).await?,
        Request::DescribeGroups => info::describe_groups(relay, stream, result, later).await?,
        Request::DescribeConsumers => info::describe_consumers(&group, result).await?,

        // The server's reply is the whole answer to these, or they never come here.
        Request::Ack(_)
        | Request::CreateConsumer
        | Request::SetTop(_)
        | Request::SetExpiry
        | Request::Refuse(_)
        | Request::Read { .. }
        | Request::ReadGroup(_)
        | Request::DeleteKeys => result.to_vec(),
    };
    send(relay, reply).await
}
