//! One run of a job with state: restores its lanes, follows their turns, and stores what is safe.

use std::sync::Arc;
use std::time::Duration;

use wellhead_core::read::{Bounds, CheckpointMark, ReadRestriction};
use wellhead_core::state::{Change, Entry, Ledger, Release, Safety, Saved};
use wellhead_core::watch::{KeyHash, Polled, Polling};
use wellhead_core::{Result, Resume, Timestamp};

use super::file::refusal;
use super::lanes::{Lane, Lanes, Start};
use super::parts::{Part, Update};
use super::store::{Expiry, Store};
use super::{Claim, SplitNames, State};
use crate::host::{Positions, TurnEnd, fresh_ticket, now};

/// A watermark that has stood still for this long and this many turns is warned of.
const STALL: (Duration, u32) = (Duration::from_secs(60), 3);
const LONGEST_LABEL: usize = 200;

/// The event times and the encoded outputs that a cap held back.
pub type HeldOutputs = Vec<(Timestamp, Vec<u8>)>;

struct Turn<A> {
    /// For each part of its lane, unless it changes none.
    changes: Vec<Option<Change>>,
    acknowledgement: Option<A>,
    /// As for [`Ledger::record`].
    reported: Option<Timestamp>,
    residual: Option<Resume>,
    stopped_at: Option<Timestamp>,
}

/// A turn in the ledger, which may outlast its lane.
struct Recorded<A> {
    parts: Arc<[Part]>,
    turn: Turn<A>,
    /// When it ended a lane that is to be forgotten.
    finished: Option<Timestamp>,
}

