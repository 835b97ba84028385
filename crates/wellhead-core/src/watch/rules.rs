//! The rules that take an input from one round to the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::held::Held;
use super::remarks::Remarks;
use super::round::Terms;
use super::{Cadence, Clocks, Dedup, OutputCodec, Outputs, Polling, Promise, Round, WatchSpec};
use crate::retry::{Failing, longest_pause};
use crate::seen::SeenSet;
use crate::{Error, ErrorKind, Result, Resume, Ticket, Timestamp, Timestamped};

/// An input that comes of an aggregate in the global window lies this near the maximum. No clock has
/// put its watermark there.
const END_OF_TIME: Duration = Duration::from_secs(2 * 24 * 3600);

/// The least and the most time between two looks at a poll that runs in the background.
const LOOKS: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(250)];

/// The result of a round.
#[derive(Debug)]
pub struct Polled<O> {
    /// What to emit, oldest first, before the residual's watermark is announced.
    pub outputs: Outputs<O>,
    /// How many of them lie behind the watermark that the round began with.
    pub late: usize,
    /// How many offers were dropped as seen.
    pub dropped: usize,
    /// How many of those the poll function knows to have been new.
    pub skipped: usize,
    /// As for [`Round::note_gap`].
    #[doc(hidden)]
    pub gap: Option<String>,
    /// How to carry on, or `None` if this round was the last.
    pub residual: Option<Polling>,
    /// The last promise of an input whose termination condition came to hold in this round.
    pub stopped_at: Option<Timestamp>,
    /// Where the last round left the input.
    pub(super) last: Option<Polling>,
    /// The key of each output, if this round found it and keys are kept.
    keys: Vec<u128>,
    /// How those keys are kept.
    dedup: Dedup,
    /// Whether the new cursor holds even if outputs are put back.
    cursor_skips_nothing: bool,
}

impl<O> Polled<O> {
    /// Keeps the watermark from passing `ceiling` after the round on `from`. A runner discards a
    /// window's side inputs once the watermark has passed the window.
    pub fn hold_at(&mut self, from: &Polling, ceiling: Timestamp) {
        if let Some(Polling { resume, .. }) = &mut self.residual {
            resume.watermark = resume.watermark.min(ceiling).max(from.resume.watermark);
        }
    }

    /// A round that makes no poll.
    pub fn unpolled(outputs: Outputs<O>, residual: Option<Polling>) -> Self {
        Self {
            outputs,
            late: 0,
            dropped: 0,
            skipped: 0,
            gap: None,
            residual,
            stopped_at: None,
            last: None,
            keys: Vec::new(),
            dedup: Dedup::Off,
            cursor_skips_nothing: false,
        }
    }

    /// The key of the output at `index`, as it is remembered.
    pub(super) fn key(&self, index: usize) -> Option<(u128, Timestamp)> {
        Some((
            *self.keys.get(index)?,
            self.dedup.key_time(self.outputs.get(index)?.timestamp),
        ))
    }
}

#[doc(hidden)]
impl<I> WatchSpec<I> {
    /// The restriction of an input that has just arrived, with the event time `watermark`.
    pub fn initial(
        &self,
        input: &I,
        watermark: Timestamp,
        now: Clocks,
        ticket: Ticket,
    ) -> Result<Polling> {
        let due = self.start.unwrap_or(now.wall);
        Ok(Polling {
            resume: Resume {
                ticket,
                due,
                watermark,
            },
            tick: due,
            hash: self.hash,
            newest: None,
            cursor: None,
            failing: None,
            termination: self.termination.for_new_input(now.termination, input)?,
            held: None,
            seen: Arc::default(),
            delay: None,
        })
    }

    /// The same work, due no later than one pause from `now`, unless it is waiting for the start.
    pub fn rescheduled(&self, polling: &Polling, now: Timestamp) -> Polling {
        let mut same = polling.clone();
        if polling.failing.is_some() {
            same.resume.due = polling.resume.due_within(now, longest_pause(polling.delay));
        } else {
            // Each round moves the tick on, so a later one shows that the start has come.
            let awaited = self.start.filter(|&start| polling.tick <= start);
            let from = awaited.map_or(now, |start| start.max(now));
            same.resume.due = polling.resume.due_within(from, self.pause_of(polling));
        }
        same
    }

