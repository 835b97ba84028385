//! Enters each turn in the ledger.

use std::sync::Arc;
use std::time::Duration;

use wellhead_core::read::{CheckpointMark, Marks, ReadRestriction};
use wellhead_core::state::{Change, CommitPolicy, Entry};
use wellhead_core::watch::{Polled, Polling};
use wellhead_core::{Result, Resume, Timestamp};

use super::{Recorded, Session, Turn};
use crate::state::elements::{Element, Start};
use crate::state::file::refusal;
use crate::system::now;

/// A watermark that has stood still for this long and this many turns is warned of.
const STALL: (Duration, u32) = (Duration::from_secs(60), 3);

/// How far a turn of a read has come.
pub struct ReadProgress {
    /// When to read on, unless nothing is left.
    pub residual: Option<Resume>,
    /// How many records were emitted.
    pub records: usize,
    /// The latest mark, also of a split that has ended.
    pub mark: Option<Vec<u8>>,
    /// The latest watermark. A split that has only reached its bounds does not give the maximum.
    pub watermark: Timestamp,
    /// The splits that had no mark and have given one before any record, each with its place in the
    /// restriction.
    pub starts: Vec<(usize, Vec<u8>)>,
}

impl<A> Session<A> {
    /// Stores at once that the splits at these places of `from` are about to emit with no start, so
    /// that a run which finds no mark of them can say so.
    pub fn record_unmarked(&mut self, from: &ReadRestriction, places: &[usize]) -> Result<()> {
        let Some(from) = from.resume().filter(|_| !places.is_empty()) else {
            return Ok(());
        };
        let splits = Arc::clone(&self.element_of(from)?.1.splits);
        self.urgent
            .extend(places.iter().map(|&place| (splits[place].clone(), None)));
        self.prepare()
    }

    /// Notes a turn of a read, during which the runner had no watermark later than `reported`.
    /// Gives `None` if it has nothing to store or acknowledge.
    ///
    /// The starts that the turn found are on the disk when this returns.
    pub fn record_read(
        &mut self,
        from: &ReadRestriction,
        end: &ReadProgress,
        reported: Timestamp,
        acknowledgement: Option<A>,
    ) -> Result<Option<Entry>> {
        let ReadRestriction::Reading(from) = from else {
            return Ok(None);
        };
        if !end.starts.is_empty() {
            let splits = Arc::clone(&self.element_of(&from.resume)?.1.splits);
            self.urgent.extend(end.starts.iter().map(|(place, mark)| {
                let change = Change::of_split(Some(mark.clone()), from.resume.watermark);
                (splits[*place].clone(), Some(change))
            }));
            self.prepare()?;
        }
        let promise = Some(end.watermark).filter(|&watermark| watermark < Timestamp::MAX);
        let mut changes = Vec::new();
        if let Some(mark) = end.mark.as_ref().filter(|_| end.mark != from.mark) {
            let watermark = promise.unwrap_or(from.resume.watermark);
            let marks = Marks::decode(mark)?.0;
            let before = match &from.mark {
                Some(before) if marks.contains(&None) => Marks::decode(before)?.0,
                _ => Vec::new(),
            };
            // A split that still has no mark may store its start before this change is safe.
            changes.extend(marks.into_iter().enumerate().map(|(place, mark)| {
                let had_one = before.get(place).is_some_and(Option::is_some);
                (had_one || mark.is_some()).then(|| Change::of_split(mark, watermark))
            }));
        }
        self.drop_superseded(&from.resume, &changes)?;
        let residual = end.residual;
        let turn = Turn {
            changes,
            acknowledgement,
            reported: (end.records > 0).then_some(reported),
            residual,
            stopped_at: promise.filter(|_| residual.is_none()),
        };
        self.record(&from.resume, turn)
    }

    /// A mark may be large, and files keep turns waiting for long. Where the last turn can only be
    /// stored together with this one, it needs no mark that this one has too.
    fn drop_superseded(&mut self, from: &Resume, changes: &[Option<Change>]) -> Result<()> {
        let are_stored_together = match self.policy() {
            CommitPolicy::Fused => self.holds_rows()?,
            CommitPolicy::End => self.writes_files(),
            CommitPolicy::Watermark { .. } => false,
        };
        if let Some(last) = self.element_of(from)?.1.last_entry
            && let Some(Recorded { turn, .. }) = self.ledger.change_of(last)
            && are_stored_together
            && turn.reported.is_some()
        {
            for (earlier, later) in turn.changes.iter_mut().zip(changes) {
                earlier.take_if(|_| later.is_some());
            }
        }
        Ok(())
    }

