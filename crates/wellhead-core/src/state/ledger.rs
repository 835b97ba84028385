//! Holds each turn's change back until the work on its records is done.
//!
//! Behind a shuffle only the watermark at the end of the work can show that. A record holds it at
//! its own time in a plain shuffle, and at the end of its window in a grouping. Steps may change
//! both, so each *level* of shuffles notes its *horizon*: the latest such time of all that went in.
//! A turn waits for the watermark to pass the first level's horizon. Its records have then reached
//! the second level, whose horizon it waits for next.
//!
//! Within a level, a turn also waits for the sessions that were open when it came, however they grow,
//! and for the *hold* of a step that keeps records unseen.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::CommitPolicy;
use super::open_sessions::{OpenSessions, SessionWindow};
use crate::Timestamp;

/// Names one turn in a [`Ledger`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry(pub u64);

#[derive(Clone, Copy, Debug)]
enum Progress {
    /// Its bundle is still running. It has the watermark to pass, if it emitted anything.
    Emitting(Option<Timestamp>),
    Travelling {
        level: usize,
        until: Timestamp,
        /// How many batches of sessions had gone into the level when it came.
        batches: u64,
        /// When its hold is over by the clock, once that has begun.
        held_until: Option<Duration>,
    },
    Done,
}

#[derive(Debug)]
struct Level {
    horizon: Timestamp,
    hold: Duration,
    sessions: OpenSessions,
}

impl Level {
    /// For a turn that is to wait here, and `until` at least.
    fn entered(&self, level: usize, until: Timestamp) -> Progress {
        Progress::Travelling {
            level,
            until: until.max(after(self.horizon)),
            batches: self.sessions.batches,
            held_until: None,
        }
    }
}

/// What a turn in a [`Ledger`] waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Its bundle, to be delivered.
    Bundle,
    /// The watermark at the end of the work.
    Watermark {
        /// Where its records are.
        level: usize,
        /// How far the watermark has to come.
        until: Timestamp,
    },
    /// A hold, to pass.
    Hold {
        /// Where its records are.
        level: usize,
    },
    /// The end of the job.
    End,
    /// It can be released.
    Nothing,
}

/// What may be stored now, in one transaction.
#[derive(Debug, PartialEq, Eq)]
pub struct Release<T> {
    /// The changes, each element's in their order.
    pub changes: Vec<T>,
    /// Every window that ends before this time has been written whole. Some of its records may lie
    /// before the stored marks, so a restart must not write it again.
    pub frontier: Option<Timestamp>,
}

/// The turns whose changes are not stored yet. An *element* is what the splittable DoFn works on: one
/// split or input, or all the splits of a counted read.
///
/// A change leaves only after all earlier ones of its element, so the order in which a runner reports
/// bundles cannot move a position back, or past work that is not done.
///
/// ```
/// use wellhead_core::Timestamp;
/// use wellhead_core::state::{Ledger, CommitPolicy};
///
/// let mut ledger = Ledger::new(CommitPolicy::Fused, None);
/// let first = ledger.record(0, "first", Some(Timestamp::MIN));
/// let second = ledger.record(0, "second", Some(Timestamp::MIN));
/// ledger.delivered(second);
/// assert!(ledger.release().changes.is_empty());
/// ledger.delivered(first);
/// assert_eq!(ledger.release().changes, ["first", "second"]);
/// ```
#[derive(Debug)]
pub struct Ledger<T> {
    policy: CommitPolicy,
    entries: BTreeMap<Entry, (usize, Progress, T)>,
    next: u64,
    levels: Vec<Level>,
    /// How far the watermark at the end of the work is known to have come.
    passed: Timestamp,
    /// The frontier of the run before.
    inherited: Option<Timestamp>,
    /// Beyond this the watermark is no promise: an element was stopped there, and let it go.
    ceiling: Timestamp,
    abandoned: bool,
}

/// Runners keep watermarks and timers in milliseconds.
fn whole_millis(time: Timestamp) -> Timestamp {
    Timestamp::from_micros(time.micros().div_euclid(1000) * 1000)
}

/// The first watermark that has passed `time`.
fn after(time: Timestamp) -> Timestamp {
    whole_millis(time) + Duration::from_millis(1)
}

