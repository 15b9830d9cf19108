//! The scheduler's record of one stream.

use std::sync::Arc;
use std::time::Instant;

use super::look::{Recollection, StreamBell};
use super::pace::Pace;
use super::plan::{SweepRequest, TidyRequest};
use super::pool::Ticket;
use crate::maintenance::settings::Settings;
use crate::maintenance::watchlist::ListedStream;
use crate::model::error::{Error, ErrorKind};
use crate::model::metric_label::{pattern_label, stream_label};

pub(super) struct Watched {
    pub(super) stream: Arc<ListedStream>,
    pub(super) bell: Arc<StreamBell>,
    pub(super) recollection: Recollection,
    pub(super) pace: Pace,

    pub(super) looking: Looking,
    /// Whether some work has ended since the running look began.
    pub(super) is_look_behind_work: bool,
    pub(super) look_failures: Failures,
    pub(super) sweeping: Work<SweepRequest>,
    pub(super) tidying: Work<TidyRequest>,
    /// When the tidying that is under way was asked for, unless it has a large merge.
    pub(super) small_tidying_since: Option<Instant>,

    /// How the last look found it. The scheduler's load is the sum of these.
    pub(super) is_busy: bool,
    pub(super) waits_on_groups: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Looking {
    /// Only its doorbell or the slow pass brings it back.
    Idle,
    At(Instant),
    InLine,
    /// If something has happened since the look began, that look may not have seen it.
    Running {
        is_outdated: bool,
    },
}

/// One kind of work on one stream. No two of a kind run at once.
pub(super) struct Work<Request> {
    pub(super) stage: Stage<Request>,
    /// The last request that ran, and when that ended.
    pub(super) last: Option<(Request, Instant)>,
    /// After a failure, or while a rival has the lease, none starts before this.
    pub(super) paused_until: Option<Instant>,
    pub(super) failures: Failures,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage<Request> {
    None,
    InLine(Request, Ticket),
    Running(Request),
}

impl<Request> Default for Work<Request> {
    fn default() -> Self {
        Self { stage: Stage::None, last: None, paused_until: None, failures: Failures::default() }
    }
}

impl Watched {
    pub(super) fn new(stream: Arc<ListedStream>, bell: StreamBell, may_have_history: bool) -> Self {
        Self {
            stream,
            bell: Arc::new(bell),
            recollection: Recollection { may_have_history, ..Recollection::default() },
            pace: Pace::default(),
            looking: Looking::Idle,
            is_look_behind_work: false,
            look_failures: Failures::default(),
            sweeping: Work::default(),
            tidying: Work::default(),
            small_tidying_since: None,
            is_busy: false,
            waits_on_groups: false,
        }
    }

    pub(super) fn has_work(&self) -> bool {
        self.sweeping.stage != Stage::None || self.tidying.stage != Stage::None
    }
}

/// The failures in a row of one kind of step on one stream.
#[derive(Default)]
pub(super) struct Failures {
    pub(super) in_a_row: u32,
    /// The kind of the trouble that was last logged.
    last_kind: Option<ErrorKind>,
}

impl Failures {
    /// Counts every failure, and names the stream only when its trouble is new. Returns when to try again.
    pub(super) fn note(&mut self, stream: &ListedStream, error: &Error, settings: &Settings) -> Instant {
        let name = stream.storage.name();
        if self.last_kind.replace(error.kind()) != Some(error.kind()) {
            tracing::error!(stream = %name, %error, "a sweep failed");
        }
        self.count(stream, settings)
    }

    /// Counts a failure whose cause has been logged for another stream. Returns when to try again.
    pub(super) fn count(&mut self, stream: &ListedStream, settings: &Settings) -> Instant {
        let name = stream.storage.name();
        let pattern = stream.figures().summary.and_then(|summary| summary.pattern.clone());
        let label = pattern.map_or_else(|| stream_label(name), |pattern| pattern_label(&pattern));
        metrics::counter!("emq_sweep_errors_total", "stream" => label).increment(1);

        self.in_a_row = self.in_a_row.saturating_add(1);
        Instant::now() + settings.pause_after(self.in_a_row)
    }

    pub(super) fn note_success(&mut self, stream: &ListedStream) {
        if std::mem::take(self).last_kind.is_some() {
            tracing::info!(stream = %stream.storage.name(), "it has recovered");
        }
    }
}
