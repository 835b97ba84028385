//! One run of a job with state: restores its elements, follows their turns, and stores what is safe.

mod outputs;
mod record;
mod restore;
mod status;

use std::sync::Arc;
use std::time::Duration;

use wellhead_core::state::{Change, CommitPolicy, Entry, Ledger, Release, SessionWindow};
use wellhead_core::{Result, Resume, Timestamp};

use super::State;
use super::elements::Elements;
use super::file::refusal;
use super::files::Committed;
use super::splits::{Split, Update};
use super::store::{Expiry, Store};
use crate::status::{End, Monitor};
use crate::system::now;
use outputs::{Output, Readiness};

pub use record::ReadProgress;
pub use restore::HeldOutputs;

struct Turn<A> {
    /// For each split of its element, unless it changes none.
    changes: Vec<Option<Change>>,
    acknowledgement: Option<A>,
    /// As for [`Ledger::record`].
    reported: Option<Timestamp>,
    residual: Option<Resume>,
    stopped_at: Option<Timestamp>,
}

/// A turn in the ledger, which may outlast its element.
struct Recorded<A> {
    splits: Arc<[Split]>,
    turn: Turn<A>,
    /// When it was entered.
    time: Timestamp,
    /// When it ended an element that is to be forgotten.
    finished: Option<Timestamp>,
}

impl<A> Recorded<A> {
    fn updates(&self) -> impl Iterator<Item = Update<'_>> {
        let updates = self.splits.iter().enumerate().map(|(place, split)| Update {
            split,
            change: self.turn.changes.get(place).and_then(Option::as_ref),
            finished: self.finished,
        });
        updates.filter(|update| update.change.is_some() || update.finished.is_some())
    }
}

/// A run's hold on its state. `A` is whatever acknowledges a turn; it comes back once that turn's
/// change is on the disk.
///
/// Restore each restriction, [prepare](Self::prepare) before a turn, record each turn before the
/// runner can see its residual, and say when it is [delivered](Self::delivered). Until then the file
/// is not changed. After a failed write every further call fails.
pub struct Session<A> {
    /// They are closed before the store lets go of the name.
    outputs: Vec<Output>,
    store: Store,
    ledger: Ledger<Recorded<A>>,
    elements: Elements,
    /// What waits for no record, such as where a split starts. Any write stores it first.
    urgent: Vec<(Split, Option<Change>)>,
    /// The id of the source or poll function.
    source: String,
    was_unmoved: bool,
    first_watermark: Timestamp,
    failure: Option<String>,
    /// The bundles that may be adding rows to files.
    open_bundles: usize,
    /// The latest event time that a bundle was given.
    time_of_reading: Timestamp,
    /// The paths that are to be emitted, each with the number of its writer.
    published: Vec<(usize, String)>,
    /// Whether files that do not go by window are due at once.
    is_stopping: bool,
    monitor: Monitor,
    /// What the monitor calls the steps at each level of shuffles.
    steps: Vec<String>,
}

impl<A> Session<A> {
    /// Takes `state` for a run of the source or poll function whose id is `source`. The name may
    /// also be stored with the id `alias`.
    pub fn open(
        state: &State,
        source: &str,
        alias: Option<&str>,
        policy: CommitPolicy,
    ) -> Result<Self> {
        let store = Store::open(state, source, alias)?;
        Ok(Self {
            ledger: Ledger::new(policy, store.frontier),
            was_unmoved: store.is_unmoved,
            first_watermark: store.frontier.unwrap_or(Timestamp::MIN),
            store,
            elements: Elements::default(),
            urgent: Vec::new(),
            source: source.to_owned(),
            failure: None,
            outputs: Vec::new(),
            open_bundles: 0,
            time_of_reading: Timestamp::MIN,
            published: Vec::new(),
            is_stopping: false,
            monitor: Monitor::default(),
            steps: Vec::new(),
        })
    }

    /// The id and the details that are stored with the name, unless it has no progress.
    pub fn stored(&self) -> Option<(&str, &str)> {
        Some((self.store.stored_source()?, &self.store.details))
    }

    /// Whether earlier runs stored nothing but the first cursors of inputs.
    pub fn was_unmoved(&self) -> bool {
        self.was_unmoved
    }

    /// Deletes those cursors at once, if they are all that is stored. Nothing may be restored yet.
    pub fn forget_first_cursors(&mut self) -> Result<()> {
        self.store.clears = self.store.is_unmoved;
        self.write(&[], &[])
    }

    /// Has the first write store `details` with the name.
    pub fn describe(&mut self, details: String) {
        self.store.details = details;
    }

    /// Stores what has to be on the disk before a turn: the name, and where inputs start. It fails
    /// if a write has, or if the file is gone.
    pub fn prepare(&mut self) -> Result<()> {
        self.check_files()?;
        if self.urgent.is_empty() && self.store.is_current() {
            return self.check().and_then(|()| self.store.check_path());
        }
        self.write(&[], &[])
    }

    /// Notes that the runner has taken the outputs of these turns.
    pub fn delivered(&mut self, entries: &[Entry]) -> Result<Vec<A>> {
        for &entry in entries {
            self.ledger.delivered(entry);
        }
        let stored = self.store_what_is_ready();
        self.note_wait();
        stored.inspect_err(|error| {
            self.failure.get_or_insert(error.to_string());
            self.monitor.fail(error);
        })
    }

    /// Commits all that is done, in a job that is to stop. The files of open windows stay open.
    pub fn stop(&mut self) -> Result<Vec<A>> {
        self.is_stopping = true;
        self.delivered(&[])
    }