impl<T> Ledger<T> {
    /// An empty ledger, after a run that stored `frontier`.
    pub fn new(policy: CommitPolicy, frontier: Option<Timestamp>) -> Self {
        let (levels, closes_windows) = match policy {
            CommitPolicy::Watermark {
                levels,
                closes_windows,
                ..
            } => (levels, closes_windows),
            CommitPolicy::Fused | CommitPolicy::End => (0, false),
        };
        Self {
            policy,
            entries: BTreeMap::new(),
            next: 0,
            levels: Vec::from_iter((0..levels.max(1)).map(|_| Level {
                horizon: Timestamp::MIN,
                hold: Duration::ZERO,
                sessions: OpenSessions::default(),
            })),
            passed: Timestamp::MIN,
            inherited: frontier.filter(|_| closes_windows),
            ceiling: Timestamp::MAX,
            abandoned: false,
        }
    }

    /// When it takes the work on a turn's records for done.
    pub fn policy(&self) -> CommitPolicy {
        self.policy
    }

    /// The watermark with which every element starts, so that written windows are closed again.
    pub fn first_watermark(&self) -> Timestamp {
        self.inherited.unwrap_or(Timestamp::MIN)
    }

    /// Whether elements may emit. They may not until [`Self::first_watermark`] has got through.
    pub fn is_open(&self) -> bool {
        self.passed >= self.first_watermark()
    }

    /// Notes a turn, before the runner can see its residual.
    ///
    /// If it emitted anything, `reported` is the latest watermark that the runner may have had by
    /// then. Late records hold no watermark back, but keep it from moving on.
    pub fn record(&mut self, element: usize, change: T, reported: Option<Timestamp>) -> Entry {
        let entry = Entry(self.next);
        self.next += 1;
        let progress = Progress::Emitting(reported.map(after));
        self.entries.insert(entry, (element, progress, change));
        entry
    }

    /// Forgets a turn that is being made again.
    pub fn withdraw(&mut self, entry: Entry) {
        self.entries.remove(&entry);
    }

    /// Notes that an element has reached a bound or a stop condition, with this last promise.
    pub fn stopped_at(&mut self, watermark: Timestamp) {
        self.ceiling = self.ceiling.min(watermark);
    }

    /// Notes that the runner has taken the outputs of the bundle of `entry`.
    pub fn delivered(&mut self, entry: Entry) {
        if let Some((_, progress, _)) = self.entries.get_mut(&entry)
            && let Progress::Emitting(until) = *progress
        {
            *progress = match (self.policy, until) {
                (CommitPolicy::Fused, _) | (_, None) => Progress::Done,
                (CommitPolicy::End, Some(_)) => *progress,
                (CommitPolicy::Watermark { .. }, Some(until)) => self.levels[0].entered(0, until),
            };
        }
    }

    /// Notes that something which holds the watermark until `time` is going into `level`, where a
    /// step may keep it for `hold` more.
    pub fn saw(&mut self, level: usize, time: Timestamp, hold: Duration) {
        if let Some(level) = self.levels.get_mut(level) {
            (level.horizon, level.hold) = (level.horizon.max(time), level.hold.max(hold));
        }
    }

    /// Like [`Self::saw`] for the first level, where it is known to come of the bundle with these
    /// turns. They must not have been delivered.
    pub fn saw_in_bundle(&mut self, entries: &[Entry], time: Timestamp) {
        for entry in entries {
            if let Some((_, Progress::Emitting(Some(until)), _)) = self.entries.get_mut(entry) {
                *until = after(time).max(*until);
            }
        }
    }

    /// Notes that elements in these windows are going into a grouping in sessions at `level`.
    pub fn saw_sessions(&mut self, level: usize, windows: impl IntoIterator<Item = SessionWindow>) {
        if let Some(level) = self.levels.get_mut(level) {
            level.sessions.add(windows);
        }
    }

    /// Notes that a bundle of the job has failed, so that the watermark proves nothing any more.
    /// Prism drops that bundle's elements, and lets the watermark go a moment before it ends the job.
    pub fn abandon(&mut self) {
        self.abandoned = true;
    }

    /// Whether a bundle has failed. The end of the job then proves nothing either.
    pub fn is_abandoned(&self) -> bool {
        self.abandoned
    }

    /// Whether no turn is waiting.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether turns are waiting that the clock may let go, with no news of the watermark.
    pub fn waits_for_clock(&self) -> bool {
        !self.is_empty() && self.levels.iter().any(|level| !level.hold.is_zero())
    }

    /// How far the watermark at the end of the work is known to have come.
    pub fn watermark(&self) -> Timestamp {
        self.passed
    }

