//! The JSON API, and who may use it.

use serde_json::json;
use testkit::Signal;

use super::{Console, LOGIN, api_at};
use crate::harness::Emq;
use crate::serve::request;

#[tokio::test]
async fn data_needs_a_known_host_and_the_token() {
    let console = Console::start().await;
    for (path, headers, status) in [
        ("/api/overview", LOGIN, 200),
        ("/api/overview", "Host: EMQ.test:80\r\nAuthorization: Bearer sesame", 200),
        ("/api/overview", "Host: rebound.test\r\nAuthorization: Bearer sesame", 403),
        ("/", "Host: localhost.rebound.test", 403),
        ("/", "Host: [::1]:80", 200),
        ("/api/events?stream=s", "Host: localhost", 401),
        ("/api/events?stream=s", "Host: localhost\r\nAuthorization: Bearer sesam", 401),
        ("/api/follow?stream=s", "Host: localhost", 401),
        ("/api/follow?stream=s&access_token=sesam", "Host: localhost", 401),
        ("/api/events?stream=s&access_token=sesame", "Host: localhost", 401),
        ("/api/follow?stream=absent&access_token=sesame", "Host: localhost", 404),
        ("/metrics", "Host: localhost", 401),
        ("/readyz", "Host: anything.test", 200),
        ("/api/events?stream=absent", LOGIN, 404),
        ("/api/events?stream=s&limit=0", LOGIN, 400),
        ("/api/events?stream=s&from=soon", LOGIN, 400),
        ("/api/events?stream=s&where=n", LOGIN, 400),
        ("/api/events?stream=s&limit=1&limit=2", LOGIN, 400),
        ("/api/event?stream=s&id=soon", LOGIN, 400),
        ("/api/members?stream=s&group=absent", LOGIN, 404),
        ("/api/pending?stream=s&group=absent&offset=5", LOGIN, 404),
        ("/api/jobs?queue=mail&state=lost", LOGIN, 400),
        ("/api/jobs?queue=mial&state=dead", LOGIN, 404),
        ("/api/streams?sort=colour", LOGIN, 400),
        ("/api/table?stream=s&by=sku&offset=18446744073709551615", LOGIN, 200),
        ("/api/histogram?stream=s&from_ms=5&to_ms=5", LOGIN, 400),
        ("/api/histogram?stream=s&from_ms=0&to_ms=18446744073709551615&buckets=7", LOGIN, 200),
    ] {
        let response = request(console.port.number(), path, headers).await;
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{path} {headers}: {response}");
    }
}

#[tokio::test]
async fn a_histogram_counts_each_event_once_on_its_side_of_memory() {
    let console = Console::start().await;
    for (key, [first, archived, live]) in [("", [100, 80, 20]), ("&key=A-1", [25, 20, 5])] {
        let path = format!("histogram?stream=s&from_ms=1735689600000&to_ms=1735701600000&buckets=2{key}");
        let expected = json!([{"archived": first, "live": 0}, {"archived": archived, "live": live}]);
        assert_eq!(console.api(&path).await["buckets"], expected);
    }
}

#[tokio::test]
async fn an_unknown_parameter_gets_a_warning_beside_the_same_answer() {
    let console = Console::start().await;
    let plain = console.api("events?stream=s&limit=2").await;
    let mut mistyped = console.api("events?stream=s&limit=2&revers=true").await;
    let warnings = mistyped.as_object_mut().unwrap().remove("warnings").unwrap().to_string();
    assert!(warnings.contains("revers\\\"") && warnings.contains("reverse"), "{warnings}");
    assert_eq!(mistyped, plain);

    let refused = console.api("events?steam=s").await;
    assert_eq!(refused["error"], "the parameter stream is missing");
    assert!(refused["warnings"][0].as_str().unwrap().contains("steam"));
}

#[tokio::test]
async fn only_a_listed_site_may_read_the_api_from_a_browser() {
    let mut console = Console::start().await;
    let is_allowed = async |console: &Console, origin: &str| {
        let response =
            request(console.port.number(), "/api/stream?stream=s", &format!("{LOGIN}\r\nOrigin: {origin}"))
                .await;
        response.contains("access-control-allow-origin")
    };
    assert!(!is_allowed(&console, "https://app.test").await);
    console.start_daemon("--http-origin https://app.test").await;
    assert!(is_allowed(&console, "https://app.test").await);
    assert!(!is_allowed(&console, "https://app.test.elsewhere.test").await);
    for origin in ["*", "app.test", "https://app.test/"] {
        let serve = format!("serve --http 127.0.0.1:0 --http-origin {origin}");
        console.emq.run(&serve).await.fails(2, &["not an origin"]);
    }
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
    let orders = &api_at(port, "overview").await["streams"][0];
    assert_eq!([&orders["total"], &orders["live"]], [1000, 5]);
    demo.child.signal(Signal::SIGINT);
    assert!(demo.child.wait().await.success());
}
