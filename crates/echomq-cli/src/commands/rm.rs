//! `emq rm`.

use echomq::StreamName;

use super::group::warn_of_members;
use crate::context::{self, Consent, Context};
use crate::failure::Result;
use crate::output::notice;

/// Delete a stream, with its policy, groups and cursors
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emq rm scratch --purge --yes")]
pub struct Rm {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// Delete its archived segments too; otherwise they stay, but never come back by themselves
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Rm {
    pub async fn run(self, context: &Context) -> Result {
        // The segments of a stream that was deleted earlier can still be purged.
        let (stream, segments) = match self.purge {
            true => (context.stream(&self.stream).await?, " and its archived segments"),
            false => (context.existing(&self.stream).await?, ""),
        };
        // A stream whose groups cannot be read must still be removable.
        match stream.groups().await {
            Ok(groups) => warn_of_members(&groups),
            Err(error) => notice(format_args!("cannot tell whether its groups have members: {error}")),
        }
        self.consent.to(&format!("delete {}{segments}", self.stream))?;
        if !(if self.purge { stream.purge().await? } else { stream.remove().await? }) {
            return Err(context::no_such_stream(&context.bus().await?, &self.stream).await?);
        }
        notice(format_args!("deleted {}{segments}", self.stream));
        Ok(())
    }
}
