//! `emq fence`.

use echomq::WIRE_VERSION;

use crate::context::{Consent, Context};
use crate::failure::Result;
use crate::output::report::report;

/// The protocol version that a bus's clients agree on
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  emq fence show")]
pub enum Fence {
    /// Show the bus's version and this program's
    #[command(after_help = "Example:\n  emq fence show --json")]
    Show,
    /// Set the bus's version to this program's
    #[command(after_help = "Example:\n  emq fence cutover --yes")]
    Cutover(Consent),
}

impl Fence {
    pub async fn run(self, context: &Context) -> Result {
        let bus = context.builder()?.ignore_fence().connect().await?;
        let connector = bus.connector();
        let report = match self {
            Self::Show => report! { found: connector.fence().await?, ours: WIRE_VERSION },
            Self::Cutover(consent) => {
                consent.to(&format!(
                    "lock clients of any version but {WIRE_VERSION} out of {}",
                    connector.url()
                ))?;
                report! { before: connector.cutover().await?, now: WIRE_VERSION }
            }
        };
        report.print(context.json)
    }
}