    /// The next watermark whose arrival at the end of the work would make a difference. `now` is the
    /// reading of a clock that is never set.
    pub fn awaited(&self, now: Duration) -> Option<Timestamp> {
        let travelling = self.entries.values().filter_map(|entry| match entry.1 {
            Progress::Travelling {
                until, held_until, ..
            } => Some(until).filter(|_| held_until <= Some(now)),
            Progress::Emitting(_) | Progress::Done => None,
        });
        let awaited = travelling.chain(self.inherited.filter(|_| !self.is_open()));
        awaited.min().filter(|_| !self.abandoned)
    }

    /// Notes that the watermark at the end of the work has reached `watermark`, and that all work
    /// which had begun by `now` is done.
    pub fn passed(&mut self, mut watermark: Timestamp, now: Duration) {
        if self.abandoned {
            return;
        }
        if self.policy.stamps_bundles() {
            // A window is never taken for written without the turns that it came of.
            for (_, progress, _) in self.entries.values() {
                if let Progress::Emitting(Some(until)) = *progress {
                    watermark = watermark.min(until - Duration::from_millis(1));
                }
            }
        }
        self.passed = self.passed.max(watermark);
        let open = (self.levels.iter_mut()).map(|level| level.sessions.close(self.passed));
        let oldest_open = Vec::from_iter(open);
        for (_, progress, _) in self.entries.values_mut() {
            while let Progress::Travelling {
                level,
                until,
                batches,
                held_until,
            } = progress
                && *until <= self.passed
                && *held_until <= Some(now)
            {
                let hold = self.levels[*level].hold;
                if let Some((_, expiry)) = oldest_open[*level].filter(|it| it.0 <= *batches) {
                    *until = after(expiry);
                    // At the end of time there is no later watermark.
                    break;
                } else if held_until.is_none() && !hold.is_zero() {
                    (*until, *held_until) = (after(*until + hold), Some(now.saturating_add(hold)));
                } else {
                    let next = self.levels.get(*level + 1);
                    *progress = next.map_or(Progress::Done, |it| it.entered(*level + 1, *until));
                }
            }
        }
    }

    /// The turn that has waited for longest.
    pub fn oldest(&self) -> Option<(&T, Wait)> {
        let (_, (_, progress, change)) = self.entries.first_key_value()?;
        let wait = match *progress {
            Progress::Emitting(Some(_)) if self.policy == CommitPolicy::End => Wait::End,
            Progress::Emitting(_) => Wait::Bundle,
            Progress::Travelling {
                level,
                held_until: Some(_),
                ..
            } => Wait::Hold { level },
            Progress::Travelling { level, until, .. } => Wait::Watermark { level, until },
            Progress::Done => Wait::Nothing,
        };
        Some((change, wait))
    }

    /// The change of a turn that is still waiting.
    pub fn change_of(&mut self, entry: Entry) -> Option<&mut T> {
        self.entries.get_mut(&entry).map(|it| &mut it.2)
    }

    /// Takes the changes that are safe to store.
    pub fn release(&mut self) -> Release<T> {
        self.release_if(|_| true)
    }

    /// Takes those of them that are `wanted`, and wait behind none that is not.
    pub fn release_if(&mut self, wanted: impl Fn(&T) -> bool) -> Release<T> {
        let (mut blocked, mut safe) = (HashSet::new(), Vec::new());
        for (&entry, (element, progress, change)) in &self.entries {
            match progress {
                Progress::Done if !blocked.contains(element) && wanted(change) => safe.push(entry),
                _ => drop(blocked.insert(element)),
            }
        }
        let changes = safe.iter().filter_map(|entry| self.entries.remove(entry));
        let changes = changes.map(|(_, _, change)| change).collect();
        let frontier = whole_millis(self.passed.min(self.ceiling)).max(self.first_watermark());
        let closes_windows = matches!(
            self.policy,
            CommitPolicy::Watermark {
                closes_windows: true,
                ..
            }
        );
        Release {
            changes,
            frontier: Some(frontier).filter(|&time| closes_windows && time > Timestamp::MIN),
        }
    }

    /// Takes every change, once the job has done all its work. Nothing will be read again, so no
    /// window need stay closed.
    pub fn release_all(&mut self) -> Release<T> {
        let entries = std::mem::take(&mut self.entries).into_values();
        Release {
            changes: entries.map(|(_, _, change)| change).collect(),
            frontier: None,
        }
    }
}
