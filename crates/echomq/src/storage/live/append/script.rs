//! Turns a batch into a call of the append script. `lua/append.lua` describes the keys and the arguments.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::batch::{Batch, Part};
use super::pending::{AckedEvent, Due, Extras, GroupMember, JobChange, JobRef, JobRow, PendingAppend};
use super::writer_record::{BatchId, RECORD_LIFE};
use crate::model::event::NewEvent;
use crate::model::id::{EntryId, EventId};
use crate::model::keys::queue_key;
use crate::storage::live::{group_script_keys, lua};
use crate::valkey::{Args, Command, Script};

/// Lua makes each function of a script anew in every call. So a batch with no extras takes a script without theirs.
static APPEND_EVENTS: Script = Script::deny_oom(&[
    lua::IDS,
    lua::STREAM_STATE,
    lua::BRAND,
    include_str!("lua/preflight.lua"),
    include_str!("lua/write_events.lua"),
    include_str!("lua/append.lua"),
]);
static APPEND: Script = Script::deny_oom(&[
    lua::IDS,
    lua::STREAM_STATE,
    lua::MISSING_ENTRIES,
    lua::BRAND,
    lua::KEY_HEADS,
    lua::TRIMMED_PENDING,
    lua::GROUP_KEYS,
    lua::PENDING,
    include_str!("lua/preflight.lua"),
    include_str!("lua/write_events.lua"),
    include_str!("lua/once_tokens.lua"),
    include_str!("lua/enqueue_jobs.lua"),
    include_str!("lua/ack_cause.lua"),
    include_str!("lua/conditions.lua"),
    include_str!("lua/append.lua"),
]);

/// How far a host's clock may be ahead of the server's. Ids never go back, so a clock that is far
/// ahead would put every later event of the stream in the future too.
pub(crate) const MAX_CLOCK_LEAD: Duration = Duration::from_secs(60);

impl Batch<'_> {
    /// `known_top` is the top as of the batch before. `is_resend` says that an earlier try may have landed.
    pub(crate) fn script_call(&self, id: &BatchId, known_top: EntryId, is_resend: bool) -> Command {
        let job_keys = self.job_keys();
        let ackers = self.ackers();
        // Jobs and acks leave the top as it was, so an unchanged top proves nothing about a batch that has some.
        let top_is_proof = is_resend && job_keys.is_empty() && ackers.is_empty();
        let host_clock = Duration::from_millis(self.clock_ms().unwrap_or(0));
        let earliest_server_clock = host_clock.saturating_sub(MAX_CLOCK_LEAD);

        let mut keys = vec![self.keys.stream().to_vec(), id.record_key.as_bytes().to_vec()];
        keys.extend(self.condition_keys().into_iter().map(String::into_bytes));
        let mut groups = Vec::new();
        for member in &ackers {
            groups.push(json!({"group": member.group, "member": member.name, "first_key": keys.len() + 1}));
            keys.extend(group_script_keys(&member.stream, member.group.as_bytes()));
        }
        let first_queue_key = (!job_keys.is_empty()).then_some(keys.len() + 1);
        keys.extend(job_keys.into_iter().map(String::into_bytes));

        let has_extras = self.appends.iter().any(|append| append.extras.is_some());
        let mut call = if has_extras { &APPEND } else { &APPEND_EVENTS }
            .call(keys)
            .arg(id.number)
            .arg(known_top)
            .arg(top_is_proof)
            .arg(RECORD_LIFE)
            .arg(earliest_server_clock)
            .arg(self.keys.branded)
            .arg(first_queue_key)
            .arg((!groups.is_empty()).then(|| Value::Array(groups).to_string()));

        let mut body = Args::new();
        for part in &self.parts {
            body.clear();
            put_body(&mut body, part, self.keys.branded);
            call.push(body.count());
            call.push(part.extras().map(|extras| extras_as_json(extras, &part.appends[0], &ackers)));
            call.push(part.first_minted_id.map(EntryId::ms));
            call.push(part.first_minted_id.map(EntryId::seq));
            call.push(part.event_count());
            call.extend(&body);
        }
        call
    }

    /// A single part with no extras can fail only at its first write, so the script need not check these.
    fn condition_keys(&self) -> Vec<String> {
        if self.parts.len() == 1 && self.parts[0].extras().is_none() {
            return Vec::new();
        }
        ["meta", "heads", "once", "once-due", "progress"].map(|suffix| self.keys.state_key(suffix)).into()
    }

    /// Returns the members whose events the batch acks, each once.
    fn ackers(&self) -> Vec<&Arc<GroupMember>> {
        let mut members = Vec::new();
        for ack in self.appends.iter().flat_map(PendingAppend::acks) {
            if place_among(&members, ack).is_none() {
                members.push(&ack.member);
            }
        }
        members
    }

    fn job_keys(&self) -> Vec<String> {
        let uses_queue =
            |append: &PendingAppend| !append.jobs().is_empty() || !append.job_changes().is_empty();
        let Some(queue) = self.keys.name.queue().filter(|_| self.appends.iter().any(uses_queue)) else {
            return Vec::new();
        };
        let queue_keys =
            ["pending", "schedule", "wake", "job-keys", "job:"].map(|suffix| queue_key(queue, suffix));
        let ids = self.appends.iter().flat_map(PendingAppend::jobs).filter_map(|job| job.id);
        queue_keys.into_iter().chain(ids.map(|id| queue_key(queue, format_args!("job:{id}")))).collect()
    }
}

