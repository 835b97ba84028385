//! A Watch's settings, and the rules that take an input from one round to the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::seen::SeenSet;
use super::{KeyHash, Outputs, Polling, Promise, Round, Termination};
use crate::{Error, ErrorKind, Result, Resume, Ticket, Timestamp};

/// How the interval spaces polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cadence {
    /// From the end of one poll to the start of the next.
    Pause,
    /// Poll `n` is due `n` intervals after the start. Missed polls are made up at once.
    Ticks,
}

/// Which keys are remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dedup {
    /// None: every poll emits all that it lists.
    Off,
    /// All, at 16 bytes each.
    AllKeys,
    /// Those within `lateness` of the newest event time, at 24 bytes each. An output further behind
    /// is taken as seen.
    TimestampCursor {
        /// How far outputs may be out of order.
        lateness: Duration,
    },
}

impl Dedup {
    /// The event time before which keys are retired and outputs dropped.
    pub(super) fn floor(self, newest: Option<Timestamp>) -> Option<Timestamp> {
        match self {
            Self::TimestampCursor { lateness } => newest.map(|newest| newest - lateness),
            Self::Off | Self::AllKeys => None,
        }
    }
}

/// The present, twice: a user may give termination conditions a clock of their own.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    /// Schedules polls.
    pub wall: Timestamp,
    /// Is shown to the termination condition.
    pub termination: Timestamp,
}

impl From<Timestamp> for Clocks {
    fn from(now: Timestamp) -> Self {
        Self {
            wall: now,
            termination: now,
        }
    }
}

/// The settings of a Watch over inputs of type `I`.
///
/// ```
/// use std::time::Duration;
/// use wellhead_core::watch::{Promise, WatchSpec};
/// use wellhead_core::{Ticket, Timestamp};
///
/// let spec = WatchSpec::every(Duration::from_secs(5));
/// let now = Timestamp::from_micros(0);
/// let polling = spec.initial(&"input", Timestamp::MIN, now.into(), Ticket(0))?;
///
/// let mut round = spec.open_round(&polling, now)?;
/// round.offer(b"a", now, || "first");
/// round.offer(b"a", now, || "again");
/// let polled = spec.close_round(round, Promise::Inferred, now.into(), Ticket(1))?;
/// assert_eq!(polled.outputs.len(), 1);
/// assert_eq!(polled.residual.map(|next| next.seen_keys()), Some(1));
/// # Ok::<(), wellhead_core::Error>(())
/// ```
pub struct WatchSpec<I> {
    /// The time between polls of one input.
    pub interval: Duration,
    /// What the interval measures.
    pub cadence: Cadence,
    /// The wall time of the first poll, or `None` for when the input arrives.
    pub start: Option<Timestamp>,
    /// When to stop.
    pub termination: Termination<I>,
    /// Which keys are remembered.
    pub dedup: Dedup,
    /// How keys are hashed.
    pub hash: KeyHash,
}

/// The result of a round.
#[derive(Debug)]
pub struct Polled<O> {
    /// What to emit, oldest first, before the residual's watermark is announced.
    pub outputs: Outputs<O>,
    /// How many of them lie behind the watermark that the round began with.
    pub late: usize,
    /// How to poll on, or `None` if this round was the last.
    pub residual: Option<Polling>,
}

impl<I> WatchSpec<I> {
    /// Polls for ever with a pause of `interval`, and remembers every key.
    pub fn every(interval: Duration) -> Self {
        Self {
            interval,
            cadence: Cadence::Pause,
            start: None,
            termination: Termination::Never,
            dedup: Dedup::AllKeys,
            hash: KeyHash::default(),
        }
    }

    /// The restriction of an input that has just arrived, with the event time `watermark`.
    pub fn initial(
        &self,
        input: &I,
        watermark: Timestamp,
        now: Clocks,
        ticket: Ticket,
    ) -> Result<Polling> {
        Ok(Polling {
            resume: Resume {
                ticket,
                due: self.start.unwrap_or(now.wall),
                watermark,
            },
            hash: self.hash,
            newest: None,
            termination: self.termination.for_new_input(now.termination, input)?,
            seen: Arc::default(),
        })
    }

    /// The same work, due no later than one interval from `now` once the start has passed.
    pub fn rescheduled(&self, polling: &Polling, now: Timestamp) -> Polling {
        let mut same = polling.clone();
        if self.cadence == Cadence::Pause {
            let from = self.start.map_or(now, |start| start.max(now));
            same.resume.due = polling.resume.due_within(from, self.interval);
        }
        same
    }

    /// Begins the round after `from`. Pass it to a poll function, then to [`Self::close_round`].
    pub fn open_round<'a, O>(&self, from: &'a Polling, now: Timestamp) -> Result<Round<'a, O>> {
        if from.hash != self.hash {
            return Err(Error::new(
                ErrorKind::State,
                format!(
                    "the stored keys of this Watch were hashed with {:?}, but it is set to {:?} \
                     and would emit everything again. Resume with the stored hash.",
                    from.hash, self.hash
                ),
            ));
        }
        Ok(Round {
            from,
            dedup: self.dedup,
            time: match self.cadence {
                Cadence::Pause => now,
                Cadence::Ticks => from.resume.due,
            },
            keys: HashMap::new(),
            outputs: Vec::new(),
        })
    }

    /// Ends a round. `now` is read after the poll, so that a slow poll counts toward termination.
    pub fn close_round<O>(
        &self,
        round: Round<'_, O>,
        promise: Promise,
        now: Clocks,
        ticket: Ticket,
    ) -> Result<Polled<O>> {
        let Round {
            from,
            keys,
            mut outputs,
            ..
        } = round;
        outputs.sort_by_key(|output| output.timestamp);

        let mut termination = from.termination.clone();
        if !outputs.is_empty() {
            self.termination
                .on_seen_new_output(now.termination, &mut termination)?;
        }
        self.termination.on_poll_complete(&mut termination)?;

        let newest = match self.dedup {
            Dedup::TimestampCursor { .. } => from.newest.max(outputs.last().map(|o| o.timestamp)),
            Dedup::Off | Dedup::AllKeys => None,
        };
        let floor = self.dedup.floor(newest);
        let watermark = match promise {
            Promise::Complete => Timestamp::MAX,
            Promise::Watermark(watermark) => watermark,
            Promise::Inferred => (outputs.first().map(|output| output.timestamp))
                .or(floor)
                .unwrap_or(Timestamp::MIN),
        };
        let last = self
            .termination
            .can_stop_polling(now.termination, &termination)?
            || watermark == Timestamp::MAX
            || newest == Some(Timestamp::MAX);

        let due = match self.cadence {
            Cadence::Pause => now.wall + self.interval,
            Cadence::Ticks => from.resume.due + self.interval,
        };
        let residual = (!last).then(|| Polling {
            resume: from.resume.next(ticket, due, watermark),
            hash: from.hash,
            newest,
            termination,
            seen: remember(&from.seen, keys, floor),
        });
        Ok(Polled {
            late: outputs.partition_point(|output| output.timestamp < from.resume.watermark),
            outputs: outputs.into(),
            residual,
        })
    }
}

fn remember(
    seen: &Arc<SeenSet>,
    keys: HashMap<u128, Timestamp>,
    floor: Option<Timestamp>,
) -> Arc<SeenSet> {
    if keys.is_empty() {
        return Arc::clone(seen);
    }
    let mut added: Vec<_> = keys.into_iter().collect();
    added.sort_unstable();
    Arc::new(match floor {
        Some(floor) => seen.with_retiring(&added, floor),
        None => seen.with(&added),
    })
}
