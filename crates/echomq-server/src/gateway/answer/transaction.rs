//! Finishes the steps of a transaction, after its `EXEC` has succeeded and before the client gets the results.
//!
//! Only the client's own commands, or harmless forms of them, run inside the transaction. Anything else would meet
//! its ACL, or end its `WATCH`. So our part is not isolated from other clients.

use std::collections::HashMap;
use std::io;

use echomq::internal::resp::encode;
use echomq::internal::stock::Later;

use super::answerer::{Answered, Answerer, Failure, conclude};
use super::reply;
use crate::gateway::relay::no_memory;
use crate::gateway::request::Request;
use crate::gateway::step::Step;

impl Answerer<'_> {
    pub(in crate::gateway) async fn exec(&mut self, command: &[u8]) -> io::Result<()> {
        // The client would take the results of harmless forms for real ones. This way, none of the transaction runs.
        if self.relay.state.has_lost_track {
            return Err(io::Error::other("a transaction with stream commands changes the protocol"));
        }
        let transaction = self.relay.state.end_transaction();
        self.server.send(command).await?;
        let first_line = self.relay.first_line_of_reply().await?;
        if !first_line.starts_with(b"*") || reply::is_null(first_line) {
            return self.relay.pass_value().await;
        }
        transaction.note_wishes();
        let results = self.relay.hold_value().await?.ok_or_else(no_memory)?;
        let results = reply::elements(&results)?;

        let database = self.relay.state.database;
        for (index, selected) in transaction.selects {
            if results.get(index).is_some_and(|result| result.starts_with(b"+")) {
                self.relay.state.database = selected;
            }
        }
        let is_same_database = self.relay.state.database == database;

        let later = what_came_later(&transaction.steps, &results);
        let mut steps = transaction.steps.iter().zip(later).peekable();
        self.relay.write(&reply::header(b'*', results.len())).await?;
        self.relay.delay_messages();
        for (index, result) in results.into_iter().enumerate() {
            let Some(((_, step), later)) = steps.next_if(|((place, _), _)| *place == index) else {
                self.relay.write(result).await?;
                continue;
            };
            let held_before = self.relay.memory.bytes();
            let answered = self.finish_queued(step, result, &later, is_same_database).await;
            conclude(self.relay, answered, held_before).await?;
        }
        self.relay.pass_delayed_messages().await?;
        self.relay.memory.set(0);
        Ok(())
    }

    async fn finish_queued(
        &mut self,
        step: &Step,
        result: &[u8],
        later: &[Later],
        is_same_database: bool,
    ) -> Answered {
        let needs_connection = match step.request {
            Request::DeleteKeys => true,
            Request::Read { .. } => step.keys.len() > 1,
            _ => step.is_put_off,
        };
        if needs_connection && !is_same_database {
            let problem = "the gateway cannot do this on a stream with history in a transaction that changes the database";
            return Err(Failure::Refused(encode::error("ERR", problem)));
        }
        if step.is_put_off {
            return self.open_and_finish(step, later).await;
        }
        if !step.opening.is_accepted_by(result) {
            return Err(Failure::Refused(result.to_vec()));
        }
        self.finish(step, result, later).await
    }
}

/// Returns, for each key of each step, what the transaction has done to it behind that step.
fn what_came_later(steps: &[(usize, Box<Step>)], results: &[&[u8]]) -> Vec<Vec<Later>> {
    let mut by_key: HashMap<&[u8], Later> = HashMap::new();
    let mut later = Vec::new();
    for (index, step) in steps.iter().rev() {
        later.push(
            step.keys.iter().map(|key| by_key.get(&key.name[..]).copied().unwrap_or_default()).collect(),
        );
        let result = results.get(*index).copied().unwrap_or_default();
        let done = by_key.entry(&step.keys[0].name).or_default();
        match (&step.request, reply::as_id(result)) {
            (Request::Append { .. }, Some(id)) => {
                *done = Later { first_id: Some(id), count: done.count + 1, ..*done }
            }
            (Request::SetExpiry, _) => done.sets_expiry |= reply::as_count(result) == Some(1),
            _ => {}
        }
    }
    later.reverse();
    later
}
