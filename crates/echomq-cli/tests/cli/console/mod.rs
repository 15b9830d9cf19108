//! The console: its API, its server-sent events, and the page itself in a browser.

mod api;
mod browser;
mod follow;

use serde_json::{Value, json};
use testkit::{Port, Valkey, eventually};

use crate::harness::{Emq, Running};
use crate::serve::request;

const MARKUP: &str = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>";
const LOGIN: &str = "Host: localhost\r\nAuthorization: Bearer sesame";

/// A daemon with a token, on a server that keeps its data through a restart.
struct Console {
    emq: Emq,
    port: Port,
    daemon: Option<Running>,
}

impl Console {
    /// The stream `s` has 200 events a minute apart from 2025-01-01, of which 20 are live.
    /// The last has markup, and the group `billing` has given up on it.
    async fn start() -> Self {
        let mut emq = Emq::on(Valkey::with(&["--appendonly", "yes"]).await);
        let event = |n: u64| {
            let note = if n == 199 { MARKUP } else { "" };
            json!({"at": 1_735_689_600 + 60 * n, "n": n, "sku": format!("A-{}", n % 4), "<b>note</b>": note})
                .to_string()
        };
        emq.pipe("append s --file - --time-field at", String::from_iter((0..200).map(event))).await.ok();
        emq.ok("policy set s --key-field sku").await;
        emq.sweep_down_to("s", 20).await;
        emq.ok("consume s --group billing --start 2025-01-01T03:19:00Z --max-attempts 1 --drain --exec 'while read e; do echo retry; done'").await;
        emq.ok("job add mail hello").await;
        emq.env.push(("EMQ_HTTP_TOKEN".into(), "sesame".into()));
        let mut console = Self { emq, port: Port::reserve(), daemon: None };
        console.start_daemon("").await;
        console
    }

    async fn start_daemon(&mut self, flags: &str) {
        self.kill_daemon();
        let port = self.port.number();
        let serve = format!("serve --log-level error --http-host emq.test --http 127.0.0.1:{port} {flags}");
        self.daemon = Some(self.emq.spawn(&serve));
        eventually("the console", async || !request(port, "/healthz", LOGIN).await.is_empty()).await;
    }

    fn kill_daemon(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.child.kill();
        }
    }

    async fn api(&self, path: &str) -> Value {
        api_at(self.port.number(), path).await
    }
}

async fn api_at(port: u16, path: &str) -> Value {
    let response = request(port, &format!("/api/{path}"), LOGIN).await;
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
}
