//! The kit's faults really happen, so the tests that rely on them prove something.

use testkit::{Cluster, Proxy, Sentinel, Stock, Valkey};

#[tokio::test]
async fn the_proxy_loses_a_reply_after_the_write_and_a_request_before_it() {
    let server = Valkey::start().await;
    let proxy = Proxy::to(server.port()).await;
    let value = "x".repeat(3 << 20);
    proxy.drop_reply_to(b"landed");
    proxy.drop_request(b"lost");
    for (key, exists) in [("landed", true), ("lost", false)] {
        let client = Stock::connect(&proxy.url()).await.unwrap();
        assert!(client.try_run::<()>(&["SET", key, &value]).await.is_err());
        assert_eq!(server.client().await.run::<bool>(&["EXISTS", key]).await, exists);
    }
    assert_eq!(proxy.pending_faults(), 0);
}

#[tokio::test]
async fn a_key_survives_a_slot_migration_and_a_cluster_failover() {
    let cluster = Cluster::start().await;
    let first = cluster.client_for("key").await;
    first.run::<()>(&["SET", "key", "1"]).await;
    cluster.migrate("key").await;
    assert_eq!(first.try_run::<()>(&["GET", "key"]).await.unwrap_err().code(), Some("MOVED"));
    let second = cluster.client_for("key").await;
    second.run::<()>(&["INCR", "key"]).await;
    assert_eq!(second.run::<u8>(&["WAIT", "1", "0"]).await, 1);
    cluster.fail_over("key").await;
    assert_eq!(cluster.client_for("key").await.run::<u8>(&["INCR", "key"]).await, 3);
}

#[tokio::test]
async fn sentinels_promote_a_replica() {
    let sentinel = Sentinel::start().await;
    let first = sentinel.client().await;
    first.run::<()>(&["SET", "key", "1"]).await;
    assert_eq!(first.run::<u8>(&["WAIT", "2", "0"]).await, 2);
    sentinel.fail_over().await;
    assert!(first.try_run::<()>(&["PING"]).await.is_err());
    assert_eq!(sentinel.client().await.run::<u8>(&["INCR", "key"]).await, 2);
}

#[tokio::test]
async fn the_optional_servers_start() {
    if let Some((server, certs)) = Valkey::tls().await {
        assert!(server.url().starts_with("rediss://") && certs.key.is_file());
    }
    if let Some(server) = Valkey::redis7().await {
        server.restart().await;
        assert!(server.client().await.run::<String>(&["INFO"]).await.contains("redis_version:7."));
    }
    if let Some(minio) = testkit::Minio::start().await {
        assert!(std::net::TcpStream::connect(("127.0.0.1", minio.port())).is_ok());
    }
}
