//! The clients of a fault run that know nothing of EchoMQ.

use redis::RedisResult;
use redis::streams::StreamReadReply;
use testkit::Stock;

use super::actors::{Actor, Stage, TIMEOUT};
use super::gateway_app;
use super::journal::Line;
use super::rooms::own_rooms;
use super::scenario::Scenario;
use crate::support::*;

pub const STOCK_GROUP: &str = "theirs";

/// Connects again after any error, as an application would.
pub async fn act(actor: Actor, url: &str, mut stage: Stage) {
    let mut round = 0;
    loop {
        let session = async {
            let client = connect(url).await?;
            match actor {
                Actor::StockProducer => produce(&client, &mut stage, &mut round).await,
                Actor::RoomOwner => own_rooms(&client, &mut stage, &mut round).await,
                _ => consume(&client, &stage).await,
            }
        };
        if let Err(error) = session.await {
            tracing::debug!(%error, "a stock client connects again");
        }
        tokio::time::sleep(MS * 10).await;
    }
}

/// Like [`act`], with either gateway at random for each connection.
pub async fn act_through_gateways(actor: Actor, ports: [u16; 2], mut stage: Stage) {
    loop {
        let url = format!("redis://127.0.0.1:{}", ports[stage.rng.usize(..2)]);
        let session = async {
            let client = Stock::connect(&url).await?;
            match actor {
                Actor::AppProducer => gateway_app::produce(&client, &mut stage).await,
                Actor::AppMember => gateway_app::consume(&client, gateway_app::CAPPED, &mut stage).await,
                _ => gateway_app::consume(&client, gateway_app::QUEUE, &mut stage).await,
            }
        };
        if let Err(error) = session.await {
            tracing::warn!(%error, "a client of the gateways connects again");
        }
        tokio::time::sleep(MS * 10).await;
    }
}

async fn connect(url: &str) -> RedisResult<Stock> {
    let Some((sentinel, service)) =
        url.strip_prefix("redis+sentinel://").and_then(|rest| rest.split_once('/'))
    else {
        return Stock::connect(url).await;
    };
    let sentinel = Stock::connect(&format!("redis://{sentinel}")).await?;
    let (host, port): (String, u16) =
        sentinel.try_run(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", service]).await?;
    Stock::connect(&format!("redis://{host}:{port}")).await
}

async fn produce(client: &Stock, stage: &mut Stage, round: &mut u64) -> RedisResult<()> {
    loop {
        *round += 1;
        let batch = (stage.name.clone(), *round);
        // Most trims leave the archiver enough time, and a few do not.
        let max_len = if stage.rng.u8(..20) == 0 { "50" } else { "1000" };
        let trim = if stage.scenario == Scenario::StockTrims { &["MAXLEN", max_len][..] } else { &[] };
        let fields = ["*", "n", "0", "writer", &stage.name, "batch", &round.to_string(), "k", "stock"];

        stage.journal.write(Line::Tried { batch: batch.clone(), size: 1, has_job: false });
        let id: String = client.try_run(&[&["XADD", KEY], trim, &fields].concat()).await?;
        stage.journal.write(Line::Appended { batch, ids: vec![id.parse().unwrap()] });
        tokio::time::sleep(MS * stage.rng.u32(..20)).await;
    }
}

async fn consume(client: &Stock, stage: &Stage) -> RedisResult<()> {
    let created = client.try_run::<()>(&["XGROUP", "CREATE", KEY, STOCK_GROUP, "0", "MKSTREAM"]).await;
    if created.as_ref().is_err_and(|error| error.code() != Some("BUSYGROUP")) {
        return created;
    }
    // What an earlier life of this consumer left pending comes first.
    let mut start = "0";
    let block_ms = TIMEOUT.as_millis().to_string();
    loop {
        let read = [
            "XREADGROUP",
            "GROUP",
            STOCK_GROUP,
            "stock",
            "COUNT",
            "200",
            "BLOCK",
            &block_ms,
            "STREAMS",
            KEY,
            start,
        ];
        let reply: StreamReadReply = client.try_run(&read).await?;
        // An entry that has been trimmed comes with no fields. It stays pending, since it was not handled.
        let entries = reply.keys.iter().flat_map(|key| &key.ids).filter(|entry| !entry.is_empty());
        let ids: Vec<&str> = entries.map(|entry| &*entry.id).collect();
        if ids.is_empty() {
            start = ">";
            continue;
        }
        for id in &ids {
            stage.journal.write(Line::Handled { group: STOCK_GROUP.to_owned(), id: id.parse().unwrap() });
        }
        client.try_run::<()>(&[&["XACK", KEY, STOCK_GROUP], &ids[..]].concat()).await?;
    }
}
