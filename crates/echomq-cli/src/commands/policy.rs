//! `emq policy`.

use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use echomq::{Bus, Stream, StreamName};

use crate::context::{self, Consent, Context};
use crate::failure::{Result, failure};
use crate::output::notice;
use crate::output::report::{Report, report};
use crate::time;

/// What stays in memory; the rest is archived
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  emq policy set shop/orders --max-len 100000")]
pub enum Policy {
    /// Change the options given, and keep the rest; `none` lifts a limit
    #[command(after_help = "Examples:
  emq policy set shop/orders --max-age 1h --key-field order
  emq policy set key:clicks --max-bytes 256MB --dry-run")]
    Set(Set),
    /// Print a stream's policy
    #[command(after_help = "Example:\n  emq policy show shop/orders --json")]
    Show {
        /// queue/name, a bare name, or key:RAW_KEY
        stream: StreamName,
    },
    /// Stop archiving and trimming a stream; its archive stays readable
    #[command(after_help = "Example:\n  emq policy rm shop/orders")]
    Rm {
        /// queue/name, a bare name, or key:RAW_KEY
        stream: StreamName,
    },
}

#[derive(clap::Args)]
pub struct Set {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// Keep this many events in memory
    #[arg(long, value_name = "N", value_parser = |text: &str| or_none(text, str::parse::<u64>))]
    max_len: Option<Setting<u64>>,
    /// Keep events in memory for this long
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| or_none(text, time::duration))]
    max_age: Option<Setting<Duration>>,
    /// Keep as many events as fit in this much memory
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| or_none(text, str::parse::<ByteSize>))]
    max_bytes: Option<Setting<ByteSize>>,
    /// Trim right to the limit, rather than to within 100 events
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    exact: Option<bool>,
    /// Drop what is past the limits, rather than archive it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    discard: Option<bool>,
    /// Trim without waiting for consumer groups
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pass_groups: Option<bool>,
    /// The field that says which entity an event belongs to
    #[arg(long, value_name = "NAME", value_parser = |text: &str| or_none(text, str::parse::<String>))]
    key_field: Option<Setting<String>>,
    /// Delete archived events once they are this old
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| or_none(text, time::duration))]
    archive_for: Option<Setting<Duration>>,
    /// Allow a stream that does not exist yet
    #[arg(long)]
    create: bool,
    /// Print what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone)]
struct Setting<T>(Option<T>);

fn or_none<T, E>(text: &str, parse: fn(&str) -> Result<T, E>) -> Result<Setting<T>, E> {
    (text != "none").then(|| parse(text)).transpose().map(Setting)
}

impl Policy {
    pub async fn run(self, context: &Context) -> Result {
        match self {
            Self::Set(set) => set.run(context).await,
            Self::Show { stream } => match context.existing(&stream).await?.policy().await? {
                Some(policy) => describe(&policy).print(context.json),
                None => Err(failure!(Failed, "{stream} has no policy, so it is never archived or trimmed")),
            },
            Self::Rm { stream } => {
                context.existing(&stream).await?.remove_policy().await?;
                notice(format_args!("{stream} is no longer archived or trimmed"));
                Ok(())
            }
        }
    }
}

impl Set {
    async fn run(self, context: &Context) -> Result {
        let bus = context.bus().await?;
        let stream = bus.open(self.stream.clone());
        let exists = stream.exists().await?;
        if !exists && !self.create {
            return Err(context::no_such_stream(&bus, &self.stream).await?.and("--create makes a new one"));
        }
        let old = stream.policy().await?.unwrap_or_default();
        let new = self.change(&old);
        let keeps_discarding = old.get_discard() && new.get_discard() && new != old;
        let before = if keeps_discarding { Some(stream.preview_sweep(Some(&old)).await?) } else { None };
        let plan = stream.preview_sweep(Some(&new)).await?;
        if !self.dry_run {
            let drops_more = before.is_some_and(|before| plan.trimmed > before.trimmed);
            let dropped = drops_more.then(|| format!("let sweeps drop {} of the events of", plan.trimmed));
            if let Some(loss) = dropped.as_deref().or(loss(&old, &new)).filter(|_| exists) {
                self.consent.to(&format!("{loss} {} for good", self.stream))?;
            }
            stream.set_policy(new.clone()).await?;
        }
        whereabouts(&bus, &stream)
            .section("policy", Some(describe(&new)))
            .with("would_archive", plan.archived.into())
            .with("would_trim", plan.trimmed.into())
            .print(context.json)?;
        notice(if self.dry_run { "nothing was changed" } else { "`emq sweep` or `emq serve` applies it" });
        Ok(())
    }

    fn change(&self, old: &echomq::Policy) -> echomq::Policy {
        old.clone()
            .max_len(self.max_len.as_ref().map_or(old.get_max_len(), |new| new.0))
            .max_age(self.max_age.as_ref().map_or(old.get_max_age(), |new| new.0))
            .max_bytes(self.max_bytes.as_ref().map_or(old.get_max_bytes(), |new| new.0.map(|size| size.0)))
            .archive_for(self.archive_for.as_ref().map_or(old.get_archive_for(), |new| new.0))
            .key_field(self.key_field.as_ref().map_or(old.get_key_field(), |new| new.0.as_deref()))
            .exact(self.exact.unwrap_or(old.get_exact()))
            .discarding(self.discard.unwrap_or(old.get_discard()))
            .pass_groups(self.pass_groups.unwrap_or(old.get_pass_groups()))
    }
}

/// What the new policy destroys that the old one kept.
fn loss(old: &echomq::Policy, new: &echomq::Policy) -> Option<&'static str> {
    let life = |policy: &echomq::Policy| policy.get_archive_for().unwrap_or(Duration::MAX);
    let discards =
        (new.get_discard() && !old.get_discard()).then_some("let sweeps drop the unarchived events of");
    discards.or((life(new) < life(old)).then_some("let sweeps delete the older archived events of"))
}

fn whereabouts(bus: &Bus, stream: &Stream) -> Report {
    report! {
        server: bus.connector().url(),
        key: String::from_utf8_lossy(stream.name().key()),
        store: bus.archive_url(),
    }
}

pub fn describe(policy: &echomq::Policy) -> Report {
    report! {
        max_len: policy.get_max_len(),
        max_age: policy.get_max_age().map(time::spell),
        max_bytes: policy.get_max_bytes(),
        exact: policy.get_exact(),
        discard: policy.get_discard(),
        pass_groups: policy.get_pass_groups(),
        key_field: policy.get_key_field(),
        archive_for: policy.get_archive_for().map(time::spell),
    }
}