    /// The same work, whose poll has run in the background for `so_far` and is not done. Each look
    /// costs a bundle, so they get rarer while the result stays nearly as prompt.
    pub fn awaiting(&self, polling: &Polling, so_far: Duration, now: Timestamp) -> Polling {
        let (mut same, pause) = (polling.clone(), (so_far / 4).clamp(LOOKS[0], LOOKS[1]));
        (same.resume.due, same.delay) = (now + pause, Some(pause));
        same
    }

    /// A delay is for the next poll, so it waits until held outputs are out.
    fn pause_of(&self, polling: &Polling) -> Duration {
        let delay = polling.delay.filter(|_| polling.held.is_none());
        delay.unwrap_or(self.interval)
    }

    /// Makes the round after `from`. It calls `poll`, unless an earlier round held outputs back.
    ///
    /// `clocks` is read again after the poll, so that a slow one counts toward termination.
    pub fn round<O>(
        &self,
        from: &Polling,
        codec: &impl OutputCodec<O>,
        clocks: impl Fn() -> Result<Clocks>,
        ticket: Ticket,
        poll: impl FnOnce(&mut Round<'_, O>) -> Result<Promise>,
    ) -> Result<Polled<O>> {
        let mut next = from.clone();
        next.failing = None;
        let (mut keys, mut gap) = (Vec::new(), None);
        let (mut cursor_skips_nothing, mut stamped_by_poll) = (false, false);
        let (outputs, held, (dropped, skipped)) = match &from.held {
            Some(held) => {
                let (outputs, rest) = held.take(self.max_outputs, codec)?;
                (outputs, rest, (0, 0))
            }
            None => {
                let mut round = self.open_round(from, clocks()?.wall)?;
                let promise = poll(&mut round)?;
                let dropped = (round.dropped, round.skipped);
                (next.delay, gap) = (round.delay, round.gap.take());
                cursor_skips_nothing = round.remarks.cursor_skips_nothing;
                stamped_by_poll = round.remarks.stamped_by_poll;
                let (mut outputs, watermark) =
                    self.close_round(round, promise, &mut next, &mut keys);
                let later = outputs.split_off(self.max_outputs.min(outputs.len()));
                let later = later
                    .iter()
                    .map(|o| Ok((o.timestamp, codec.encode(&o.value)?)));
                let held = Held {
                    outputs: later.collect::<Result<_>>()?,
                    watermark,
                };
                (outputs, held, dropped)
            }
        };
        let polled = Polled {
            late: outputs.partition_point(|output| output.timestamp < from.resume.watermark),
            dropped,
            skipped,
            gap,
            keys,
            dedup: self.dedup,
            cursor_skips_nothing,
            ..Polled::unpolled(outputs.into(), None)
        };
        let emitted = !polled.outputs.is_empty();
        let mut polled = self.conclude(polled, emitted, (from, next), held, clocks()?, ticket)?;
        if let Some(next) = &mut polled.residual
            && stamped_by_poll
            && self.cadence == Cadence::Ticks
            && next.held.is_none()
        {
            next.resume.watermark = next.resume.watermark.max(next.tick);
        }
        Ok(polled)
    }

    /// The round `polled` on `from`, had it found only the outputs at `done`. The others are found
    /// again by the next poll, which gets the same cursor, unless the new one skips nothing.
    pub fn only<O>(
        &self,
        from: &Polling,
        polled: &Polled<O>,
        done: &[usize],
        now: Clocks,
        ticket: Ticket,
    ) -> Result<Polled<O>> {
        let after = (polled.residual.as_ref().or(polled.last.as_ref())).unwrap_or(from);
        let mut next = from.clone();
        // With a delay of zero, what is put back would come again without a pause.
        (next.failing, next.delay) = (None, after.delay.filter(|&delay| delay > self.interval));
        if polled.cursor_skips_nothing {
            next.cursor.clone_from(&after.cursor);
        }
        next.newest = from.newest.min(after.newest);
        let done_keys = done.iter().filter_map(|&index| polled.key(index));
        let done_keys: BTreeMap<_, _> = done_keys.collect();
        next.seen = Arc::new(match self.dedup {
            // The timestamp cursor has not moved on, so the keys that it retired are needed again.
            Dedup::TimestampCursor { .. } => from.seen.exchanging(Vec::new(), done_keys),
            Dedup::Off | Dedup::AllKeys | Dedup::WhileListed => {
                let put_back = (polled.keys.iter()).filter(|key| !done_keys.contains_key(key));
                after.seen.exchanging(put_back.copied().collect(), [])
            }
        });
        let held = from.held.as_deref().cloned().unwrap_or(Held {
            outputs: Vec::new(),
            watermark: Timestamp::MIN,
        });
        let nothing = Polled::unpolled(Outputs::default(), None);
        self.conclude(nothing, !done.is_empty(), (from, next), held, now, ticket)
    }

    /// Gives `polled` its residual, unless the input is done.
    fn conclude<O>(
        &self,
        mut polled: Polled<O>,
        emitted: bool,
        (from, mut next): (&Polling, Polling),
        mut held: Held,
        now: Clocks,
        ticket: Ticket,
    ) -> Result<Polled<O>> {
        // With the last poll made, the watermark follows the held outputs alone.
        let oldest_held = held.outputs.first().map(|&(time, _)| time);
        let within_held =
            |watermark: Timestamp| watermark.min(oldest_held.unwrap_or(Timestamp::MAX));
        let last = self.update_termination(from, &mut next, emitted, now.termination)?;
        if last && held.watermark < Timestamp::MAX {
            polled.stopped_at = Some(from.resume.watermark.max(within_held(held.watermark)));
            held.watermark = Timestamp::MAX;
        }
        let watermark = within_held(held.watermark);
        next.held = oldest_held.map(|_| Arc::new(held));
        next.tick = from.tick + self.interval;
        // The limit is for each interval. One that no list can reach counts as none.
        if emitted && self.max_outputs < isize::MAX.unsigned_abs() {
            next.delay = next.delay.filter(|&delay| delay > self.interval);
        }
        let due = match self.cadence {
            Cadence::Ticks if next.delay.is_none() => next.tick.min(now.wall + self.interval),
            Cadence::Ticks | Cadence::Pause => now.wall + self.pause_of(&next),
        };
        next.resume = from.resume.next(ticket, due, watermark);
        if next.held.is_some() || watermark < Timestamp::MAX {
            self.check_size(&next)?;
            polled.residual = Some(next);
        } else {
            polled.last = Some(next);
        }
        Ok(polled)
    }

    /// How to carry on after the round from `from` failed with `error`, if it is to be tried again.
    pub fn retry(
        &self,
        from: &Polling,
        error: &Error,
        now: Timestamp,
        ticket: Ticket,
    ) -> Option<Polling> {
        let (failing, due) = Failing::after(from.failing, error, self.retry_for, now, ticket)?;
        Some(Polling {
            resume: from.resume.next(ticket, due, Timestamp::MIN),
            failing: Some(failing),
            delay: error.delay(),
            ..from.clone()
        })
    }

    /// Whether `polling` has used three quarters of the size that it may have.
    pub fn nears_limit(&self, polling: &Polling) -> bool {
        polling.size() > self.max_bytes / 4 * 3
    }

    fn open_round<'a, O>(&self, from: &'a Polling, now: Timestamp) -> Result<Round<'a, O>> {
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
        let terms = Terms {
            dedup: self.dedup,
            hash: from.hash,
            time: match self.cadence {
                Cadence::Pause => now,
                Cadence::Ticks => from.tick,
            },
            newest: from.newest,
            cursor: from.cursor.as_deref(),
        };
        Ok(Round::new(terms, &from.seen))
    }

    /// Takes what the poll found into `next`. Gives its outputs, oldest first, and its watermark,
    /// and puts the outputs' keys into `keys`.
    fn close_round<O>(
        &self,
        round: Round<'_, O>,
        promise: Promise,
        next: &mut Polling,
        keys: &mut Vec<u128>,
    ) -> (Vec<Timestamped<O>>, Timestamp) {
        // A first round may find millions, so nothing of their size is kept for longer than it must be.
        drop(round.keys);
        let (mut keyed, remarks) = (round.outputs, round.remarks);
        if remarks.stamped_by_poll && next.resume.watermark < Timestamp::MAX - END_OF_TIME {
            for (output, _) in &mut keyed {
                output.timestamp = output.timestamp.max(next.resume.watermark);
            }
        }
        if !keyed.is_sorted_by_key(|(output, _)| output.timestamp) {
            keyed.sort_by_key(|(output, _)| output.timestamp);
        }
        if self.dedup != Dedup::Off {
            keys.extend(keyed.iter().map(|&(_, hash)| u128::from_le_bytes(hash)));
        }
        let mut outputs: Vec<_> = keyed.into_iter().map(|(output, _)| output).collect();
        outputs.shrink_to_fit();
        next.newest = match self.dedup {
            Dedup::TimestampCursor { .. } => {
                let emitted = outputs.last().map(|output| output.timestamp);
                self.timestamp_cursor_after(&round.terms, &remarks, emitted)
            }
            Dedup::Off | Dedup::AllKeys | Dedup::WhileListed => None,
        };
        let floor = self.dedup.floor(next.newest);
        if self.dedup == Dedup::WhileListed && !remarks.partial {
            next.seen = Arc::new(SeenSet::of(round.listed_again));
        }
        if !remarks.replaced.is_empty() {
            let (old, new): (_, Vec<_>) = remarks.replaced.into_iter().unzip();
            next.seen = Arc::new(next.seen.exchanging(old, new));
        }
        if !keys.is_empty() {
            next.seen = Arc::new(if let Some(floor) = floor {
                let times = outputs
                    .iter()
                    .map(|output| self.dedup.key_time(output.timestamp));
                let mut added: Vec<_> = keys.iter().copied().zip(times).collect();
                added.sort_unstable();
                next.seen.with_retiring(&added, floor)
            } else {
                let mut added = keys.clone();
                added.sort_unstable();
                next.seen.with(&added)
            });
        }
        if round.cursor.is_some() {
            next.cursor = round.cursor;
        }
        let watermark = match promise {
            // Nothing can follow an output at the end of time.
            _ if next.newest == Some(Timestamp::MAX) => Timestamp::MAX,
            Promise::Complete => Timestamp::MAX,
            Promise::Watermark(watermark) => watermark,
            Promise::Inferred => (outputs.first().map(|output| output.timestamp))
                .or(floor)
                .unwrap_or(Timestamp::MIN),
        };
        (outputs, watermark)
    }

    /// Where the timestamp cursor is after a poll whose latest output has the time `emitted`.
    fn timestamp_cursor_after(
        &self,
        terms: &Terms<'_>,
        remarks: &Remarks,
        emitted: Option<Timestamp>,
    ) -> Option<Timestamp> {
        let limit = match remarks.cursor_limit {
            Some(limit) if terms.newest > Some(terms.time) => return Some(limit - self.interval),
            _ if remarks.partial => Timestamp::MIN,
            limit => limit.unwrap_or(Timestamp::MAX),
        };
        terms.newest.max(emitted.map(|time| time.min(limit)))
    }

    /// Whether there is to be no further poll. A round of held outputs is no poll, and decides
    /// nothing.
    fn update_termination(
        &self,
        from: &Polling,
        next: &mut Polling,
        emitted: bool,
        now: Timestamp,
    ) -> Result<bool> {
        if emitted {
            (self.termination).on_seen_new_output(now, &mut next.termination)?;
        }
        if from.held.is_some() {
            return Ok(false);
        }
        self.termination.on_poll_complete(&mut next.termination)?;
        self.termination.can_stop_polling(now, &next.termination)
    }

    fn check_size(&self, next: &Polling) -> Result<()> {
        if next.size() <= self.max_bytes {
            return Ok(());
        }
        let held = next.held.as_ref().map_or(0, |held| held.size());
        let cursor = next.cursor.as_ref().map_or(0, Vec::len);
        let remedy = if cursor > held.max(next.seen.size()) {
            "Most of it is the cursor: keep less in that"
        } else if held > next.seen.size() {
            "Most of it is outputs that are held back: raise max_outputs_per_round, list fewer in \
             each poll"
        } else {
            "Keep fewer keys with retention=\"recent\" or retention=\"listed\""
        };
        Err(Error::new(
            ErrorKind::Configuration,
            format!(
                "Watch would keep {} bytes for one input ({} seen keys), which is more than \
                 max_state_bytes={}. {remedy}, or raise the limit.",
                next.size(),
                next.seen_keys(),
                self.max_bytes
            ),
        ))
    }
}
