//! `emq doctor`.

use echomq::{Finding, Severity};

use crate::context::Context;
use crate::failure::{Result, failure};
use crate::output::report::{print_list, report};
use crate::output::say;

/// Check for what silently loses data, and say how to mend it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emq doctor --url redis://localhost --archive s3://acme/events")]
pub struct Doctor {}

impl Doctor {
    pub async fn run(self, context: &Context) -> Result {
        let findings = context.bus().await?.doctor().await?;
        if context.json {
            let row = |found: &Finding| {
                report! {
                    check: found.check,
                    subject: found.subject,
                    severity: found.severity,
                    message: found.message,
                    remedy: found.remedy,
                }
            };
            print_list(&findings.iter().map(row).collect::<Vec<_>>(), true)?;
        } else {
            findings.iter().try_for_each(print)?;
        }
        match findings.iter().filter(|found| found.severity == Severity::Problem).count() {
            0 => Ok(()),
            problems => Err(failure!(Failed, "problems found: {problems}")),
        }
    }
}

fn print(found: &Finding) -> Result {
    let severity = format!("{:?}", found.severity).to_lowercase();
    say(format_args!("{severity:9}{:13}{}: {}", found.check, found.subject, found.message))?;
    found.remedy.iter().try_for_each(|remedy| say(format_args!("{:22}fix: {remedy}", "")))
}
