//! One transform's bundles on one worker: when to work, and what to tell the runner.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use wellhead_core::holds::Holds;
use wellhead_core::pacing::{Admission, BundlePace};
use wellhead_core::{Resume, Timestamp};

use super::{Reading, Runner, lock, now};

/// How soon a restriction whose watermark was held back by another reports again.
const REPORT_AGAIN: Duration = Duration::from_millis(200);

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

/// The restrictions of each stage that runs on Prism. They outlive DoFn instances.
static HOLDS: Mutex<BTreeMap<StageId, Holds>> = Mutex::new(BTreeMap::new());

/// A restriction that holds its stage's watermark until the bundle that worked on it is committed.
#[derive(Debug)]
pub struct Hold(StageId, Resume);

impl Hold {
    /// Call this once the bundle is committed.
    pub fn release(&self) {
        let mut stages = lock(&HOLDS);
        if let Some(holds) = stages.get_mut(&self.0) {
            holds.release(&self.1);
            if holds.is_empty() {
                stages.remove(&self.0);
            }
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

/// One DoFn instance's view of its stage. It serves one bundle at a time.
#[derive(Debug)]
pub struct Stage {
    id: StageId,
    runner: Runner,
    pace: BundlePace,
    /// The clock as the latest turn began.
    turn_began: Reading,
}

impl Stage {
    /// The stage `id`, on `runner`.
    pub fn new(id: StageId, runner: Runner) -> Self {
        Self {
            id,
            runner,
            pace: BundlePace::default(),
            turn_began: Reading::take(),
        }
    }

    /// Whether to work on `resume` now. It sleeps if that is only a moment away.
    pub fn admit(&mut self, resume: &Resume) -> bool {
        self.turn_began = Reading::take();
        match self.pace.admit(resume.due, self.turn_began.wall) {
            Admission::After(wait) => {
                std::thread::sleep(wait);
                true
            }
            Admission::Early => false,
        }
    }

    /// Notes a new restriction, initial or residual. Call it before the runner can see that.
    ///
    /// Gives the stage's watermark, if that has overtaken the restriction's already.
    pub fn announce(&self, resume: &Resume) -> Option<Timestamp> {
        if self.runner != Runner::Prism {
            return None;
        }
        lock(&HOLDS).entry(self.id).or_default().hold(resume)
    }

    /// The latest watermark that the runner can have for the stage during a turn on `from`.
    pub fn reported(&self, from: &Resume) -> Timestamp {
        let stages = lock(&HOLDS);
        let reported = stages.get(&self.id).map_or(Timestamp::MIN, Holds::reported);
        reported.max(from.watermark)
    }

    /// Notes that this bundle has worked on `from`.
    pub fn retire(&self, from: &Resume) -> Option<Hold> {
        (self.runner == Runner::Prism).then_some(Hold(self.id, *from))
    }

    /// Notes that a turn on `from` gives `residual` back. Call it after the turn's last output.
    pub fn defer(&mut self, from: &Resume, residual: &Resume) -> Deferral {
        self.pace.deferred(residual.due);
        let watermark = match lock(&HOLDS).get_mut(&self.id) {
            Some(holds) => holds.report(from, residual),
            None => residual.watermark,
        };
        // The due time may be from before the clock was set back. If not, the residual comes back
        // early, and is deferred again.
        let mut delay = residual.due.since(now() + self.turn_began.set_back());
        // Restrictions that take their turns together each see the others' old watermarks. Without
        // a second report, windows would close a whole interval late.
        // And the one that held this back may end, with no residual to report on.
        if watermark < residual.watermark {
            let advanced = from.watermark < residual.watermark;
            delay = delay.min(if advanced {
                REPORT_AGAIN
            } else {
                10 * REPORT_AGAIN
            });
        }
        let watermark = watermark.min(self.runner.latest_watermark());
        Deferral { watermark, delay }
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
