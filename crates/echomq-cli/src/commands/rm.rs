//! `emq rm`: deletes a stream.

use echomq::StreamName;

use super::group::warn_of_members;
use crate::consent::Consent;
use crate::context::Context;
use crate::failure::Result;
use crate::lookup;
use crate::output::notice;

/// Delete a stream, with its policy, groups and cursors
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emq rm scratch --purge --yes")]
pub struct Rm {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// Delete its archived segments too, and what is cached of them; otherwise they stay, but never come back by themselves
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Rm {
    pub async fn run(self, context: &Context) -> Result {
        // The segments of a stream that was deleted earlier can still be purged, so it need not exist.
        let stream = if self.purge {
            context.stream(&self.stream).await?
        } else {
            context.existing_stream(&self.stream).await?
        };
        // A stream whose groups cannot be read must still be removable.
        match stream.groups().await {
            Ok(groups) => warn_of_members(&groups),
            Err(error) => notice(format_args!("cannot tell whether its groups have members: {error}")),
        }
        let and_segments = if self.purge { " and its archived segments" } else { "" };
        self.consent.require(&format!("delete {}{and_segments}", self.stream))?;

        let existed = if self.purge { stream.purge().await? } else { stream.remove().await? };
        if !existed {
            return Err(lookup::no_such_stream(&context.bus().await?, &self.stream).await?);
        }
        notice(format_args!("deleted {}{and_segments}", self.stream));
        if self.purge {
            notice(
                "the server's AOF and older dumps, backups and bucket versions may still hold its events; see docs/erasure.md",
            );
        }
        Ok(())
    }
}
