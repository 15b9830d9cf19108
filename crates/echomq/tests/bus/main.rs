//! The library against real servers, through its public API.

mod append;
mod archive;
mod chaos;
mod crashes;
mod epochs;
mod examples;
mod fixtures;
mod follow;
mod groups;
mod ids;
mod jobs;
mod read;
mod retention;
mod state;
mod support;
mod topologies;
mod upkeep;