impl<A> Recorded<A> {
    fn updates(&self) -> impl Iterator<Item = Update<'_>> {
        let updates = self.parts.iter().enumerate().map(|(place, part)| Update {
            part,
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
    store: Store,
    ledger: Ledger<Recorded<A>>,
    lanes: Lanes,
    /// What waits for no record, such as where a part starts. Any write stores it first.
    urgent: Vec<(Part, Option<Change>)>,
    /// The id of the source or poll function.
    source: String,
    was_unmoved: bool,
    failure: Option<String>,
}

fn key_of(name: &[u8]) -> Vec<u8> {
    KeyHash::Sha256.of(name).to_be_bytes().to_vec()
}

impl<A> Session<A> {
    /// Takes `state` for a run of the source or poll function whose id is `source`. The name may
    /// also be stored with the id `alias`.
    pub fn open(state: &State, source: &str, alias: Option<&str>, safety: Safety) -> Result<Self> {
        let store = Store::open(state, source, alias)?;
        Ok(Self {
            ledger: Ledger::new(safety, store.frontier),
            was_unmoved: store.is_unmoved,
            store,
            lanes: Lanes::default(),
            urgent: Vec::new(),
            source: source.to_owned(),
            failure: None,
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
        self.write(&[])
    }

    /// Has the first write store `details` with the name.
    pub fn describe(&mut self, details: String) {
        self.store.details = details;
    }

    /// The occurrences that a split of `source`, or with `""` an input, may claim under `name`, each
    /// with its details if it is stored. That is the next one alone, or with `all` each stored one
    /// that this run has not taken, and last a new one.
    pub fn vacancies(
        &self,
        source: &str,
        name: &[u8],
        all: bool,
    ) -> Result<Vec<(u32, Option<String>)>> {
        let key = key_of(name);
        let next = self.store.next_occurrence(source, &key)?;
        let (mut occurrences, highest) = match all {
            true => self.store.untaken(source, &key)?,
            false => (Vec::new(), 0),
        };
        occurrences.push(next.max(highest + 1));
        let with_details = |n| Ok((n, self.store.details_of((source, &key, n))?));
        occurrences.into_iter().map(with_details).collect()
    }

    /// Fails if a split of `source` is stored, and is not among `names`.
    pub fn check_splits(&self, source: &str, names: &[String]) -> Result<()> {
        self.store.check_splits(source, names)
    }

    /// What is left to read of these splits. `claims` are for each of them, or for none.
    pub fn restore_read(
        &mut self,
        names: &SplitNames,
        claims: &[Claim],
        bounds: Bounds,
    ) -> Result<ReadRestriction> {
        if let Some(all) = &names.all {
            self.check_splits(&names.source, all)?;
        }
        self.store.is_unmoved = false;
        let (mut parts, mut marks, mut watermark) = (Vec::new(), Vec::new(), Timestamp::MAX);
        for (place, name) in names.own.iter().enumerate() {
            let claim = claims.get(place).cloned().unwrap_or_default();
            let (part, stored) = self.take(&names.source, name.as_bytes(), name.clone(), claim)?;
            let position = stored.map(|(saved, _)| saved.position);
            if position.as_ref().is_some_and(|p| p.mark.is_none()) {
                log::warn!(
                    "An earlier run began to read {name:?} of {:?}, and stored no mark of it, so it \
                     is opened without one. If it then starts at the end of its stream, records \
                     are missed. Have its reader give a mark before its first record.",
                    names.source
                );
            }
            watermark = watermark.min(position.as_ref().map_or(Timestamp::MIN, |p| p.watermark));
            marks.push(position.and_then(|position| position.mark));
            parts.push(part);
        }
        let ticket = fresh_ticket();
        let mut restriction = ReadRestriction::initial(bounds, ticket);
        if let ReadRestriction::Reading(reading) = &mut restriction {
            reading.resume.watermark = watermark.max(self.ledger.first_watermark());
            if marks.iter().any(Option::is_some) {
                reading.mark = Some(Positions(marks).encode()?);
            }
        }
        self.lanes.add(parts, ticket);
        Ok(restriction)
    }

    /// `initial` with what is stored of the input that is encoded as `key`.
    pub fn restore_watch(&mut self, key: &[u8], label: &str, initial: Polling) -> Result<Polling> {
        self.restore_input((key, label, Claim::default()), initial, None, |_, _| {
            Ok(None)
        })
    }

    /// Like [`Self::restore_watch`]. An input without a stored cursor starts at `first_cursor`, in
    /// later runs too. `recode` gets the stored details and any held outputs, and gives those in
    /// their present encoding if that is another.
    pub fn restore_input(
        &mut self,
        (key, label, claim): (&[u8], &str, Claim),
        initial: Polling,
        first_cursor: Option<Vec<u8>>,
        recode: impl FnOnce(&str, &HeldOutputs) -> Result<Option<HeldOutputs>>,
    ) -> Result<Polling> {
        let label = label.chars().take(LONGEST_LABEL).collect();
        let (part, stored) = self.take("", key, label, claim)?;
        let (mut polling, mut recoded) = (initial, None);
        if let Some((mut saved, details)) = stored {
            if !saved.held.is_empty() {
                // The new details must not be stored with outputs in the old encoding.
                recoded = recode(&details, &saved.held)
                    .inspect_err(|error| self.failure = Some(error.to_string()))?;
            }
            saved.held = recoded.clone().unwrap_or(saved.held);
            polling = polling.restored(saved);
        }
        let starts = first_cursor.is_some_and(|cursor| polling.start_at(cursor));
        let change = (starts || recoded.is_some()).then(|| match recoded {
            Some(held_added) => Change {
                held_kept: 0,
                held_added,
                ..polling.unchanged()
            },
            None => polling.unchanged(),
        });
        self.urgent
            .extend(change.map(|change| (part.clone(), Some(change))));
        polling.resume.watermark = polling.resume.watermark.max(self.ledger.first_watermark());
        self.lanes.add(vec![part], polling.resume.ticket);
        Ok(polling)
    }

    /// Stores what has to be on the disk before a turn: the name, and where inputs start. It fails
    /// if a write has, or if the file is gone.
    pub fn prepare(&mut self) -> Result<()> {
        if self.urgent.is_empty() && self.store.has_written {
            return self.check().and_then(|()| self.store.check_path());
        }
        self.write(&[])
    }

    /// Stores at once that the splits at these places of `from` are about to emit with no start, so
    /// that a run which finds no mark of them can say so.
    pub fn record_unmarked(&mut self, from: &ReadRestriction, places: &[usize]) -> Result<()> {
        let Some(from) = from.resume().filter(|_| !places.is_empty()) else {
            return Ok(());
        };
        let parts = Arc::clone(&self.lane_of(from)?.1.parts);
        self.urgent
            .extend(places.iter().map(|&place| (parts[place].clone(), None)));
        self.prepare()
    }

    /// Notes a turn of a read, during which the runner had no watermark later than `reported`.
    /// Gives `None` if it has nothing to store or acknowledge.
    ///
    /// The starts that the turn found are on the disk when this returns.
    pub fn record_read(
        &mut self,
        from: &ReadRestriction,
        end: &TurnEnd,
        reported: Timestamp,
        acknowledgement: Option<A>,
    ) -> Result<Option<Entry>> {
        let ReadRestriction::Reading(from) = from else {
            return Ok(None);
        };
        if !end.starts.is_empty() {
            let parts = Arc::clone(&self.lane_of(&from.resume)?.1.parts);
            self.urgent.extend(end.starts.iter().map(|(place, mark)| {
                let change = Change::of_split(Some(mark.clone()), from.resume.watermark);
                (parts[*place].clone(), Some(change))
            }));
            self.prepare()?;
        }
        let promise = Some(end.watermark).filter(|&watermark| watermark < Timestamp::MAX);
        let mut changes = Vec::new();
        if let Some(mark) = end.mark.as_ref().filter(|_| end.mark != from.mark) {
            let watermark = promise.unwrap_or(from.resume.watermark);
            let marks = Positions::decode(mark)?.0;
            let before = match &from.mark {
                Some(before) if marks.contains(&None) => Positions::decode(before)?.0,
                _ => Vec::new(),
            };
            // A split that still has no mark may store its start before this change is safe.
            changes.extend(marks.into_iter().enumerate().map(|(place, mark)| {
                let had_one = before.get(place).is_some_and(Option::is_some);
                (had_one || mark.is_some()).then(|| Change::of_split(mark, watermark))
            }));
        }
        let residual = end.residual.resume().copied();
        let turn = Turn {
            changes,
            acknowledgement,
            reported: (end.records > 0).then_some(reported),
            residual,
            stopped_at: promise.filter(|_| residual.is_none()),
        };
        self.record(&from.resume, turn)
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
        let start = &mut self.lane_of(&from.resume)?.1.start;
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
        let parts = Arc::clone(&self.lane_of(&from.resume)?.1.parts);
        let changes = parts.iter().zip(polled.change_for(from, index));
        self.urgent
            .extend(changes.map(|(part, change)| (part.clone(), Some(change))));
        (self.store.frontier, self.store.is_unmoved) = (None, false);
        self.prepare()
    }

    /// Notes that the runner has taken the outputs of these turns.
    pub fn delivered(&mut self, entries: &[Entry]) -> Result<Vec<A>> {
        for &entry in entries {
            self.ledger.delivered(entry);
        }
        let release = self.ledger.release();
        self.store(release)
    }

    /// As [`Ledger::saw`].
    pub fn saw(&mut self, level: usize, time: Timestamp) {
        self.ledger.saw(level, time);
    }

    /// As [`Ledger::awaited`].
    pub fn awaited(&self) -> Option<Timestamp> {
        self.ledger.awaited()
    }

    /// As [`Ledger::is_open`].
    pub fn is_open(&self) -> bool {
        self.ledger.is_open()
    }

    /// Notes that the watermark at the end of the work has reached `watermark`.
    pub fn passed(&mut self, watermark: Timestamp) -> Result<Vec<A>> {
        self.ledger.passed(watermark);
        self.delivered(&[])
    }

    /// As [`Ledger::abandon`].
    pub fn abandon(&mut self) {
        self.ledger.abandon();
    }

    /// Stores everything, because the job has done all its work, and lets go of the name.
    pub fn finish(mut self) -> Result<Vec<A>> {
        if self.ledger.is_abandoned() {
            return Ok(Vec::new());
        }
        if self.lanes.any_running() {
            return Err(refusal(
                "the runner ended the job before its source had ended, so the last of its work is \
                 not stored as done",
            ));
        }
        let release = self.ledger.release_all();
        self.store(release)
    }

    /// Fails if a write has.
    pub fn check(&self) -> Result<()> {
        self.failure
            .as_ref()
            .map_or(Ok(()), |why| Err(refusal(why)))
    }

    /// Gives the part, and what is stored of it with its details.
    fn take(
        &mut self,
        source: &str,
        name: &[u8],
        label: String,
        claim: Claim,
    ) -> Result<(Part, Option<(Saved, String)>)> {
        let key = key_of(name);
        let mut part = Part {
            occurrence: match claim.occurrence {
                Some(occurrence) => occurrence,
                None => self.store.next_occurrence(source, &key)?,
            },
            source: source.to_owned(),
            key,
            label,
            details: String::new(),
        };
        let Some((saved, appendix)) = self.store.take(&part)? else {
            if !self.ledger.is_open() {
                log::warn!(
                    "{:?} has no stored position, and the last run was cut off. Its records in \
                     windows that that run had written are late. If it is new, give them an \
                     allowed_lateness.",
                    part.label
                );
            }
            part.details = claim.details.unwrap_or_default();
            return Ok((part, None));
        };
        part.details = claim.details.unwrap_or_else(|| appendix.details.clone());
        if appendix.finished || part.details != appendix.details {
            self.urgent.push((part.clone(), None));
        }
        Ok((part, Some((saved, appendix.details))))
    }

    fn lane_of(&mut self, from: &Resume) -> Result<(usize, &mut Lane)> {
        self.check()?;
        self.lanes.find(from.ticket).ok_or_else(|| {
            refusal(
                "a job with state must run in one worker process, and this split began in another",
            )
        })
    }

    fn record(&mut self, from: &Resume, mut turn: Turn<A>) -> Result<Option<Entry>> {
        self.lane_of(from)?;
        let residual = turn.residual.map(|next| next.ticket);
        if let Some(repeated) = self.lanes.advance(from.ticket, residual) {
            self.ledger.withdraw(repeated);
        }
        let Some((number, lane)) = self.lanes.find(from.ticket) else {
            return Ok(None);
        };
        if let Some(watermark) = turn.stopped_at {
            lane.stopped_at = watermark;
            self.ledger.stopped_at(watermark);
        }
        for change in turn.changes.iter_mut().flatten() {
            change.position.watermark = change.position.watermark.min(lane.stopped_at);
        }
        let moved = turn
            .residual
            .is_none_or(|next| next.watermark > from.watermark);
        lane.still = if moved {
            (now(), 0)
        } else {
            (lane.still.0, lane.still.1 + 1)
        };
        if now().since(lane.still.0) > STALL.0 && lane.still.1 >= STALL.1 {
            lane.still = (now(), 0);
            if let (Some(part), Some(_)) = (lane.parts.first(), self.ledger.awaited()) {
                log::warn!(
                    "Commit is waiting for the watermark, and that of {:?} stands still. Nothing \
                     more is stored or acknowledged until it moves.",
                    part.label
                );
            }
        }
        // The splits of the job's own source are no inputs.
        let is_input = lane.parts.iter().all(|part| part.source != self.source);
        let forgets = is_input && self.store.state.forget_finished_after.is_some();
        let finished = (forgets && residual.is_none()).then(now);
        let matters = !turn.changes.is_empty()
            || turn.acknowledgement.is_some()
            || turn.reported.is_some()
            || residual.is_none();
        let (parts, reported) = (Arc::clone(&lane.parts), turn.reported);
        let recorded = Recorded {
            parts,
            turn,
            finished,
        };
        lane.last_entry = matters.then(|| self.ledger.record(number, recorded, reported));
        Ok(lane.last_entry)
    }

    fn store(&mut self, release: Release<Recorded<A>>) -> Result<Vec<A>> {
        self.check()?;
        let turns = release.changes;
        // Once all lanes have ended, the watermark closes windows that a later run may have more for.
        let frontier = release.frontier.filter(|_| self.lanes.any_unfinished());
        // An acknowledgement moves the source's own position, which needs the frontier as a mark does.
        let frontier_matters = match frontier {
            Some(_) => turns.iter().any(|done| done.turn.reported.is_some()),
            None => self.store.frontier.is_some(),
        };
        if turns.iter().flat_map(Recorded::updates).next().is_some() || frontier_matters {
            self.store.frontier = frontier;
            self.write(&turns)?;
        } else {
            self.prepare()?;
        }
        for done in turns.iter().filter(|done| done.turn.residual.is_none()) {
            for part in done.parts.iter() {
                self.store.pieces.remove(part);
            }
        }
        let turns = turns.into_iter();
        Ok(turns.filter_map(|done| done.turn.acknowledgement).collect())
    }

    /// Writes what is urgent, and then `turns`. Only a write of turns forgets finished parts: the
    /// inputs that a run begins with have come again by then.
    fn write(&mut self, turns: &[Recorded<A>]) -> Result<()> {
        self.check()?;
        let urgent = std::mem::take(&mut self.urgent);
        let first = urgent.iter().map(|(part, change)| Update {
            part,
            change: change.as_ref(),
            finished: None,
        });
        let is_being_read = |source: &str| self.lanes.is_reading(source);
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
        let written = self.store.write(all, expiry);
        written.inspect_err(|error| self.failure = Some(error.to_string()))
    }
}
