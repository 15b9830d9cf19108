//! The gateway: a RESP proxy through which a client sees a server with endless memory that ignores trims.
//!
//! Each client has a connection of its own to the server, and only that connection decides what the client may do.
//! A command on a stream with a history becomes a **step**. Its **opening** is the command itself or a harmless form
//! of it, and goes to the server on that connection. Only once the server has accepted that does the gateway act,
//! as its own user.
//!
//! | file | does |
//! |---|---|
//! | `listener.rs` | accepts clients |
//! | `session.rs` | lets one client's commands flow, and pauses them for a step that must have the connection alone |
//! | `command.rs`, `request/` | tell what a command means to the gateway, with no I/O |
//! | `forwarder.rs`, `lookups.rs`, `step.rs`, `queued_steps.rs`, `batch.rs` | decide which commands become steps, and send the rest on |
//! | `replies.rs`, `relay.rs`, `connection_state.rs` | pass replies on, and follow what they do to the connection |
//! | `answer/` | carries steps out, and words their replies |
//! | `budget.rs` | bounds the memory that all clients take together |

mod answer;
mod batch;
mod budget;
mod command;
mod connection_state;
mod databases;
mod forwarder;
mod listener;
mod lookups;
mod queued_steps;
mod relay;
mod replies;
mod request;
mod session;
mod sockets;
mod step;

pub use listener::Gateway;
