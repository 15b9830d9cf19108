//! `/api/follow`, as any client of server-sent events sees it.

use std::time::Duration;

use serde_json::Value;
use testkit::eventually;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;

use super::{Console, LOGIN};

struct Client {
    lines: Lines<BufReader<TcpStream>>,
    status: String,
    last_id: String,
}

impl Client {
    async fn connect(console: &Console, query: &str, last_id: &str) -> Self {
        let mut socket = TcpStream::connect(("127.0.0.1", console.port.number())).await.unwrap();
        // With HTTP/1.0, the body comes without the sizes of its chunks.
        let request =
            format!("GET /api/follow?{query} HTTP/1.0\r\n{LOGIN}\r\nLast-Event-ID: {last_id}\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut lines = BufReader::new(socket).lines();
        let status = lines.next_line().await.unwrap().unwrap()[9..12].to_owned();
        Self { lines, status, last_id: last_id.to_owned() }
    }

    /// Returns the next message's kind and its data.
    async fn next(&mut self) -> (String, Value) {
        let (mut kind, mut data) = ("message".to_owned(), None);
        loop {
            let line = tokio::time::timeout(Duration::from_secs(60), self.lines.next_line()).await;
            match line.unwrap().unwrap().expect("a line").split_once(": ") {
                Some(("event", name)) => kind = name.to_owned(),
                Some(("id", id)) => self.last_id = id.to_owned(),
                Some(("data", json)) => data = Some(serde_json::from_str(json).unwrap()),
                Some(_) => {}
                None if data.is_some() => return (kind, data.unwrap()),
                None => {}
            }
        }
    }

    async fn ready(mut self) -> Self {
        assert_eq!(self.next().await.0, "ready");
        self
    }

    /// Returns the field `n` of the next events.
    async fn numbers(&mut self, count: usize) -> Vec<u64> {
        let mut numbers = Vec::new();
        for _ in 0..count {
            let (kind, event) = self.next().await;
            assert_eq!(kind, "message", "{event}");
            let field = event["fields"].as_array().unwrap().iter().find(|field| field[0] == "n").unwrap();
            numbers.push(field[1].as_str().unwrap().parse().unwrap());
        }
        numbers
    }
}

#[tokio::test]
async fn a_client_resumes_through_the_archive_even_if_it_has_had_no_event_yet() {
    let console = Console::start().await;
    let start = Client::connect(&console, "stream=s", "").await.ready().await.last_id;
    console.emq.ok("group rm s billing --yes").await;
    console.emq.fill("s", 100).await;
    console.emq.ok("sweep").await;
    assert_eq!(console.emq.json("info s").await["live"], 20);

    let mut client = Client::connect(&console, "stream=s", &start).await.ready().await;
    assert_eq!(client.numbers(30).await, Vec::from_iter(0..30));
    // A browser reconnects with the URL that it first had, so the header must win over `from`.
    let mut client = Client::connect(&console, "stream=s&from=0", &client.last_id).await.ready().await;
    assert_eq!(client.numbers(70).await, Vec::from_iter(30..100));
    console.emq.ok("append s n=100").await;
    assert_eq!(client.numbers(1).await, [100]);

    let mut search = Client::connect(&console, "stream=s&from=2025-01-01T00:05:00Z&key=A-1&where=N%3C14", "")
        .await
        .ready()
        .await;
    assert_eq!(search.numbers(3).await, [5, 9, 13]);
    assert_eq!(Client::connect(&console, "stream=s", "nonsense").await.status, "400");
}

#[tokio::test]
async fn a_client_is_told_of_a_gap_and_of_an_outage() {
    let console = Console::start().await;
    let ids = console.emq.fill("key:raw", 10).await;
    console.emq.server.client().await.run::<()>(&["XTRIM", "raw", "MAXLEN", "2"]).await;
    let mut client = Client::connect(&console, "stream=key:raw", &ids[3]).await.ready().await;
    let (kind, gap) = client.next().await;
    assert_eq!((&*kind, &gap["after"]), ("gap", &Value::from(&*ids[3])));
    assert_eq!(client.numbers(2).await, [8, 9]);
    let lost = console.api(&format!("event?stream=key:raw&id={}", ids[5])).await;
    assert!(lost["event"].is_null() && lost["next"] == ids[8], "{lost}");
    assert_eq!(lost["gaps"].as_array().unwrap().len(), 1, "{lost}");

    assert_eq!(Client::connect(&console, "stream=key:raw&key=a", "").await.status, "400");

    console.emq.server.kill();
    let mut newcomer = Client::connect(&console, "stream=s", "").await;
    assert_eq!(newcomer.status, "200");
    assert_eq!(newcomer.next().await.0, "failure");
}

#[tokio::test]
async fn followers_are_bounded_and_one_that_leaves_frees_its_place() {
    let mut console = Console::start().await;
    console.start_daemon("--http-max-followers 2").await;
    let connect = || Client::connect(&console, "stream=s", "");
    let (_first, second) = (connect().await.ready().await, connect().await.ready().await);
    assert_eq!(connect().await.status, "429");
    assert_eq!(console.api("stream?stream=s").await["total"], 200);
    drop(second);
    eventually("a free place", async || connect().await.status == "200").await;
}
