//! `emq erase` shows and asks first, works with the documented permissions alone, and leaves the gateway's clients unharmed.

use serde_json::{Value, json};
use testkit::{Minio, Port, Stock, eventually, workspace};

use crate::harness::Emq;

async fn fill(emq: &Emq, stream: &str) {
    let events: String =
        (0..30).map(|n| format!("{}\n", json!({"n": n, "user": format!("u{}", n % 3)}))).collect();
    emq.pipe(&format!("append {stream} --file -"), events).await.ok();
}

#[tokio::test]
async fn it_shows_what_it_will_erase_and_asks_first() {
    let emq = Emq::start().await;
    for stream in ["shop/a", "shop/b"] {
        fill(&emq, stream).await;
    }
    emq.ok("policy set --pattern shop/* --key-field user").await;
    emq.run("erase shop/a --key u1")
        .await
        .fails(2, &["\"user\": \"u1\"", "erase 10 of", "format 2", "--yes"]);
    assert_eq!(emq.json("erase --pattern shop/* --key u1 --dry-run").await[1]["events"], 10);
    emq.run("erase shop/a --where usr=u1 --yes").await.fails(0, &["\"usr\"", "nothing was erased"]);
    emq.run("erase --pattern shop/* --where usr=u1 --yes").await.fails(0, &["\"usr\"", "nothing was erased"]);
    emq.run("erase shop/a --where n> --yes").await.fails(2, &["no value"]);
    emq.run("erase shop/a --yes").await.fails(2, &["--key"]);
    assert_eq!(emq.rows("read shop/a").await.len(), 30);

    assert_eq!(emq.json("erase --pattern shop/* --key u1 --yes").await.as_array().unwrap().len(), 2);
    let unattended = emq.run("erase shop/a --where n>=15 --where user=u2 --yes").await;
    assert!(!unattended.err.contains("u2"), "{}", unattended.err);
    unattended.ok();
    let first = emq.rows("read shop/a --count 1").await[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(emq.json(&format!("erase shop/a --id {first} --yes")).await[0]["first"], first);
    let info = emq.json("info shop/a").await;
    assert_eq!(json!([info["total"], info["erased"], info["gaps"]]), json!([14, 16, []]));
}

#[tokio::test]
async fn the_documented_bucket_policy_and_user_allow_all_that_is_needed() {
    let Some(minio) = Minio::start().await else { return };
    let page = std::fs::read_to_string(workspace().join("docs/operations.md")).unwrap();
    let policy = page.split("```json").nth(1).unwrap().split("```").next().unwrap().replace("acme", "bucket");
    let without_table = policy.replace("/table/", "/nothing/");
    let (Some(user), Some(lesser_user)) =
        (minio.user_with("app", &policy).await, minio.user_with("lesser", &without_table).await)
    else {
        return;
    };
    let mut emq = Emq::start().await;
    let acl = page.lines().find(|line| line.starts_with("ACL SETUSER app")).unwrap();
    emq.server.client().await.run::<()>(&Vec::from_iter(acl.split(' '))).await;
    emq.env.push(("EMQ_URL".into(), emq.server.url().replace("://", "://app:SECRET@")));
    emq.env.push(("EMQ_ARCHIVE".into(), minio.url("events")));
    emq.env.extend(user.clone());

    emq.ok("policy set s --create --max-len 5 --key-field user --iceberg --column n=int").await;
    for _ in 0..8 {
        fill(&emq, "s").await;
        emq.ok("sweep").await;
    }
    emq.ok("consume s --group g --start beginning --drain --max-attempts 1 --concurrency 8 --exec false")
        .await;
    emq.ok("doctor").await;

    emq.env.extend(lesser_user);
    emq.run("erase s --key u1 --yes").await.fails(1, &["nothing was erased", "/table"]);
    assert_eq!(emq.json("info s").await["erased"], 0);
    emq.env.extend(user);
    assert_eq!(emq.json("erase s --key u1 --yes").await[0]["events"], 80);
    assert_eq!(emq.json("info s").await["groups"][0]["dead"], 160);
    emq.ok("archive verify s").await;
    emq.ok("rm s --purge --yes").await;
    assert_eq!(std::fs::read_dir(emq.path("data/cache")).unwrap().count(), 0);
}

#[tokio::test]
async fn the_gateway_s_clients_pass_over_erased_events() {
    let emq = Emq::start().await;
    fill(&emq, "key:s").await;
    emq.ok("policy set key:s --max-len 10 --exact --pass-groups").await;
    emq.ok("sweep").await;
    let port = Port::reserve();
    let _gateway = emq.spawn(&format!("serve --resp 127.0.0.1:{}", port.number()));
    let url = format!("redis://127.0.0.1:{}", port.number());
    eventually("the gateway", async || Stock::connect(&url).await.is_ok()).await;
    let client = Stock::connect(&url).await.unwrap();
    let read = async |count: &str| {
        let reply: redis::streams::StreamReadReply =
            client.run(&["XREADGROUP", "GROUP", "g", "one", "COUNT", count, "STREAMS", "s", ">"]).await;
        Value::from_iter(reply.keys.iter().flat_map(|key| &key.ids).map(|entry| entry.get::<u64>("n")))
    };
    client.run::<()>(&["XGROUP", "CREATE", "s", "g", "0"]).await;
    // The gateway has now read the rest of the backlog ahead.
    assert_eq!(read("3").await, json!([0, 1, 2]));

    emq.ok("erase key:s --where user=u1 --yes").await;
    assert_eq!(read("100").await, Value::from_iter((3..30).filter(|n| n % 3 != 1)));
    let range: redis::streams::StreamRangeReply = client.run(&["XRANGE", "s", "-", "+"]).await;
    let pending: redis::streams::StreamPendingCountReply =
        client.run(&["XPENDING", "s", "g", "-", "+", "100"]).await;
    assert_eq!((range.ids.len(), pending.ids.len()), (20, 20));
    assert_eq!(emq.json("info key:s").await["groups"][0]["lost"], json!([]));
}
