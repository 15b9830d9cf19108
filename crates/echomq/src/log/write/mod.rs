//! Appends. Each lands once and whole, or not at all (law 2).
//!
//! An append passes through these files in turn.
//!
//! | file | does |
//! |---|---|
//! | `append.rs` | lets the caller build it |
//! | `appender.rs` | checks it against `limits.rs`, and sees it through to its outcome |
//! | `writer.rs` | gathers the appends that are waiting into one batch |
//! | `sender.rs` | sends that batch until its receipt arrives, which is where it comes to land once |
//! | `transaction_writer.rs` | offers the sender a quicker way than the script |
//! | `durability.rs` | then waits for replicas or the disk, if the caller asked |

mod append;
mod appended;
mod appender;
mod durability;
mod limits;
mod sender;
mod transaction_writer;
mod writer;

pub use append::Append;
pub use appended::Appended;
pub(super) use appender::Appender;
pub(crate) use appender::Landed;
pub use durability::Durability;
