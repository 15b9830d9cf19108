//! `emq group`.

use echomq::{GroupInfo, Stream, StreamName};
use futures::TryStreamExt;

use crate::context::{Consent, Context};
use crate::failure::{Result, failure};
use crate::output::report::{Report, print_list, report};
use crate::output::{Style, notice};

/// Consumer groups and their dead letters
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  emq group ls shop/orders")]
pub enum Group {
    /// List a stream's groups
    #[command(after_help = "Example:\n  emq group ls shop/orders --json")]
    Ls(Choice),
    /// Delete a group, with its pending events and dead letters
    #[command(after_help = "Example:\n  emq group rm shop/orders billing --yes")]
    Rm {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        consent: Consent,
    },
    /// Print the events that a group gave up on
    #[command(after_help = "Example:\n  emq group dead shop/orders billing")]
    Dead {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        style: Style,
    },
    /// Hand a group's dead letters back to that group alone
    #[command(after_help = "Example:\n  emq group redrive shop/orders billing")]
    Redrive(Choice),
}

#[derive(clap::Args)]
pub struct Choice {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// The group [default: every group, except for `rm`]
    group: Option<String>,
}

impl Choice {
    async fn find(&self, context: &Context) -> Result<(Stream, Vec<GroupInfo>)> {
        let stream = context.existing(&self.stream).await?;
        let mut groups = stream.groups().await?;
        if let Some(name) = &self.group {
            let names: Vec<_> = groups.iter().map(|group| group.name.clone()).collect();
            if !names.contains(name) {
                return Err(failure!(Failed, "{} has no group {name:?}; it has {names:?}", self.stream));
            }
            groups.retain(|group| group.name == *name);
        }
        Ok((stream, groups))
    }
}

impl Group {
    pub async fn run(self, context: &Context) -> Result {
        let (Self::Ls(choice) | Self::Rm { choice, .. } | Self::Dead { choice, .. } | Self::Redrive(choice)) =
            &self;
        let (stream, groups) = choice.find(context).await?;
        match self {
            Self::Ls(_) => print_list(&groups.iter().map(describe).collect::<Vec<_>>(), context.json)?,
            Self::Rm { choice, consent } => {
                let name = choice.group.ok_or_else(|| failure!(Usage, "name the group to delete"))?;
                warn_of_members(&groups);
                consent.to(&format!("delete the group {name}, with its pending events and dead letters"))?;
                stream.remove_group(&name).await?;
                notice(format_args!("deleted the group {name}"));
            }
            Self::Dead { style, .. } => {
                let mut printer = context.printer(style);
                for GroupInfo { name, .. } in groups {
                    let mut letters = stream.dead_letters(&name);
                    while let Some(dead) = letters.try_next().await? {
                        let (attempts, error) = (dead.attempts.into(), dead.error.into());
                        let more =
                            [("group", name.as_str().into()), ("attempts", attempts), ("error", error)];
                        printer.event_with(&dead.event, &more)?;
                    }
                }
                printer.finish()?;
            }
            Self::Redrive(_) => {
                for GroupInfo { name, .. } in groups {
                    notice(format!("dead letters handed back to {name}: {}", stream.redrive(&name).await?));
                }
            }
        }
        Ok(())
    }
}

/// A member that finds its group gone makes it again, and the stream with it.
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
    }
}
