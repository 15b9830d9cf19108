//! What can go wrong in one run, beyond the faults that every run has.

/// Every run kills clients, loses replies and fails requests to the store. None of that may lose anything.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Scenario {
    /// The server is killed and paused too, and keeps all that it acknowledged.
    Durable,
    /// Like that, and the stock producer trims the stream, at times faster than it is archived.
    StockTrims,
    /// The server restarts from an old dump.
    OldDumps,
    /// The server is wiped, and restarts from old dumps as well.
    Wipes,
    /// Sentinel promotes a replica while the old primary is still taking writes.
    Failover,
}

impl Scenario {
    pub fn of_seed(seed: u64) -> Self {
        [Self::Durable, Self::StockTrims, Self::OldDumps, Self::Wipes, Self::Failover][(seed % 5) as usize]
    }

    pub fn rolls_back(self) -> bool {
        matches!(self, Self::OldDumps | Self::Wipes | Self::Failover)
    }
}