    /// Like [`Self::record_read`], for a round. If it is the first with outputs, the input's earlier
    /// rounds are on the disk when this returns.
    pub fn record_round<O>(
        &mut self,
        from: &Polling,
        polled: &Polled<O>,
        reported: Timestamp,
    ) -> Result<Option<Entry>> {
        let emits = !polled.outputs.is_empty();
        let turn = Turn {
            changes: Vec::from_iter(polled.change(from).map(Some)),
            acknowledgement: None,
            reported: emits.then_some(reported),
            residual: polled.residual.as_ref().map(|next| next.resume),
            stopped_at: polled.stopped_at,
        };
        let stays = |change: &Change| {
            change.added.is_empty()
                && change.held_added.is_empty()
                && change.position.mark == from.unchanged().position.mark
        };
        self.store.is_unmoved =
            self.store.is_unmoved && !emits && turn.changes.iter().flatten().all(stays);
        let entry = self.record(&from.resume, turn)?;
        let start = &mut self.element_of(&from.resume)?.1.start;
        if emits {
            if std::mem::replace(start, Start::Passed) == Start::Changed {
                self.delivered(&[])?;
            }
        } else if let Some(entry) = entry.filter(|_| *start != Start::Passed) {
            // No output lies before it, so it need not wait for the runner.
            *start = Start::Changed;
            self.ledger.delivered(entry);
        }
        Ok(entry)
    }

    /// Stores at once that one output of a round is done. All earlier rounds must be stored.
    pub(crate) fn store_output<O>(
        &mut self,
        from: &Polling,
        polled: &Polled<O>,
        index: usize,
    ) -> Result<()> {
        let splits = Arc::clone(&self.element_of(&from.resume)?.1.splits);
        let changes = splits.iter().zip(polled.change_for(from, index));
        self.urgent
            .extend(changes.map(|(split, change)| (split.clone(), Some(change))));
        (self.store.frontier, self.store.is_unmoved) = (None, false);
        self.prepare()?;
        self.monitor.note_progress(&from.resume);
        Ok(())
    }

    fn element_of(&mut self, from: &Resume) -> Result<(usize, &mut Element)> {
        self.check()?;
        self.elements.find(from.ticket).ok_or_else(|| {
            refusal(
                "a job with state must run in one worker process, and this split began in another",
            )
        })
    }

    fn record(&mut self, from: &Resume, mut turn: Turn<A>) -> Result<Option<Entry>> {
        self.element_of(from)?;
        let residual = turn.residual.map(|next| next.ticket);
        if let Some(repeated) = self.elements.advance(from.ticket, residual) {
            self.ledger.withdraw(repeated);
            if self.writes_files() {
                self.abandon();
                self.check()?;
            }
        }
        let Some((number, element)) = self.elements.find(from.ticket) else {
            return Ok(None);
        };
        if let Some(watermark) = turn.stopped_at {
            element.stopped_at = watermark;
            self.ledger.stopped_at(watermark);
        }
        for change in turn.changes.iter_mut().flatten() {
            change.position.watermark = change.position.watermark.min(element.stopped_at);
        }
        let moved = turn
            .residual
            .is_none_or(|next| next.watermark > from.watermark);
        element.still = if moved {
            (now(), 0)
        } else {
            (element.still.0, element.still.1 + 1)
        };
        if now().since(element.still.0) > STALL.0 && element.still.1 >= STALL.1 {
            element.still = (now(), 0);
            if let (Some(split), Some(_)) =
                (element.splits.first(), self.ledger.awaited(Duration::MAX))
            {
                log::warn!(
                    "Commit is waiting for the watermark, and that of {:?} stands still. Nothing \
                     more is stored or acknowledged until it moves.",
                    split.label
                );
            }
        }
        // The splits of the job's own source are no inputs.
        let is_input = element
            .splits
            .iter()
            .all(|split| split.source != self.source);
        let forgets = is_input && self.store.state.forget_finished_after.is_some();
        let finished = (forgets && residual.is_none()).then(now);
        let matters = !turn.changes.is_empty()
            || turn.acknowledgement.is_some()
            || turn.reported.is_some()
            || residual.is_none();
        let (splits, reported) = (Arc::clone(&element.splits), turn.reported);
        let recorded = Recorded {
            splits,
            turn,
            time: now(),
            finished,
        };
        let entry = matters.then(|| self.ledger.record(number, recorded, reported));
        element.last_entry = entry;
        self.note_wait();
        Ok(entry)
    }
}
