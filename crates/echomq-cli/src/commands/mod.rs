//! The commands. Each has a module with its arguments, its help, and a few calls to the library.
//!
//! The doc comments on arguments and commands are the text of `--help`.

mod append;
mod archive;
mod archive_columns;
mod archive_files;
mod completions;
mod consume;
mod cursor;
mod demo;
mod doctor;
mod erase;
mod fence;
mod fold;
mod group;
mod id;
mod info;
mod job;
mod local;
mod ls;
mod policy;
mod read;
mod replay;
mod rm;
mod search;
mod serve;
mod stream_list;
mod sweep;
mod table;
mod target;

use crate::context::Context;
use crate::failure::Result;
use crate::logging;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Demo),
    Append(append::Append),
    Read(read::Read),
    #[command(subcommand)]
    Policy(policy::Policy),
    Sweep(sweep::Sweep),
    Serve(serve::Serve),
    Ls(ls::Ls),
    Info(info::Info),
    Rm(rm::Rm),
    Erase(erase::Erase),
    #[command(subcommand)]
    Archive(archive::Archive),
    Consume(consume::Consume),
    #[command(subcommand)]
    Group(group::Group),
    #[command(subcommand)]
    Cursor(cursor::Cursor),
    #[command(subcommand)]
    Job(job::Job),
    Table(table::Table),
    Fold(fold::Fold),
    Doctor(doctor::Doctor),
    #[command(subcommand)]
    Fence(fence::Fence),
    #[command(subcommand)]
    Local(local::Local),
    Id(id::Id),
    Completions(completions::Completions),
}

impl Command {
    /// `definition` builds the whole command line of `emq`, from which completions are generated.
    pub async fn run(self, context: &Context, definition: fn() -> clap::Command) -> Result {
        // `serve` starts a fuller log of its own.
        if !matches!(self, Self::Serve(_)) {
            logging::warnings()?;
        }
        match self {
            Self::Demo(command) => command.run().await,
            Self::Append(command) => command.run(context).await,
            Self::Read(command) => command.run(context).await,
            Self::Policy(command) => command.run(context).await,
            Self::Sweep(command) => command.run(context).await,
            Self::Serve(command) => command.run(context).await,
            Self::Ls(command) => command.run(context).await,
            Self::Info(command) => command.run(context).await,
            Self::Rm(command) => command.run(context).await,
            Self::Erase(command) => command.run(context).await,
            Self::Archive(command) => command.run(context).await,
            Self::Consume(command) => command.run(context).await,
            Self::Group(command) => command.run(context).await,
            Self::Cursor(command) => command.run(context).await,
            Self::Job(command) => command.run(context).await,
            Self::Table(command) => command.run(context).await,
            Self::Fold(command) => command.run(context).await,
            Self::Doctor(command) => command.run(context).await,
            Self::Fence(command) => command.run(context).await,
            Self::Local(command) => command.run(context).await,
            Self::Id(command) => command.run(context),
            Self::Completions(command) => command.run(definition()),
        }
    }
}
