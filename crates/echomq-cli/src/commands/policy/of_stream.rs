//! Sets, shows and removes one stream's policy.

use echomq::{Bus, Policy, Stream, StreamName};

use super::options::{Options, describe, describe_for_pattern, loss_between, possible_loss_between};
use crate::commands::search;
use crate::consent::Consent;
use crate::context::Context;
use crate::failure::{Result, failure};
use crate::lookup;
use crate::output::notice;
use crate::output::report::{Report, report};

pub async fn show(name: &StreamName, context: &Context) -> Result {
    let stream = context.existing_stream(name).await?;
    let Some(policy) = stream.policy().await? else {
        return Err(failure!(Failed, "{name} has no policy, so it is never archived or trimmed"));
    };
    // Only `info` names the pattern. The policy must be shown even where that fails, as with another store.
    match stream.info().await.ok().and_then(|info| info.pattern) {
        Some(pattern) => {
            notice(format_args!("{name} has this policy from the pattern {pattern}"));
            describe_for_pattern(&policy).print(context.report_format())
        }
        None => describe(&policy).print(context.report_format()),
    }
}

pub async fn remove(name: &StreamName, consent: Consent, context: &Context) -> Result {
    let bus = context.bus().await?;
    let stream = lookup::existing_stream(&bus, name).await?;
    let covering = bus.pattern_policies().await?.into_iter().find(|(pattern, _)| pattern.matches(name));
    if let Some((pattern, policy)) = &covering
        && let Some(loss) = possible_loss_between(&stream.policy().await?.unwrap_or_default(), policy)
    {
        consent.require(&format!("put it under the pattern {pattern}, and {loss} {name} for good"))?;
    }
    stream.remove_policy().await?;
    match covering {
        Some((pattern, _)) => notice(format_args!("{name} now has the policy of the pattern {pattern}")),
        None => notice(format_args!("{name} is no longer archived or trimmed")),
    }
    Ok(())
}

/// `consent` is `None` in a dry run.
pub async fn set(
    name: &StreamName,
    options: &Options,
    create: bool,
    consent: Option<Consent>,
    context: &Context,
) -> Result {
    let bus = context.bus().await?;
    let stream = bus.open(name.clone());
    let exists = stream.exists().await?;
    if !exists && !create {
        let missing = lookup::no_such_stream(&bus, name).await?.and("--create makes a new one");
        let looks_like_glob = name.key().contains(&b'*');
        return Err(if looks_like_glob { missing.and("--pattern takes a glob") } else { missing });
    }
    let old = stream.policy().await?.unwrap_or_default();
    let change = PolicyChange::preview(&stream, &old, options.apply_to(old.clone())).await?;

    if let Some(consent) = consent {
        if exists && let Some(loss) = &change.loss {
            consent.require(&format!("{loss} {name} for good"))?;
        }
        stream.set_policy(change.new.clone()).await?;
    }
    describe_location(&bus, &stream)
        .section("policy", Some(describe(&change.new)))
        .with("would_archive", change.would_archive.into())
        .with("would_trim", change.would_trim.into())
        .with("would_rewrite_bytes", change.would_rewrite_bytes.into())
        .print(context.report_format())?;
    if change.new.get_max_delay().is_some() && old.get_max_delay().is_none() {
        notice("--max-delay moves the stream to format 2, which the first release refuses");
    }
    if change.new.get_clients_see_live() && !old.get_clients_see_live() {
        notice("--clients-see live moves the stream to format 2, which the first release refuses");
    }
    let has_columns = |policy: &Policy| policy.get_iceberg() || policy.get_columns().next().is_some();
    if has_columns(&change.new) && !has_columns(&old) {
        notice("--iceberg and --column move the stream to format 2, which the first release refuses");
    }
    let new_key_field = change.new.get_key_field().filter(|new| old.get_key_field() != Some(new));
    if exists && (new_key_field.is_some() || options.typed_names().next().is_some()) {
        // The policy is set by now, so a failure here must not look as if it were not.
        match search::newest_events(&stream).await {
            Ok(sample) => {
                options.typed_names().for_each(|name| search::warn_if_absent(&sample, name));
                new_key_field.inspect(|name| search::warn_if_key_field_is_absent(&sample, name));
            }
            Err(failure) => notice(format_args!("the names of fields were not checked: {}", failure.message)),
        }
    }
    notice(if consent.is_none() { "nothing was changed" } else { "`emq sweep` or `emq serve` applies it" });
    Ok(())
}

/// A new policy, and what a sweep would do under it.
struct PolicyChange {
    new: Policy,
    would_archive: u64,
    would_trim: u64,
    would_rewrite_bytes: u64,
    /// What the new policy destroys that the old one kept, worded to come before the stream's name.
    loss: Option<String>,
}

impl PolicyChange {
    async fn preview(stream: &Stream, old: &Policy, new: Policy) -> Result<Self> {
        // If both policies discard, only a preview of each shows whether the new one drops more.
        let changes_what_is_discarded = old.get_discard() && new.get_discard() && new != *old;
        let mut trimmed_under_old = None;
        if changes_what_is_discarded {
            trimmed_under_old = Some(stream.preview_sweep(Some(old)).await?.trimmed);
        }
        let sweep = stream.preview_sweep(Some(&new)).await?;

        let discards_more = trimmed_under_old.is_some_and(|trimmed| sweep.trimmed > trimmed);
        let loss = if discards_more {
            Some(format!("let sweeps drop {} of the events of", sweep.trimmed))
        } else {
            loss_between(old, &new).map(str::to_owned)
        };
        Ok(Self {
            new,
            would_archive: sweep.archived,
            would_trim: sweep.trimmed,
            would_rewrite_bytes: sweep.rewritten_bytes,
            loss,
        })
    }
}

/// Says which server, key and store the policy applies to, since a wrong one is easy to overlook.
fn describe_location(bus: &Bus, stream: &Stream) -> Report {
    report! {
        server: bus.connector().url(),
        key: String::from_utf8_lossy(stream.name().key()),
        store: bus.archive_url(),
    }
}
