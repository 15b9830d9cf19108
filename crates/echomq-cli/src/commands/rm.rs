//! `emq rm`.

use echomq::StreamName;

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
        self.consent.to(&format!("delete {}{segments}", self.stream))?;
        if !(if self.purge { stream.purge().await? } else { stream.remove().await? }) {
            return Err(context::no_such_stream(&context.bus().await?, &self.stream).await?);
        }
        notice(format_args!("deleted {}{segments}", self.stream));
        Ok(())
    }
}