/// Counts from 1, as Lua does.
fn place_among(members: &[&Arc<GroupMember>], ack: &AckedEvent) -> Option<usize> {
    members.iter().position(|member| Arc::ptr_eq(member, &ack.member)).map(|index| index + 1)
}

/// Keys and payloads may be any bytes, so they travel as arguments of their own and not in this JSON.
fn extras_as_json(extras: &Extras, append: &PendingAppend, ackers: &[&Arc<GroupMember>]) -> String {
    let expected_heads: Vec<_> = extras.expected_heads.iter().map(|head| head.id).collect();
    let jobs: Vec<_> = extras.jobs.iter().map(job_as_json).collect();
    let job_changes: Vec<_> = extras.job_changes.iter().map(job_change_as_json).collect();
    let ack_as_json = |ack: &AckedEvent| json!({"id": ack.id.entry(), "acker": place_among(ackers, ack)});
    let acks: Vec<_> = extras.acks.iter().map(ack_as_json).collect();
    let mut object =
        json!({"expected_heads": expected_heads, "jobs": jobs, "job_changes": job_changes, "acks": acks});
    if let Some(top) = extras.expected_top {
        object["expected_top"] = json!(top);
    }
    if let Some(step) = &extras.progress {
        // Lua would round these if they were numbers.
        object["progress"] =
            json!({"name": step.name, "from": step.from.to_string(), "to": step.to.to_string()});
    }
    if let Some(once) = &extras.once {
        object["once"] = json!({"token": once.token, "window_ms": Args::milliseconds(once.window)});
        object["once"]["fingerprint"] = json!(append.fingerprint());
        if append.has_given_ids() {
            let ids: Vec<_> =
                append.events.iter().filter_map(NewEvent::id).map(|id| id.to_string()).collect();
            object["once"]["given_ids"] = json!(ids.join(" "));
        }
    }
    object.to_string()
}

fn job_as_json(job: &JobRow) -> Value {
    let mut object = json!({"id": job.id, "is_id_minted": job.is_id_minted});
    if let Some(key) = &job.key {
        object["key"] = json!(key);
    }
    put_due(&mut object, job.due);
    object
}

fn job_change_as_json(change: &JobChange) -> Value {
    let mut object = match &change.job {
        JobRef::Id(id) => json!({"id": id}),
        JobRef::Key(key) => json!({"key": key}),
    };
    if let Some(due) = change.due {
        put_due(&mut object, due);
    }
    object
}

fn put_due(object: &mut Value, due: Due) {
    match due {
        Due::After(delay) => object["delay_ms"] = json!(Args::milliseconds(delay)),
        Due::At(time) => object["due_ms"] = json!(time.as_millisecond()),
    }
}

fn put_body(out: &mut Args, part: &Part<'_>, is_stream_branded: bool) {
    if let Some(extras) = part.extras() {
        for head in &extras.expected_heads {
            out.push(&head.key);
        }
        for job in &extras.jobs {
            out.push(&job.payload);
        }
    }
    put_events(out, part.events(), is_stream_branded);
}

/// Writes events as runs that share their field names, so that the names travel once.
fn put_events<'a>(out: &mut Args, events: impl Iterator<Item = &'a NewEvent>, is_stream_branded: bool) {
    let mut run = Run { event_count: 0, names: Args::new(), values: Args::new() };
    let mut names = Args::new();
    let mut marker_value = Vec::new();
    for event in events {
        // The script brands minted ids itself, since it may have to move them. A given one is a field here.
        let given_brand = event.id().and_then(EventId::branded);
        let branded = event.is_branded_in(is_stream_branded);
        let marker_name = event.wire_marker(branded, &mut marker_value);

        names.clear();
        if given_brand.is_some() {
            names.push("id");
        }
        for (name, _) in event.wire_fields(branded) {
            names.push(name);
        }
        if let Some(name) = marker_name {
            names.push(name);
        }
        if names != run.names {
            run.flush(out);
            std::mem::swap(&mut run.names, &mut names);
        }

        if let Some(id) = event.id() {
            run.values.push(id.entry());
        }
        if let Some(brand) = given_brand {
            run.values.push(&brand.to_bytes()[..]);
        }
        for field in event.fields() {
            run.values.push(field.value());
        }
        if marker_name.is_some() {
            run.values.push(&marker_value);
        }
        run.event_count += 1;
    }
    run.flush(out);
}

/// Consecutive events that have the same field names.
struct Run {
    event_count: usize,
    names: Args,
    values: Args,
}

impl Run {
    fn flush(&mut self, out: &mut Args) {
        if self.event_count == 0 {
            return;
        }
        out.push(self.event_count);
        out.push(self.names.count());
        out.extend(&self.names);
        out.extend(&self.values);
        self.event_count = 0;
        self.values.clear();
    }
}
