//! What the turns of both primitives share: when to work, what to tell the runner, and what waits for
//! the bundle's commit.

use std::sync::Arc;
use std::time::Duration;

use wellhead_core::pacing::{BundlePace, Due};
use wellhead_core::state::{CommitPolicy, Entry};
use wellhead_core::{Result, Resume, Timestamp};

use super::{CommitTick, Deferral, Notice, Outcome, PendingAcks, Shared, Stage};
use crate::state::Session;
use crate::system::{Reading, lock};

/// How soon a restriction whose watermark was held back by another reports again.
const REPORT_AGAIN: Duration = Duration::from_millis(200);
/// How soon one that has to wait for the session looks again.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// How soon one of a job that is stopping does.
const WHILE_STOPPING: Duration = Duration::from_millis(200);

/// The turns that the runner commits together, or not at all.
#[derive(Clone)]
pub struct Bundle {
    pub(super) stage: Arc<Stage>,
    pub(super) began: Timestamp,
    turns: Shared<Turns>,
}

#[derive(Default)]
struct Turns {
    pace: BundlePace,
    release_on_finalize: Vec<Resume>,
    entries: Vec<Entry>,
    acks: Vec<PendingAcks>,
    /// Whether the session counts it among the bundles that may add rows to files.
    is_admitted: bool,
    /// The event time of all its records, if they get one.
    time: Option<Timestamp>,
    /// The entries that go to the gate.
    ticks: Vec<Entry>,
    /// The shortest delay of a residual.
    next_turn: Option<Duration>,
}

/// A bundle that has finished, and that the runner has yet to commit.
pub struct BundleEnd {
    /// How long to sleep before the runner gets it back.
    pub idle_sleep: Duration,
    stage: Arc<Stage>,
    turns: Turns,
}

impl Stage {
    /// Begins a bundle. Several may run at once.
    pub fn start_bundle(self: &Arc<Self>) -> Bundle {
        Bundle {
            stage: Arc::clone(self),
            began: self.clock.now(),
            turns: Shared::default(),
        }
    }
}

impl Bundle {
    /// Call this after its last turn.
    pub fn finish(self) -> BundleEnd {
        let turns = std::mem::take(&mut *lock(&self.turns));
        BundleEnd {
            idle_sleep: self.stage.idle_sleep(&turns.pace),
            stage: self.stage,
            turns,
        }
    }

    /// Begins a turn on `from`. It sleeps if that is due in a moment.
    pub(super) fn begin(&self, from: Resume) -> Result<Turn> {
        let stage = &self.stage;
        let is_stopping = (stage.is_stopping)();
        let (is_open, policy) = match &stage.session {
            Some(session) => session.with(|session| {
                session.prepare()?;
                Ok((
                    !is_stopping && session.is_open() && self.admit(session, &from)?,
                    session.policy(),
                ))
            })?,
            None => (true, CommitPolicy::Fused),
        };
        let began = Reading::take();
        let phase = if is_stopping {
            Phase::Stopping
        } else if !is_open {
            Phase::AwaitsSession
        } else if stage.runner.is_own || self.is_due(&from) {
            Phase::Due
        } else {
            Phase::Early
        };
        if phase == Phase::Due {
            stage.monitor.begin_turn(&from, began.wall);
        }
        Ok(Turn {
            bundle: self.clone(),
            from,
            phase,
            policy,
            began,
            entry: None,
            overtaken_at: None,
        })
    }

    fn admit(&self, session: &mut Session<PendingAcks>, from: &Resume) -> Result<bool> {
        let mut turns = lock(&self.turns);
        if session.writes_files() && !turns.is_admitted {
            turns.is_admitted = session.admit_bundle()?;
            turns.time = session.time_of_bundle(from.watermark);
            return Ok(turns.is_admitted);
        }
        Ok(true)
    }

    fn is_due(&self, from: &Resume) -> bool {
        let due = (lock(&self.turns).pace).is_due(from.due, self.stage.clock.now());
        if let Due::After(wait) = due {
            self.stage.clock.sleep(wait);
        }
        due != Due::Later
    }
}

impl BundleEnd {
    /// Whether to ask the runner for the bundle's finalization.
    pub fn awaits_commit(&self) -> bool {
        let Turns { entries, acks, .. } = &self.turns;
        self.stage.runner.needs_holds
            || self.turns.is_admitted
            || !entries.is_empty()
            || !acks.is_empty()
    }

    /// The entries of its turns that are on their way to the gate.
    pub fn ticks(&self) -> &[Entry] {
        &self.turns.ticks
    }

    /// How soon the runner is to begin another bundle, if this one has left a residual.
    pub fn next_turn(&self) -> Option<Duration> {
        self.turns.next_turn
    }

    /// Call this once the runner has committed the bundle. It stores what is safe now, and gives the
    /// acknowledgements that were waiting for that.
    pub fn commit(self) -> Result<Vec<PendingAcks>> {
        let mut turns = self.turns;
        self.stage.release(&turns.release_on_finalize);
        if let Some(session) = &self.stage.session
            && (turns.is_admitted || !turns.entries.is_empty())
        {
            let stored = session.if_open(|session| {
                if turns.is_admitted {
                    session.bundle_committed();
                }
                session.delivered(&turns.entries)
            })?;
            turns.acks.extend(stored);
        }
        Ok(turns.acks)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Due,
    /// The runner has handed the restriction back before its time, or its poll is not done.
    Early,
    /// After a restart, nothing is emitted until the windows that were written are closed again.
    /// Nor does a bundle begin to emit while files wait for the others to end.
    AwaitsSession,
    Stopping,
    Finished,
}

/// The side of a turn that faces the runner and the session.
pub(super) struct Turn {
    pub(super) bundle: Bundle,
    pub(super) from: Resume,
    phase: Phase,
    policy: CommitPolicy,
    began: Reading,
    entry: Option<Entry>,
    overtaken_at: Option<Timestamp>,
}

impl Turn {
    /// Whether to work on the restriction, or else only give it back.
    pub(super) fn is_due(&self) -> bool {
        self.phase == Phase::Due
    }