    fn store_what_is_ready(&mut self) -> Result<Vec<A>> {
        self.check()?;
        let files = match self.readiness()? {
            Readiness::Positions => Vec::new(),
            Readiness::PositionsAndFiles => self.close_files(Some(self.ledger.watermark()))?,
            Readiness::EmptyTurns => {
                let mut release = self.ledger.release_if(|it| it.turn.reported.is_none());
                release.frontier = self.store.frontier;
                return self.store(release, Vec::new());
            }
        };
        let mut release = self.ledger.release();
        // Once all elements have ended, the watermark closes windows that a later run may have more for.
        release
            .frontier
            .take_if(|_| !self.elements.any_unfinished());
        self.store(release, files)
    }

    /// As [`Ledger::policy`].
    pub fn policy(&self) -> CommitPolicy {
        self.ledger.policy()
    }

    /// As [`Ledger::saw`].
    pub fn saw(&mut self, level: usize, time: Timestamp, hold: Duration) {
        self.ledger.saw(level, time, hold);
    }

    /// As [`Ledger::saw_in_bundle`].
    pub fn saw_in_bundle(&mut self, entries: &[Entry], time: Timestamp) {
        self.ledger.saw_in_bundle(entries, time);
    }

    /// As [`Ledger::saw_sessions`].
    pub fn saw_sessions(&mut self, level: usize, windows: impl IntoIterator<Item = SessionWindow>) {
        self.ledger.saw_sessions(level, windows);
    }

    /// As [`Ledger::awaited`], or the end of a window that has files.
    pub fn awaited(&self, now: Duration) -> Option<Timestamp> {
        let files = self.first_window_end();
        let files = files.filter(|&end| end > self.ledger.watermark());
        self.ledger.awaited(now).into_iter().chain(files).min()
    }

    /// Whether the gate has to look at what is awaited again, even after a turn that has no entry.
    pub fn needs_tick(&self) -> bool {
        self.ledger.waits_for_clock() || self.first_window_end().is_some()
    }

    /// The time before which the last run closed all windows.
    pub fn first_watermark(&self) -> Timestamp {
        self.first_watermark
    }

    /// As [`Ledger::is_open`].
    pub fn is_open(&self) -> bool {
        self.ledger.is_open()
    }

    /// As [`Ledger::passed`].
    pub fn passed(&mut self, watermark: Timestamp, now: Duration) -> Result<Vec<A>> {
        self.ledger.passed(watermark, now);
        self.delivered(&[])
    }

    /// As [`Ledger::abandon`].
    pub fn abandon(&mut self) {
        self.ledger.abandon();
        if self.writes_files() {
            let why = "a bundle has failed, and its rows may be in files that are still open. None \
                       of those is published. Run the job again.";
            self.failure.get_or_insert(why.into());
        }
    }

    /// Stores everything, because the job has done all its work, and lets go of the name.
    pub fn finish(mut self) -> Result<Vec<A>> {
        self.store_all()
    }

    /// The same, but it keeps the name.
    pub fn store_all(&mut self) -> Result<Vec<A>> {
        if self.ledger.is_abandoned() && !self.writes_files() {
            return Ok(Vec::new());
        }
        if self.elements.any_running() {
            return Err(refusal(
                "the runner ended the job before its source had ended, so the last of its work is \
                 not stored as done",
            ));
        }
        self.check()?;
        let (files, release) = (self.close_files(None)?, self.ledger.release_all());
        let acknowledgements = self.store(release, files)?;
        self.note_wait();
        self.monitor.end(End::Finished);
        Ok(acknowledgements)
    }

    /// Fails if a write has.
    fn check(&self) -> Result<()> {
        self.failure
            .as_ref()
            .map_or(Ok(()), |why| Err(refusal(why)))
    }

    fn store(
        &mut self,
        release: Release<Recorded<A>>,
        files: Vec<Vec<Committed>>,
    ) -> Result<Vec<A>> {
        let (turns, frontier) = (release.changes, release.frontier);
        // An acknowledgement moves the source's own position, which needs the frontier as a mark does.
        let frontier_matters = match frontier {
            Some(_) => turns.iter().any(|done| done.turn.reported.is_some()),
            None => self.store.frontier.is_some(),
        };
        let has_updates = turns.iter().flat_map(Recorded::updates).next().is_some();
        if has_updates || frontier_matters || files.iter().flatten().next().is_some() {
            self.store.frontier = frontier;
            self.write(&turns, &files)?;
            self.monitor.note_commit();
            self.publish(files)?;
        } else {
            self.prepare()?;
        }
        for done in turns.iter().filter(|done| done.turn.residual.is_none()) {
            for split in done.splits.iter() {
                self.store.pieces.remove(split);
            }
        }
        let turns = turns.into_iter();
        Ok(turns.filter_map(|done| done.turn.acknowledgement).collect())
    }

    /// Writes what is urgent, and then `turns`. Only a write of turns forgets finished splits: the
    /// inputs that a run begins with have come again by then.
    fn write(&mut self, turns: &[Recorded<A>], files: &[Vec<Committed>]) -> Result<()> {
        self.check()?;
        let urgent = std::mem::take(&mut self.urgent);
        let first = urgent.iter().map(|(split, change)| Update {
            split,
            change: change.as_ref(),
            finished: None,
        });
        let is_being_read = |source: &str| self.elements.is_reading(source);
        let wait = self
            .store
            .state
            .forget_finished_after
            .filter(|_| !turns.is_empty());
        let expiry = wait.map(|wait| Expiry {
            ended_by: now() - wait,
            is_being_read: &is_being_read,
        });
        let all = first.chain(turns.iter().flat_map(Recorded::updates));
        let written = self.store.write(all, files.iter().flatten(), expiry);
        written.inspect_err(|error| self.failure = Some(error.to_string()))
    }
}
