//! Ids, instants and ranges of them. Stream order = id order = mint order.

/// Stores an id as the text that it prints as.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

mod branded;
mod entry;
mod gap;
mod snowflake;
mod window;

pub use branded::BrandedId;
pub use entry::{EntryId, EventId};
pub use gap::{Gap, GapCause};
pub use snowflake::{Minter, Snowflake};
pub use window::{At, Window};

/// 128 random bits as text, for names that must never repeat.
pub(crate) fn token() -> String {
    format!("{:016x}{:016x}", entropy(), entropy())
}

/// Bits seeded by the operating system, so that processes started together still differ.
fn entropy() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::time::SystemTime::now())
}