    /// The event time that its records get in place of their own, if they do.
    pub(super) fn time(&self) -> Option<Timestamp> {
        lock(&self.bundle.turns).time
    }

    /// Only gives the restriction back after all. Nothing may have been done with it.
    pub(super) fn postpone(&mut self) {
        self.phase = Phase::Early;
    }

    /// Notes the work that was done, before the runner can see its `residual`. With state, `record`
    /// enters it in the ledger, and gets the latest watermark that the runner can have.
    pub(super) fn record(
        &mut self,
        residual: Option<&Resume>,
        record: impl FnOnce(&mut Session<PendingAcks>, Timestamp) -> Result<Option<Entry>>,
    ) -> Result<()> {
        let stage = &self.bundle.stage;
        if let Some(session) = &stage.session {
            let reported = stage.reported(&self.from);
            self.entry = session.with(|session| record(session, reported))?;
        }
        self.overtaken_at = residual.and_then(|residual| stage.hold_watermark(residual));
        Ok(())
    }

    /// Ends the turn after its last output. `acks` wait for the bundle's commit alone.
    pub(super) fn finish<R>(
        mut self,
        residual: Option<&Resume>,
        acks: Vec<PendingAcks>,
        outcome: &mut Outcome<R>,
    ) {
        let stage = &self.bundle.stage;
        let needs_tick = |session: &Session<_>| match self.phase {
            // The job goes quiet once the gate has come as far as it can.
            Phase::Stopping => {
                (session.awaited(Duration::ZERO)).is_some_and(|it| it <= stage.last_reported())
            }
            _ => session.needs_tick(),
        };
        let asked = |it: &mut Session<_>| Ok(Some((needs_tick(it), it.longest_pause())));
        let asked = (stage.session.as_ref()).and_then(|it| it.if_open(asked).ok()?);
        let (needs_tick, longest_pause) = asked.unwrap_or((false, Duration::MAX));
        outcome.deferral = residual.map(|residual| self.defer_residual(residual, longest_pause));
        (outcome.notices).extend(self.overtaken_at.map(Notice::Overtaken));
        (outcome.notices).extend(acks.first().map(|_| Notice::Acknowledges));
        for notice in &outcome.notices {
            if let Notice::Retried(error) = notice {
                stage.monitor.note_error(error);
            }
        }
        let (run, gap) = ((&self.from, residual), outcome.gap.take());
        (stage.monitor).end_turn(run, self.is_due(), &outcome.metrics, gap);
        let mut turns = lock(&self.bundle.turns);
        turns.acks.extend(acks);
        let delay = outcome.deferral.map(|deferral| deferral.delay);
        turns.next_turn = turns.next_turn.into_iter().chain(delay).min();
        if let Some(residual) = residual.filter(|_| self.is_due()) {
            outcome.note_lag(residual, stage.clock.now());
        }
        if self.is_due() && stage.runner.needs_holds {
            turns.release_on_finalize.push(self.from);
        }
        let (entry, time) = (self.entry, self.from.watermark);
        if !matches!(self.policy, CommitPolicy::Watermark { .. }) {
            turns.entries.extend(entry);
        } else if entry.is_some() || needs_tick || self.phase == Phase::AwaitsSession {
            turns.ticks.extend(entry);
            outcome.tick = Some(CommitTick { entry, time });
        }
        self.phase = Phase::Finished;
    }

    fn defer_residual(&self, residual: &Resume, longest_pause: Duration) -> Deferral {
        let stage = &self.bundle.stage;
        lock(&self.bundle.turns).pace.deferred(residual.due);
        let watermark = stage.report(&self.from, residual);
        // The due time may be from before the clock was set back. If not, the residual comes back
        // early, and is deferred again.
        let mut delay = (residual.due).since(stage.clock.now() + self.began.set_back());
        // Restrictions that take their turns together each see the others' old watermarks. Without
        // a second report, windows would close a whole interval late.
        // And the one that held this back may end, with no residual to report on.
        if watermark < residual.watermark {
            let advanced = self.from.watermark < residual.watermark;
            delay = delay.min(REPORT_AGAIN * if advanced { 1 } else { 10 });
        }
        delay = delay.min(longest_pause);
        match self.phase {
            Phase::AwaitsSession => delay = delay.max(LOOK_AGAIN),
            Phase::Stopping => delay = WHILE_STOPPING,
            _ => {}
        }
        let watermark = watermark.min(Timestamp::MAX - stage.runner.watermark_margin);
        Deferral { watermark, delay }
    }
}

impl Drop for Turn {
    /// The ledger may have this turn already, and the end of the job must not store it.
    fn drop(&mut self) {
        if let Some(session) = self.bundle.stage.session.as_ref().filter(|_| self.is_due()) {
            session.abandon();
        }
    }
}
