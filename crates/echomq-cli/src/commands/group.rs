//! `emq group`: lists, makes, moves and deletes consumer groups, and handles their dead letters.

use std::future::ready;

use echomq::{DeadLetter, GroupInfo, Start, Stream, StreamName, Timestamp};
use futures::TryStreamExt;

use crate::consent::Consent;
use crate::context::Context;
use crate::failure::{Result, failure};
use crate::lookup;
use crate::output::report::{Report, print_list, report};
use crate::output::{Style, notice};

/// Consumer groups and their dead letters
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  emq group ls shop/orders")]
pub enum Group {
    /// List a stream's groups
    #[command(after_help = "Example:\n  emq group ls shop/orders --json")]
    Ls(Selection),
    /// Make a group, so that retention waits for it before any member runs
    #[command(after_help = "Example:\n  emq group create shop/orders billing --start beginning")]
    Create {
        #[command(flatten)]
        target: OneGroup,
        /// Where it starts
        #[arg(long, value_name = "beginning|new|AT")]
        start: String,
        /// Have its members keep the order of each value of this field
        #[arg(long, value_name = "FIELD")]
        order_by: Option<String>,
    },
    /// Move a group, even a running one; its pending events are dropped, and its dead letters stay
    #[command(after_help = "Example:\n  emq group seek shop/orders billing --to 1h")]
    Seek {
        #[command(flatten)]
        target: OneGroup,
        /// The first event that it gets next
        #[arg(long, value_name = "beginning|new|AT")]
        to: String,
    },
    /// Print the events that members have and have not finished
    #[command(after_help = "Example:\n  emq group pending shop/orders billing")]
    Pending {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        style: Style,
    },
    /// Delete a group, with its pending events and dead letters
    #[command(after_help = "Example:\n  emq group rm shop/orders billing --yes")]
    Rm {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        consent: Consent,
    },
    /// Print the events that a group gave up on
    #[command(after_help = "Example:\n  emq group dead shop/orders billing")]
    Dead {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        style: Style,
    },
    /// Hand a group's dead letters back to that group alone
    #[command(after_help = "Example:\n  emq group redrive shop/orders billing")]
    Redrive(Selection),
    /// Drop a group's dead letters; their events stay in the log
    #[command(after_help = "Example:\n  emq group purge shop/orders billing")]
    Purge {
        #[command(flatten)]
        target: OneGroup,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct OneGroup {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// The group
    group: String,
}

impl OneGroup {
    async fn open_to_change(&self, context: &Context) -> Result<Stream> {
        let stream = context.existing_stream(&self.stream).await?;
        require_group(&stream, &self.group).await?;
        Ok(stream)
    }
}

async fn require_group(stream: &Stream, name: &str) -> Result {
    if !lookup::group_exists(stream, name).await? {
        return Err(lookup::no_such_group(stream, name).await?);
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Selection {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// The group [default: every group, except for `rm`]
    group: Option<String>,
}

impl Selection {
    /// Returns the stream, with the group that was named or else all its groups.
    async fn open(&self, context: &Context) -> Result<(Stream, Vec<GroupInfo>)> {
        let stream = context.existing_stream(&self.stream).await?;
        self.select(stream).await
    }

    /// Like [`open`](Self::open), and also finds a named group that a wipe has yet to give back.
    async fn open_to_change(&self, context: &Context) -> Result<(Stream, Vec<GroupInfo>)> {
        let stream = context.existing_stream(&self.stream).await?;
        if let Some(name) = &self.group {
            require_group(&stream, name).await?;
        }
        self.select(stream).await
    }

    async fn select(&self, stream: Stream) -> Result<(Stream, Vec<GroupInfo>)> {
        let mut groups = stream.groups().await?;
        if let Some(name) = &self.group {
            groups.retain(|group| group.name == *name);
            if groups.is_empty() {
                return Err(lookup::no_such_group(&stream, name).await?);
            }
        }
        Ok((stream, groups))
    }
}

impl Group {
    pub async fn run(self, context: &Context) -> Result {
        match self {
            Self::Ls(selection) => list(selection, context).await,
            Self::Create { target, start, order_by } => {
                create(target, &start, order_by.as_deref(), context).await
            }
            Self::Seek { target, to } => seek(target, &to, context).await,
            Self::Pending { selection, style } => print_pending(selection, style, context).await,
            Self::Rm { selection, consent } => remove(selection, consent, context).await,
            Self::Dead { selection, style } => print_dead_letters(selection, style, context).await,
            Self::Redrive(selection) => redrive(selection, context).await,
            Self::Purge { target, consent } => purge(target, consent, context).await,
        }
    }
}

async fn list(selection: Selection, context: &Context) -> Result {
    let (_, groups) = selection.open(context).await?;
    let rows: Vec<_> = groups.iter().map(describe).collect();
    print_list(&rows, context.report_format())
}

async fn create(target: OneGroup, start: &str, order_by: Option<&str>, context: &Context) -> Result {
    let start = context.start(start)?;
    let stream = context.stream(&target.stream).await?;
    if !stream.exists().await? {
        notice(format_args!("there is no stream {} yet, so an empty one is made", target.stream));
    }
    if ordered_by(stream.group(&target.group, start), order_by).create().await? {
        notice(format_args!("made the group {}", target.group));
    } else {
        say_start_is_unused(&stream, &target.group);
    }
    Ok(())
}

/// Applies `--order-by`.
pub fn ordered_by(group: echomq::Group, field: Option<&str>) -> echomq::Group {
    match field {
        Some(field) => group.order_by(field).across_members(),
        None => group,
    }
}

pub fn say_start_is_unused(stream: &Stream, group: &str) {
    notice(format_args!(
        "the group {group} exists, so it keeps its place whatever --start says; `emq group seek {} {group} --to …` \
         moves it",
        stream.name()
    ));
}

async fn seek(target: OneGroup, to: &str, context: &Context) -> Result {
    let to = context.start(to)?;
    let stream = target.open_to_change(context).await?;
    let before = describe_work(&stream, &target.group).await?;
    stream.seek_group(&target.group, to).await?;
    let after = describe_work(&stream, &target.group).await?;
    notice(format_args!("moved the group {}: it had {before}, and now has {after}", target.group));
    if matches!(to, Start::At(at) if at.first().time() > Some(Timestamp::now())) {
        notice("that is in the future, so the group skips every event until then");
    }
    Ok(())
}

async fn describe_work(stream: &Stream, name: &str) -> Result<String> {
    let Some(group) = stream.groups().await?.into_iter().find(|group| group.name == name) else {
        return Err(lookup::no_such_group(stream, name).await?);
    };
    let lag = group.lag.map_or("unknown".to_owned(), |lag| lag.to_string());
    Ok(format!("lag {lag} and {} pending", group.pending))
}

async fn print_pending(selection: Selection, style: Style, context: &Context) -> Result {
    let (stream, groups) = selection.open(context).await?;
    let mut printer = context.printer(style);
    for group in groups {
        let mut pending = stream.pending(&group.name);
        while let Some(event) = pending.try_next().await? {
            let row = report! {
                id: event.id,
                group: group.name,
                member: event.member,
                idle_ms: event.idle.map(|idle| idle.as_millis()),
                attempts: event.attempts,
                error: event.error,
                waiting: event.is_waiting_for_key,
            };
            row.print_as_row(&mut printer)?;
        }
    }
    printer.finish()
}

async fn remove(selection: Selection, consent: Consent, context: &Context) -> Result {
    let (stream, groups) = selection.open_to_change(context).await?;
    let name = selection.group.ok_or_else(|| failure!(Usage, "name the group to delete"))?;
    warn_of_members(&groups);
    consent.require(&format!("delete the group {name}, with its pending events and dead letters"))?;
    stream.remove_group(&name).await?;
    notice(format_args!("deleted the group {name}"));
    Ok(())
}

async fn print_dead_letters(selection: Selection, style: Style, context: &Context) -> Result {
    let (stream, groups) = selection.open(context).await?;
    let mut printer = context.printer(style);
    for group in groups {
        let mut letters = stream.dead_letters(&group.name);
        while let Some(letter) = letters.try_next().await? {
            if letter.is_event_lost {
                notice(format_args!("the log has lost {}, so it is shown with no fields", letter.event.id()));
            }
            let extras = [
                ("group", group.name.as_str().into()),
                ("attempts", letter.attempts.into()),
                ("error", letter.error.into()),
            ];
            printer.event_with(&letter.event, &extras)?;
        }
    }
    printer.finish()
}

async fn redrive(selection: Selection, context: &Context) -> Result {
    let (stream, groups) = selection.open_to_change(context).await?;
    for group in groups {
        let count = stream.redrive(&group.name).await?;
        notice(format_args!("dead letters handed back to {}: {count}", group.name));
    }
    Ok(())
}

async fn purge(target: OneGroup, consent: Consent, context: &Context) -> Result {
    let name = &target.group;
    let stream = target.open_to_change(context).await?;
    if may_hold_only_copies(&stream, name).await? {
        consent
            .require(&format!("drop the dead letters of {name}, which may be their events' only copies"))?;
    }
    let count = stream.purge_dead_letters(name).await?;
    notice(format_args!("dead letters of {name} dropped: {count}"));
    Ok(())
}

async fn may_hold_only_copies(stream: &Stream, group: &str) -> Result<bool> {
    let info = stream.info().await?;
    if let Some(policy) = &info.policy {
        return Ok(policy.get_discard() || policy.get_archive_for().is_some() || !info.gaps.is_empty());
    }
    // With no policy, only other clients can have trimmed those events.
    let is_older_than_log =
        |letter: DeadLetter| ready(info.first.is_none_or(|first| letter.event.id() < first));
    Ok(!info.gaps.is_empty() || stream.dead_letters(group).try_any(is_older_than_log).await?)
}

/// Warns before a deletion. A running member that finds its group gone makes it again, and the stream too.
pub fn warn_of_members(groups: &[GroupInfo]) {
    for GroupInfo { name, members, .. } in groups.iter().filter(|group| group.members > 0) {
        notice(format_args!(
            "the group {name} has members ({members}); stop any that still run, or they will make it again"
        ));
    }
}

pub fn describe(group: &GroupInfo) -> Report {
    report! {
        name: group.name,
        lag: group.lag,
        pending: group.pending,
        dead: group.dead,
        members: group.members,
        holds_memory: group.holds_memory,
        lost: group.lost,
        owed: group.owed,
        order_by: group.order_by,
        waiting: group.waiting,
    }
}
