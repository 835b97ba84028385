//! What a turn leaves for the runner, the metrics and the log.

use std::time::Duration;

use wellhead_core::state::Entry;
use wellhead_core::{Error, Resume, Timestamp};

/// The result of a turn on a restriction of the type `R`. All its outputs have been emitted.
#[derive(Debug)]
pub struct Outcome<R> {
    /// The work that is left. A Beam runner takes it from the tracker.
    pub residual: Option<R>,
    /// What to tell the runner along with it.
    pub deferral: Option<Deferral>,
    /// To be sent to the gate of `Commit`, behind the turn's outputs.
    pub tick: Option<CommitTick>,
    /// The name and the value of each metric that the turn adds to.
    pub metrics: Vec<(&'static str, u64)>,
    /// What the user should hear of.
    pub notices: Vec<Notice>,
    /// Why some of the input is left out until a failure has passed.
    pub(super) gap: Option<String>,
}

impl<R> Default for Outcome<R> {
    fn default() -> Self {
        Self {
            residual: None,
            deferral: None,
            tick: None,
            metrics: Vec::new(),
            notices: Vec::new(),
            gap: None,
        }
    }
}

impl<R> Outcome<R> {
    pub(super) fn count(&mut self, metric: &'static str, value: usize) {
        self.metrics.push((metric, value as u64));
    }

    pub(super) fn note_retry(&mut self, error: Error) {
        self.count("retries", 1);
        self.notices.push(Notice::Retried(error));
    }

    pub(super) fn note_lag(&mut self, residual: &Resume, now: Timestamp) {
        if residual.watermark > Timestamp::MIN {
            let lag = now.since(residual.watermark).as_millis();
            self.metrics.push(("watermark_lag_ms", lag as u64));
        }
    }
}

/// What to tell the runner along with a residual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deferral {
    /// The watermark to report.
    pub watermark: Timestamp,
    /// The resume delay to ask for.
    pub delay: Duration,
}

/// An element whose arrival at the gate shows that the runner has taken its bundle's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommitTick {
    /// The turn, or `None` if the gate is only to look at the watermark.
    pub entry: Option<Entry>,
    /// Its event time.
    pub time: Timestamp,
}

/// Something that happened in a turn.
#[derive(Debug)]
pub enum Notice {
    /// This transient error is being retried.
    Retried(Error),
    /// This many outputs of a round lay behind the watermark.
    Late(usize),
    /// An input with this many seen keys has used most of the size that it may have.
    NearsLimit(usize),
    /// As the result of [`Stage::hold_watermark`](super::Stage::hold_watermark).
    Overtaken(Timestamp),
    /// The commit of this bundle will acknowledge records, whatever later stages have done of them.
    Acknowledges,
}
