//! The console: its guard, its API, and the page itself in a browser.

use std::process::Command;

use serde_json::{Value, json};
use testkit::{Port, Signal, eventually, workspace};

use crate::clients::{node_modules, node_with};
use crate::harness::{Emq, Running, run};
use crate::serve::request;

const MARKUP: &str = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>";
const LOGIN: &str = "Host: localhost\r\nAuthorization: Bearer sesame";

/// 200 events a minute apart from 2025-01-01, the last with markup and a dead letter; 20 are live.
async fn console() -> (Emq, Running, Port) {
    let (mut emq, port) = (Emq::start().await, Port::reserve());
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
    let daemon = emq
        .spawn(&format!("serve --log-level error --http-host emq.test --http 127.0.0.1:{}", port.number()));
    eventually("the console", async || !request(port.number(), "/healthz", LOGIN).await.is_empty()).await;
    (emq, daemon, port)
}

async fn api(port: u16, path: &str) -> Value {
    let response = request(port, &format!("/api/{path}"), LOGIN).await;
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
}

#[tokio::test]
async fn data_needs_a_known_host_and_the_token() {
    let (_emq, _daemon, port) = console().await;
    for (path, headers, status) in [
        ("/api/overview", LOGIN, 200),
        ("/api/overview", "Host: EMQ.test:80\r\nAuthorization: Bearer sesame", 200),
        ("/api/overview", "Host: rebound.test\r\nAuthorization: Bearer sesame", 403),
        ("/", "Host: localhost.rebound.test", 403),
        ("/", "Host: [::1]:80", 200),
        ("/api/events?stream=s", "Host: localhost", 401),
        ("/api/events?stream=s", "Host: localhost\r\nAuthorization: Bearer sesam", 401),
        ("/metrics", "Host: localhost", 401),
        ("/readyz", "Host: anything.test", 200),
        ("/api/events?stream=absent", LOGIN, 404),
        ("/api/events?stream=s&limit=0", LOGIN, 400),
        ("/api/events?stream=s&from=soon", LOGIN, 400),
        ("/api/histogram?stream=s&from_ms=5&to_ms=5", LOGIN, 400),
        ("/api/histogram?stream=s&from_ms=0&to_ms=18446744073709551615&buckets=7", LOGIN, 200),
    ] {
        let response = request(port.number(), path, headers).await;
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{path} {headers}: {response}");
    }
}

#[tokio::test]
async fn a_histogram_counts_each_event_once_on_its_side_of_memory() {
    let (_emq, _daemon, port) = console().await;
    for (key, [first, archived, live]) in [("", [100, 80, 20]), ("&key=A-1", [25, 20, 5])] {
        let path = format!("histogram?stream=s&from_ms=1735689600000&to_ms=1735701600000&buckets=2{key}");
        let expected = json!([{"archived": first, "live": 0}, {"archived": archived, "live": live}]);
        assert_eq!(api(port.number(), &path).await["buckets"], expected);
    }
}

#[tokio::test]
async fn the_page_works_in_a_browser_and_shows_markup_as_text() {
    let (Some(chromium), Some(node)) = (testkit::program("chromium"), node_with("playwright-core")) else {
        return;
    };
    let (emq, _daemon, port) = console().await;
    let mut browse = Command::new(node);
    browse.arg(workspace().join("crates/echomq-cli/tests/cli/console.js")).env("NODE_PATH", node_modules());
    browse.arg(chromium).arg(emq.path("profile"));
    browse.args([&format!("http://127.0.0.1:{}/", port.number()), &emq.server.url(), MARKUP]);
    assert_eq!(run(browse).await.ok(), "done\n");
}

#[tokio::test]
async fn the_demo_leaves_its_data_up_until_it_is_stopped() {
    let emq = Emq::start().await;
    let mut demo = emq.spawn("demo --events 1000 --serve");
    let port = loop {
        if let Some((_, port)) = demo.line().await.expect("the console's URL").split_once("http://127.0.0.1:")
        {
            break port.parse().unwrap();
        }
    };
    let orders = &api(port, "overview").await["streams"][0];
    assert_eq!([&orders["total"], &orders["live"]], [1000, 5]);
    demo.child.signal(Signal::SIGINT);
    assert!(demo.child.wait().await.success());
}
