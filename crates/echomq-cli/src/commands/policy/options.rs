//! The options that make up a policy, and how a policy is shown.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use echomq::ColumnType;
use echomq::internal::time;

use crate::failure::{Result, failure};
use crate::output::report::{Report, report};

#[derive(clap::Args)]
pub struct Options {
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
    /// Archive an event once it is this old [default: 1h under a pattern, otherwise that of `serve`]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| or_none(text, time::duration))]
    max_delay: Option<Setting<Duration>>,
    /// What the gateway's clients read: all of history, or only what is in memory [default: history]
    #[arg(long, value_name = "WHAT")]
    clients_see: Option<ClientsSee>,
    /// Keep an Iceberg table of the archived events; `emq archive table` prints its path
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    iceberg: Option<bool>,
    /// Give a field or a path a type in the table: int, float, decimal(P,S), bool, timestamp, text, binary or none
    #[arg(long, value_name = "NAME=TYPE", value_parser = parse_column)]
    column: Vec<(String, Setting<ColumnType>)>,
}

fn parse_column(text: &str) -> Result<(String, Setting<ColumnType>)> {
    let (name, column_type) =
        text.rsplit_once('=').ok_or_else(|| failure!(Usage, "write NAME=TYPE, as in amount=int"))?;
    Ok((name.trim().to_owned(), or_none(column_type, str::parse)?))
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ClientsSee {
    History,
    Live,
}

/// The value of an option that also takes `none`, which lifts a limit.
#[derive(Clone)]
struct Setting<T>(Option<T>);

fn or_none<T, E>(text: &str, parse: fn(&str) -> Result<T, E>) -> Result<Setting<T>, E> {
    let value = if text == "none" { None } else { Some(parse(text)?) };
    Ok(Setting(value))
}

impl Options {
    /// Changes only the settings whose options were given.
    pub fn apply_to(&self, mut policy: echomq::Policy) -> echomq::Policy {
        if let Some(Setting(max_len)) = self.max_len {
            policy = policy.max_len(max_len);
        }
        if let Some(Setting(max_age)) = self.max_age {
            policy = policy.max_age(max_age);
        }
        if let Some(Setting(max_size)) = self.max_bytes {
            policy = policy.max_bytes(max_size.map(|size| size.as_u64()));
        }
        if let Some(Setting(archive_for)) = self.archive_for {
            policy = policy.archive_for(archive_for);
        }
        if let Some(Setting(max_delay)) = self.max_delay {
            policy = policy.max_delay(max_delay);
        }
        if let Some(Setting(key_field)) = &self.key_field {
            policy = policy.key_field(key_field.as_deref());
        }
        if let Some(clients_see) = self.clients_see {
            policy = policy.clients_see_live(clients_see == ClientsSee::Live);
        }
        if let Some(exact) = self.exact {
            policy = policy.exact(exact);
        }
        if let Some(discard) = self.discard {
            policy = policy.discarding(discard);
        }
        if let Some(pass_groups) = self.pass_groups {
            policy = policy.pass_groups(pass_groups);
        }
        if let Some(iceberg) = self.iceberg {
            policy = policy.iceberg(iceberg);
        }
        for (name, Setting(column_type)) in &self.column {
            policy = policy.column(name, *column_type);
        }
        policy
    }

    /// Returns the fields and paths that are being given a type.
    pub fn typed_names(&self) -> impl Iterator<Item = &str> {
        self.column
            .iter()
            .filter(|(_, Setting(column_type))| column_type.is_some())
            .map(|(name, _)| name.as_str())
    }
}

/// Returns what any stream loses for good under `new` that it kept under `old`, worded to come before its name.
pub fn loss_between(old: &echomq::Policy, new: &echomq::Policy) -> Option<&'static str> {
    let archive_life = |policy: &echomq::Policy| policy.get_archive_for().unwrap_or(Duration::MAX);
    if new.get_discard() && !old.get_discard() {
        Some("let sweeps drop the unarchived events of")
    } else if archive_life(new) < archive_life(old) {
        Some("let sweeps delete the older archived events of")
    } else {
        None
    }
}

/// Like [`loss_between`], where no preview can show whether one discarding policy drops more than another.
pub fn possible_loss_between(old: &echomq::Policy, new: &echomq::Policy) -> Option<&'static str> {
    let discards_more = old.get_discard() && new.get_discard() && keeps_less(old, new);
    loss_between(old, new).or(discards_more.then_some("let sweeps drop more of the events of"))
}

fn keeps_less(old: &echomq::Policy, new: &echomq::Policy) -> bool {
    fn is_tighter<T: Ord>(old: Option<T>, new: Option<T>) -> bool {
        new.is_some_and(|new| old.is_none_or(|old| new < old))
    }
    is_tighter(old.get_max_len(), new.get_max_len())
        || is_tighter(old.get_max_age(), new.get_max_age())
        || is_tighter(old.get_max_bytes(), new.get_max_bytes())
        || (new.get_pass_groups() && !old.get_pass_groups())
}

/// A pattern has a delay even where none is set, and that is the one to show.
pub fn describe_for_pattern(policy: &echomq::Policy) -> Report {
    describe(&policy.clone().max_delay(policy.get_max_delay().unwrap_or(echomq::Policy::PATTERN_MAX_DELAY)))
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
        max_delay: policy.get_max_delay().map(time::spell),
        clients_see: if policy.get_clients_see_live() { "live" } else { "history" },
        iceberg: policy.get_iceberg(),
        columns: BTreeMap::from_iter(policy.get_columns()),
    }
}
