//! `emq serve`.

use std::time::Duration;

use echomq::internal::time;
use echomq_server::HttpOptions;
use tracing::Level;

use crate::context::Context;
use crate::daemon::Daemon;
use crate::failure::Result;
use crate::{logging, shutdown};

/// Archive and trim every stream that has a policy, until SIGINT or SIGTERM
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  emq serve --url redis://localhost --archive s3://acme/events --http 127.0.0.1:8390 --resp 127.0.0.1:6390"
)]
pub struct Serve {
    /// Serve the console, /healthz, /readyz and /metrics here
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// The bearer token for the console and /metrics; needed beyond loopback
    #[arg(long, env = "EMQ_HTTP_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    http_token: Option<String>,
    /// A host name by which the console is reached, besides localhost and IP addresses
    #[arg(long, value_name = "NAME")]
    http_host: Vec<String>,
    /// Speak RESP here: any Redis client's range reads then see archived history too
    #[arg(long, value_name = "ADDR")]
    resp: Option<String>,
    /// The least time between two sweeps of a stream, unless its events are many or at risk
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = time::duration)]
    tick: Duration,
    /// Archive an event once it is this old, which is about what losing the server can lose; a policy's own wins
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = time::duration)]
    max_delay: Duration,
    /// error, warn, info or debug; with --json, logs are JSON
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

impl Serve {
    pub async fn run(self, context: &Context) -> Result {
        logging::daemon(self.log_level, context.json)?;
        let stop = shutdown::on_signal()?;
        let bus = context.bus().await?;
        let mut daemon = Daemon::new(bus.clone());
        if let Some(address) = &self.http {
            let url = daemon.add_http(address, self.http_options()).await?;
            tracing::info!("listening on {url}");
        }
        if let Some(address) = &self.resp {
            let url = daemon.add_gateway(address, context.builder()?).await?;
            tracing::info!("listening on {url}");
        }
        daemon.run(bus.archiver().tick(self.tick).max_delay(self.max_delay), stop).await
    }

    fn http_options(&self) -> HttpOptions {
        let mut options = HttpOptions::default();
        if let Some(token) = &self.http_token {
            options = options.token(token);
        }
        for name in &self.http_host {
            options = options.allow_host(name);
        }
        options
    }
}
