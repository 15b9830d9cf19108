//! The streams as a stock client sees them through the gateway: a server with endless memory that ignores trims.
//!
//! The gateway speaks the protocol, and asks the server whether a client may do a thing. What the thing then
//! does to a log is decided here. All state is on the server, so any gateway can take any client's next command.
//!
//! | file | does |
//! |---|---|
//! | `directory.rs`, `watched_answer.rs` | tell which keys hold streams that have a history, or are to have one |
//! | `stream.rs` | is the handle on one such stream |
//! | `read.rs`, `tiers.rs`, `page_cache.rs` | read it without the hidden events, from memory wherever that has them |
//! | `wishes.rs` | records trims, and lets them through when the server must not wait |
//! | `deletes.rs` | hides events and whole keys |
//! | `group.rs`, `pending.rs`, `delivery.rs`, `claims.rs` | serve a group over both tiers (law 5) |

mod claims;
mod deletes;
mod delivery;
mod directory;
mod group;
mod page_cache;
mod pending;
mod read;
mod resources;
mod stream;
mod tiers;
mod watched_answer;
mod wish_list;
mod wishes;

pub use claims::{AutoClaimed, Entry};
pub use deletes::{Deletion, References};
pub use delivery::NewEntries;
pub use directory::{StockStreams, Use};
pub use group::{GroupFigures, StockGroup};
pub use pending::{PendingFilter, PendingList};
pub use read::StockRead;
pub use stream::{Later, StockStream, StockWaiter};
