//! Names for the moments in the commit path at which a process may die, with nothing lost.
//!
//! Reaching a crash point emits a `tracing` event at the trace level, and does nothing else.
//! The crash tests listen for those events, and kill the process at each one in turn.

/// A moment between two steps of the commit path. Each says what a crash there leaves behind.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CrashPoint {
    /// The server has a new epoch that the volume lacks. The next client to reconcile commits it.
    EpochClaimed,
    /// A segment is in the store, and no commit names it. It is an orphan, and a later sweep deletes it.
    SegmentUploaded,
    /// A commit is in the store, and the server has not been told. The next client to reconcile tells it.
    CommitWritten,
    /// The server knows of the commit, and still holds its entries. The next sweep trims them.
    CommitPublished,
    /// One trim step is done, and more may be due. The next sweep goes on from there.
    EntriesTrimmed,
    /// Replaced files are deleted, and the manifest still lists them. The next sweep deletes them again.
    RetiredFilesDeleted,
    /// The table has a new version, and its hint names the one before. The next sweep moves the hint.
    TableVersionWritten,
    /// Ids are committed as erased, and their events are still everywhere. The next erasure or sweep goes on, as below.
    ErasureCommitted,
    /// The server no longer holds the erased events, and the store still does.
    ErasedFromServer,
    /// A segment has been replaced by one without its erased events, and its file is still there.
    SegmentRewritten,
    /// Nothing holds the erased events any more, and no commit says so yet.
    ErasedFilesDeleted,
    /// The copies that no id leads to are gone, and their snapshots and caches are not.
    CopiesErased,
}

impl CrashPoint {
    pub(crate) fn reach(self) {
        tracing::trace!(target: "echomq::crash_point", point = ?self);
    }
}
