//! Reports on streams, servers and stores. None of them changes a stream.

pub(crate) mod census;
pub(crate) mod columns;
pub(crate) mod doctor;
pub(crate) mod info;
pub(crate) mod listing;
pub(crate) mod sql_view;
