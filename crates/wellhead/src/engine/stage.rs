//! One transform on one worker, and what its bundles have to know of each other.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use wellhead_core::holds::Holds;
use wellhead_core::pacing::BundlePace;
use wellhead_core::runner::RunnerProfile;
use wellhead_core::{Resume, Timestamp};

use super::{Clock, SharedSession};
use crate::status::Monitor;
use crate::system::lock;

/// Names one transform in one run of a pipeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StageId {
    /// The same for all transforms of the pipeline.
    pub job: u64,
    /// Unique to the transform and the run.
    pub transform: u64,
}

/// When each stage's latest bundle wants to carry on.
static FIRST_DUE: Mutex<BTreeMap<StageId, Timestamp>> = Mutex::new(BTreeMap::new());

/// The restrictions of each stage whose runner needs holds. They outlive DoFn instances.
static HOLDS: Mutex<BTreeMap<StageId, Holds>> = Mutex::new(BTreeMap::new());

/// Where a transform's turns run.
pub struct Stage {
    /// Its name.
    pub id: StageId,
    /// What its runner needs.
    pub runner: RunnerProfile,
    /// What paces its turns.
    pub clock: Clock,
    /// Where it stores its progress, if it does.
    pub session: Option<SharedSession>,
    /// What follows its turns.
    pub monitor: Monitor,
    /// Whether the job has been asked to stop. Turns then only give their restrictions back, so the
    /// watermark stays where it is, and no window closes early.
    pub is_stopping: fn() -> bool,
}

impl Stage {
    /// A stage that nothing stops, and whose monitor nothing reads.
    pub fn new(
        id: StageId,
        runner: RunnerProfile,
        clock: Clock,
        session: Option<SharedSession>,
    ) -> Self {
        Self {
            id,
            runner,
            clock,
            session,
            monitor: Monitor::default(),
            is_stopping: || false,
        }
    }

    /// A stage of the driver or the test kit.
    pub fn own(clock: Clock, session: Option<SharedSession>) -> Self {
        Self::new(StageId::default(), RunnerProfile::DRIVER, clock, session)
    }

    /// Notes a new restriction, before the runner can see it. A turn does so for its residual.
    ///
    /// Gives the stage's watermark, if that has overtaken the restriction's already.
    pub fn hold_watermark(&self, resume: &Resume) -> Option<Timestamp> {
        if !self.runner.needs_holds {
            return None;
        }
        lock(&HOLDS).entry(self.id).or_default().hold(resume)
    }

    /// Call this once the bundle that worked on the restrictions is committed.
    pub(super) fn release(&self, worked_on: &[Resume]) {
        let mut stages = lock(&HOLDS);
        if let Some(holds) = stages.get_mut(&self.id) {
            worked_on.iter().for_each(|resume| holds.release(resume));
            if holds.is_empty() {
                stages.remove(&self.id);
            }
        }
    }

    /// The latest watermark that the runner can have for the stage during a turn on `from`.
    pub(super) fn reported(&self, from: &Resume) -> Timestamp {
        self.last_reported().max(from.watermark)
    }

    /// The latest watermark that has been reported to a runner which needs holds.
    pub(super) fn last_reported(&self) -> Timestamp {
        (lock(&HOLDS).get(&self.id)).map_or(Timestamp::MIN, Holds::reported)
    }

    /// The watermark to report with `residual`, which came of a turn on `from`.
    pub(super) fn report(&self, from: &Resume, residual: &Resume) -> Timestamp {
        match lock(&HOLDS).get_mut(&self.id) {
            Some(holds) => holds.report(from, residual),
            None => residual.watermark,
        }
    }

    /// How long to sleep at the end of a bundle with this `pace`.
    pub(super) fn idle_sleep(&self, pace: &BundlePace) -> Duration {
        if self.runner.longest_idle_sleep.is_zero() {
            return Duration::ZERO;
        }
        let mut first_due = lock(&FIRST_DUE);
        match pace.first_due() {
            Some(due) => first_due.insert(self.id, due),
            None => first_due.remove(&self.id),
        };
        let job = first_due.iter().filter(|(id, _)| id.job == self.id.job);
        let sleep = pace.idle_sleep(job.map(|(_, due)| *due), self.clock.now());
        sleep.min(self.runner.longest_idle_sleep)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        lock(&FIRST_DUE).remove(&self.id);
    }
}
