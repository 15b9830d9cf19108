//! A stock client, to act on a server and look into it without the code under test.

use std::collections::HashMap;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, RedisResult};

use crate::PATIENCE;

/// One connection of the `redis` crate. It does not reconnect.
#[derive(Clone)]
pub struct Stock(MultiplexedConnection);

impl Stock {
    /// Connects to a `redis://` or `redis+unix://` URL.
    pub async fn connect(url: &str) -> RedisResult<Self> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await.map(Self)
    }

    /// Runs a command, and panics if it fails.
    pub async fn run<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_run(command).await.unwrap_or_else(|cause| panic!("{command:?} failed: {cause}"))
    }

    /// Runs a command.
    pub async fn try_run<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query_async(&mut self.connection()).await
    }

    /// The connection itself, for pipelines and binary data.
    pub fn connection(&self) -> MultiplexedConnection {
        self.0.clone()
    }

    /// Whether the text that a command such as `INFO` answers with has this line.
    pub(crate) async fn reports(&self, command: &[&str], line: &str) -> bool {
        self.run::<String>(command).await.lines().any(|found| found == line)
    }

    /// One value of a reply made of names and values.
    pub(crate) async fn value(&self, command: &[&str], name: &str) -> Option<String> {
        self.run::<HashMap<String, String>>(command).await.remove(name)
    }

    /// How often the server has run a command, named in lower case.
    pub async fn calls(&self, command: &str) -> u64 {
        let (stats, prefix): (String, _) =
            (self.run(&["INFO", "commandstats"]).await, format!("cmdstat_{command}:calls="));
        stats
            .lines()
            .find_map(|line| line.strip_prefix(&prefix)?.split(',').next()?.parse().ok())
            .unwrap_or(0)
    }
}
