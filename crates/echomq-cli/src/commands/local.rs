//! `emq local`.

use echomq::LocalServer;

use crate::context::Context;
use crate::failure::Result;
use crate::output::notice;
use crate::output::report::report;

/// The private server that emq starts when it has no URL
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  emq local stop")]
pub enum Local {
    /// Say whether it is running, and where
    #[command(after_help = "Example:\n  emq local status --json")]
    Status,
    /// Shut it down; its data stays
    #[command(after_help = "Example:\n  emq local stop --dir ./data")]
    Stop,
}

impl Local {
    pub async fn run(self, context: &Context) -> Result {
        let dir = context.dir()?;
        let server = LocalServer::at(&dir)?;
        match self {
            Self::Status => {
                let (dir, socket) = (dir.display().to_string(), server.socket().display().to_string());
                report! { running: server.is_running()?, dir: dir, socket: socket }.print(context.json)
            }
            Self::Stop => {
                notice(if server.stop().await? {
                    "the server has stopped"
                } else {
                    "the server was not running"
                });
                Ok(())
            }
        }
    }
}
