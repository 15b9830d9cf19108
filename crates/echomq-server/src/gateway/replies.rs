//! Matches each of the server's replies to its command, while commands flow.

use std::io;
use std::sync::Arc;

use echomq::internal::resp::encode;
use echomq::internal::stock::{StockStream, Wish};
use tokio::sync::mpsc;

use super::answer::answer_in_passing;
use super::command::{ChannelKind, Effect};
use super::relay::Relay;
use super::step::Step;

/// What the server will send for commands that were forwarded.
pub(super) enum Expected {
    /// One reply each for this many commands that change nothing about the connection.
    Replies(usize),
    Reply(Effect),
    /// One reply each for this many appends to one stream, whose trims have been left out.
    Appends {
        stream: Arc<StockStream>,
        wish: Wish,
        count: usize,
    },
    /// The reply for a step that is in a transaction, or that needs nothing more of the connection.
    Step(Box<Step>),
    /// The server's refusal of a command that was sent only to spoil a transaction. The client is told this instead.
    Refusal(&'static str),
}

/// Passes on all that the server sends, until the queue is closed and every command in it is answered.
pub(super) async fn pass_replies(
    relay: &mut Relay,
    mut queue: mpsc::UnboundedReceiver<Expected>,
) -> io::Result<()> {
    loop {
        if queue.is_empty() {
            relay.flush_if_idle().await?;
        }
        tokio::select! {
            biased;
            expected = queue.recv() => match expected {
                Some(_) if relay.state.has_lost_track => {}
                Some(expected) => pass_expected(relay, expected).await?,
                None => return Ok(()),
            },
            arrived = relay.wait_for_input() => {
                arrived?;
                if relay.state.has_lost_track {
                    relay.pass_input();
                    relay.flush().await?;
                } else if queue.is_empty() {
                    // A command is queued before it is sent, so this answers none. It is a pushed message.
                    relay.pass_value().await?;
                }
            }
        }
    }
}

async fn pass_expected(relay: &mut Relay, expected: Expected) -> io::Result<()> {
    let is_in_transaction = relay.state.transaction().is_some();
    match expected {
        Expected::Reply(Effect::Anything) => relay.state.has_lost_track = true,
        // These would take effect in the middle of the reply to EXEC.
        Expected::Reply(Effect::Hello | Effect::Subscription { .. }) if is_in_transaction => {
            relay.state.has_lost_track = true;
        }
        Expected::Reply(Effect::Subscription { kind, names }) => {
            pass_confirmations(relay, kind, names).await?
        }
        Expected::Reply(Effect::Exec) => pass_exec_results(relay).await?,
        Expected::Reply(effect) => pass_one_reply(relay, effect).await?,
        Expected::Replies(count) => {
            for _ in 0..count {
                pass_one_reply(relay, Effect::None).await?;
            }
        }
        Expected::Appends { stream, wish, count } => pass_appends(relay, &stream, wish, count).await?,
        Expected::Step(step) if is_in_transaction => {
            let kind = relay.wait_for_reply().await?;
            relay.pass_value().await?;
            relay.state.note_queued_step(step, kind);
        }
        Expected::Step(step) => answer_in_passing(relay, &step).await?,
        Expected::Refusal(problem) => {
            relay.wait_for_reply().await?;
            relay.drop_value().await?;
            relay.write(&encode::error("ERR", problem)).await?;
        }
    }
    Ok(())
}

async fn pass_one_reply(relay: &mut Relay, effect: Effect) -> io::Result<()> {
    let kind = relay.wait_for_reply().await?;
    relay.pass_value().await?;
    relay.state.note_reply(effect, kind);
    Ok(())
}

/// A wish counts only once the server has accepted its append, so only a user who may append can make one.
async fn pass_appends(
    relay: &mut Relay,
    stream: &Arc<StockStream>,
    wish: Wish,
    count: usize,
) -> io::Result<()> {
    let mut is_noted = false;
    for _ in 0..count {
        if !is_noted {
            let reply = relay.first_line_of_reply().await?;
            let (is_accepted, is_server_full) = (!reply.starts_with(b"-"), reply.starts_with(b"-OOM"));
            if is_accepted {
                relay.state.note_accepted_wish(stream, wish);
            } else if is_server_full {
                // Only the trims that the appends ask for can make room again.
                stream.note_wish(wish);
            }
            is_noted = is_accepted || is_server_full;
        }
        pass_one_reply(relay, Effect::None).await?;
    }
    Ok(())
}

/// The results tell which of the transaction's `SELECT`s worked.
async fn pass_exec_results(relay: &mut Relay) -> io::Result<()> {
    let transaction = relay.state.end_transaction();
    let first_line = relay.first_line_of_reply().await?;
    let has_run = first_line.starts_with(b"*") && !first_line.starts_with(b"*-1");
    // A full server may queue an append and then refuse the whole transaction.
    if has_run || first_line.windows(4).any(|word| word == b" OOM") {
        transaction.note_wishes();
    }
    if !has_run || transaction.selects.is_empty() {
        return relay.pass_value().await;
    }
    let mut selects = transaction.selects.into_iter().peekable();
    for index in 0..relay.pass_number_line().await? {
        let kind = relay.wait_for_input().await?;
        if let Some((_, database)) = selects.next_if(|(place, _)| *place == index)
            && kind == b'+'
        {
            relay.state.database = database;
        }
        relay.pass_value().await?;
    }
    Ok(())
}

async fn pass_confirmations(relay: &mut Relay, kind: ChannelKind, names: usize) -> io::Result<()> {
    // Unsubscribing from everything is confirmed once even if there was nothing to unsubscribe from.
    let confirmations = if names > 0 { names } else { relay.state.subscriptions(kind).max(1) };
    for _ in 0..confirmations {
        let is_refused = !matches!(relay.wait_for_reply().await?, b'*' | b'>');
        if is_refused {
            return relay.pass_value().await;
        }
        // A confirmation is an array of the command's name, the channel, and the count of subscriptions.
        relay.pass_number_line().await?;
        relay.pass_value().await?;
        relay.pass_value().await?;
        let count = relay.pass_number_line().await?;
        relay.state.note_subscription_count(kind, count);
    }
    Ok(())
}
