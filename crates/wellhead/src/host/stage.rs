//! One transform's bundles on one worker: when to work, and what to tell the runner.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use wellhead_core::pacing::{Admission, BundlePace};
use wellhead_core::{Resume, Timestamp};

use super::{lock, now};

/// The runners whose habits need an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    /// Ignores resume delays, and runs all stages in turn on one thread.
    FnApi,
    /// Any other.
    Other,
}

impl Runner {
    fn longest_nap(self) -> Duration {
        match self {
            // Bounds the wait of other libraries' stages, whose due times are unknown here.
            Self::FnApi => Duration::from_secs(1),
            // Work that this worker knows nothing of may be waiting behind the bundle.
            Self::Other => Duration::from_millis(50),
        }
    }
}

/// Names one transform in one run of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StageId {
    /// The same for all transforms of the pipeline.
    pub job: u64,
    /// Unique to the transform and the run.
    pub transform: u64,
}

/// When each stage's latest bundle wants to carry on.
static FIRST_DUE: Mutex<BTreeMap<StageId, Timestamp>> = Mutex::new(BTreeMap::new());

/// What to tell the runner along with a residual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deferral {
    /// The watermark to report.
    pub watermark: Timestamp,
    /// The resume delay to ask for.
    pub delay: Duration,
}

/// One DoFn instance's view of its stage. It serves one bundle at a time.
#[derive(Debug)]
pub struct Stage {
    id: StageId,
    runner: Runner,
    pace: BundlePace,
}

impl Stage {
    /// The stage `id`, on `runner`.
    pub fn new(id: StageId, runner: Runner) -> Self {
        Self {
            id,
            runner,
            pace: BundlePace::default(),
        }
    }

    /// Whether to work on `resume` now. It sleeps if that is only a moment away.
    pub fn admit(&mut self, resume: &Resume) -> bool {
        match self.pace.admit(resume.due, now()) {
            Admission::After(wait) => {
                std::thread::sleep(wait);
                true
            }
            Admission::Early => false,
        }
    }

    /// Notes that `residual` goes back to the runner. Call it after the turn's last output.
    pub fn defer(&mut self, residual: &Resume) -> Deferral {
        self.pace.deferred(residual.due);
        Deferral {
            watermark: residual.watermark,
            delay: residual.due.since(now()),
        }
    }

    /// Ends the bundle, and says how long to sleep before giving it back to the runner.
    pub fn finish_bundle(&mut self) -> Duration {
        let pace = std::mem::take(&mut self.pace);
        let mut first_due = lock(&FIRST_DUE);
        match pace.first_due() {
            Some(due) => first_due.insert(self.id, due),
            None => first_due.remove(&self.id),
        };
        let job = first_due.iter().filter(|(id, _)| id.job == self.id.job);
        let nap = pace.nap(job.map(|(_, due)| *due), now());
        nap.min(self.runner.longest_nap())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        lock(&FIRST_DUE).remove(&self.id);
    }
}
