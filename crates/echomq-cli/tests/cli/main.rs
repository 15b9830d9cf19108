//! The `emq` binary, run as a user runs it, against real servers.

mod append;
mod archive;
mod clients;
mod console;
mod consume;
mod follow;
mod gateway;
mod harness;
mod input;
mod output;
mod readme;
mod serve;
mod state;
mod terminal;
mod usage;
