//! A worker's one call to the server, with typed arguments and reply. `lua/exchange.lua` says what it does.

use std::time::Duration;

use super::job::Job;
use super::live_queue::LiveQueue;
use crate::handler::{AttemptOutcome, HandlerSettings};
use crate::model::error::Result;
use crate::model::id::BrandedId;
use crate::model::token::Token;
use crate::storage::live::lua;
use crate::valkey::{Command, Script, Value};

static EXCHANGE: Script = Script::allow_oom(&[lua::IDS, include_str!("lua/exchange.lua")]);

const QUEUE_KEYS: [&str; 9] = [
    "pending",
    "active",
    "schedule",
    "dead",
    "meta",
    "wake",
    "metrics:completed",
    "metrics:failed",
    "job-keys",
];

/// A worker's hold on one job.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lease {
    job_id: BrandedId,
    /// This changes with every claim of the job, so only its latest holder can settle it.
    token: u64,
    /// Which of this worker's claims it came with. That tells it from a later job with the same id and token.
    claim_number: u64,
}

pub(super) struct Exchange<'a> {
    pub(super) worker_name: &'a Token,
    /// It starts at 1, and goes up only when a reply says that it is used.
    pub(super) claim_number: u64,
    pub(super) outcomes: &'a [(Lease, AttemptOutcome)],
    pub(super) leases_to_extend: Vec<Lease>,
    pub(super) max_claimed: usize,
}

pub(super) struct ExchangeReply {
    pub(super) claimed: Vec<(Lease, Job)>,
    pub(super) is_claim_number_used: bool,
    /// The id of a job that belongs to another kind of EchoMQ client, if the script met one.
    pub(super) foreign_id: Option<String>,
    /// How long it is until a scheduled job is due.
    pub(super) next_due_in: Option<Duration>,
    /// How many jobs are pending, scheduled or active, with any worker.
    pub(super) unfinished_count: u64,
}

impl Exchange<'_> {
    pub(super) async fn send(self, queue: &LiveQueue, settings: &HandlerSettings) -> Result<ExchangeReply> {
        let record = format!("worker:{}", self.worker_name);
        let suffixes = QUEUE_KEYS.into_iter().chain([record.as_str(), "~absent"]);
        let mut call = EXCHANGE
            .call(suffixes.map(|suffix| queue.key(suffix)))
            .arg(queue.key("job:"))
            .arg(settings.claim_after)
            .arg(settings.max_attempts)
            .arg(self.max_claimed)
            .arg(self.worker_name.as_str())
            .arg(self.claim_number);
        for (lease, outcome) in self.outcomes {
            call = match outcome {
                AttemptOutcome::Done => with_lease(call, lease).arg("done").arg(""),
                AttemptOutcome::Retry { delay, error, .. } => with_lease(call, lease).arg(delay).arg(error),
                AttemptOutcome::Dead { error } => with_lease(call, lease).arg("dead").arg(error),
            };
        }
        for lease in &self.leases_to_extend {
            call = with_lease(call, lease).arg("extend").arg("");
        }

        let [claimed, is_claim_number_used, refused_ids, foreign_id, ms_until_due, unfinished_count] =
            queue.call(call).await?.tuple()?;
        for id in refused_ids.list(Value::text)? {
            tracing::warn!(
                queue = &*queue.name,
                id,
                "this worker no longer holds the job, so its word on it is ignored"
            );
        }
        Ok(ExchangeReply {
            claimed: claimed.list(|claim| parse_claim(claim, self.claim_number))?,
            is_claim_number_used: is_claim_number_used.count()? == 1,
            foreign_id: foreign_id.maybe(Value::text)?,
            next_due_in: ms_until_due.maybe(Value::count)?.map(Duration::from_millis),
            unfinished_count: unfinished_count.count()?,
        })
    }
}

fn with_lease(call: Command, lease: &Lease) -> Command {
    call.arg(&lease.job_id.to_bytes()[..]).arg(lease.token).arg(lease.claim_number)
}

fn parse_claim(claim: Value, claim_number: u64) -> Result<(Lease, Job)> {
    let [id, token, attempt, payload, key] = claim.tuple()?;
    let id = id.text()?.parse()?;
    let attempt = attempt.count()?.try_into().unwrap_or(u32::MAX);
    let lease = Lease { job_id: id, token: token.count()?, claim_number };
    Ok((lease, Job { id, payload: payload.bytes()?, attempt, key: key.maybe(Value::text)? }))
}
