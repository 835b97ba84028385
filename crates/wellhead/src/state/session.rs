//! One run of a job with state: restores its lanes, follows their turns, and stores what is safe.

use std::collections::HashMap;
use std::time::Duration;

use wellhead_core::read::{Bounds, CheckpointMark, ReadRestriction};
use wellhead_core::state::{Change, Entry, Ledger, Release, Safety, Saved};
use wellhead_core::watch::{KeyHash, Polled, Polling};
use wellhead_core::{Result, Resume, Ticket, Timestamp};

use super::State;
use super::file::refusal;
use super::store::{Part, Store};
use crate::host::{Positions, TurnEnd, fresh_ticket, now};

/// A watermark that has stood still for this long and this many turns is warned of.
const STALL: (Duration, u32) = (Duration::from_secs(60), 3);
const LONGEST_LABEL: usize = 200;

/// Gives each split a name of its own. Those with equal ids are told apart by their places, which
/// hold only while their number stays the same.
pub fn name_splits(ids: &[String]) -> Vec<String> {
    let mut counts: HashMap<&String, (usize, usize)> = HashMap::new();
    for id in ids {
        counts.entry(id).or_default().1 += 1;
    }
    let name = |id| {
        let (place, of) = counts.entry(id).or_default();
        *place += 1;
        match (id.as_str(), *of) {
            ("", 1) => "whole".to_owned(),
            (_, 1) => id.clone(),
            _ => format!("{id} {place}/{of}").trim_start().to_owned(),
        }
    };
    ids.iter().map(name).collect()
}

/// The splits that one restriction reads as a [`Merged`](crate::host::Merged).
#[derive(Clone, Debug)]
pub struct SplitNames {
    /// The id of their source.
    pub source: String,
    /// Their names.
    pub own: Vec<String>,
    /// The names of all splits of the source. One restriction of each source has to have them.
    pub all: Option<Vec<String>>,
}

/// One restriction's run of turns.
struct Lane {
    parts: Vec<Part>,
    /// The ticket of its last turn, and that turn's entry.
    last_turn: Option<(Ticket, Option<Entry>)>,
    running: bool,
    /// Its watermark is no promise beyond this.
    stopped_at: Timestamp,
    /// Since when, and for how many turns, its watermark has stood still.
    still: (Timestamp, u32),
}

struct Turn<A> {
    changes: Vec<Change>,
    acknowledgement: Option<A>,
    /// As for [`Ledger::record`].
    reported: Option<Timestamp>,
    residual: Option<Resume>,
    stopped_at: Option<Timestamp>,
}

/// A run's hold on its state. `A` is whatever acknowledges a turn; it comes back once that turn's
/// change is on the disk.
///
/// Restore each restriction, record each turn before the runner can see its residual, and say when
/// it is [delivered](Self::delivered). After a failed write every further call fails.
pub struct Session<A> {
    store: Store,
    ledger: Ledger<(usize, Turn<A>)>,
    lanes: Vec<Lane>,
    by_ticket: HashMap<Ticket, usize>,
    occurrences: HashMap<(String, Vec<u8>), u32>,
    /// Whether the file holds a frontier.
    has_frontier: bool,
    failure: Option<String>,
}

impl<A> Session<A> {
    /// Takes `state` for a run of the source or poll function whose id is `source`.
    pub fn open(state: &State, source: &str, safety: Safety) -> Result<Self> {
        let (store, frontier) = Store::open(state, source)?;
        Ok(Self {
            store,
            ledger: Ledger::new(safety, frontier),
            lanes: Vec::new(),
            by_ticket: HashMap::new(),
            occurrences: HashMap::new(),
            has_frontier: frontier.is_some(),
            failure: None,
        })
    }

    /// What is left to read of these splits.
    pub fn restore_read(&mut self, names: &SplitNames, bounds: Bounds) -> Result<ReadRestriction> {
        if let Some(all) = &names.all {
            self.store.check_splits(&names.source, all)?;
        }
        let (mut parts, mut marks, mut watermark) = (Vec::new(), Vec::new(), Timestamp::MAX);
        for name in &names.own {
            let (part, saved) = self.load(&names.source, name.as_bytes(), name.clone())?;
            let position = saved.map(|saved| saved.position);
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
        self.add_lane(parts, ticket);
        Ok(restriction)
    }

    /// `initial` with what is stored of the input that is encoded as `key`.
    pub fn restore_watch(&mut self, key: &[u8], label: &str, initial: Polling) -> Result<Polling> {
        let (part, saved) = self.load("", key, label.chars().take(LONGEST_LABEL).collect())?;
        let mut polling = match saved {
            Some(saved) => initial.restored(saved),
            None => initial,
        };
        polling.resume.watermark = polling.resume.watermark.max(self.ledger.first_watermark());
        self.add_lane(vec![part], polling.resume.ticket);
        Ok(polling)
    }

    /// Notes a turn of a read, during which the runner had no watermark later than `reported`.
    /// Gives `None` if it has nothing to store or acknowledge.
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
        let promise = Some(end.watermark).filter(|&watermark| watermark < Timestamp::MAX);
        let mut changes = Vec::new();
        if let Some(mark) = end.mark.as_ref().filter(|_| end.mark != from.mark) {
            let watermark = promise.unwrap_or(from.resume.watermark);
            let marks = Positions::decode(mark)?.0.into_iter();
            changes.extend(marks.map(|mark| Change::of_split(mark, watermark)));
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

    /// Like [`Self::record_read`], for a round.
    pub fn record_round<O>(
        &mut self,
        from: &Polling,
        polled: &Polled<O>,
        reported: Timestamp,
    ) -> Result<Option<Entry>> {
        let turn = Turn {
            changes: Vec::from_iter(polled.change(from)),
            acknowledgement: None,
            reported: (!polled.outputs.is_empty()).then_some(reported),
            residual: polled.residual.as_ref().map(|next| next.resume),
            stopped_at: polled.stopped_at,
        };
        self.record(&from.resume, turn)
    }

    /// Stores at once that one output of a round is done. All earlier rounds must be stored.
    pub(crate) fn store_output<O>(
        &mut self,
        from: &Polling,
        polled: &Polled<O>,
        index: usize,
    ) -> Result<()> {
        let parts = &self.lanes[self.lane_of(&from.resume)?].parts;
        let change = polled.change_for(from, index);
        self.store.write(parts.iter().zip(&change), None)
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
        if self.lanes.iter().any(|lane| lane.running) {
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

    fn load(&mut self, source: &str, key: &[u8], label: String) -> Result<(Part, Option<Saved>)> {
        let (source, key) = (
            source.to_owned(),
            KeyHash::Sha256.of(key).to_be_bytes().to_vec(),
        );
        let count = self
            .occurrences
            .entry((source.clone(), key.clone()))
            .or_default();
        *count += 1;
        let part = Part {
            source,
            key,
            occurrence: *count,
            label,
        };
        let saved = self.store.load(&part)?;
        if saved.is_none() && !self.ledger.is_open() {
            log::warn!(
                "{:?} has no stored position, and the last run was cut off. Its records in windows \
                 that that run had written are late. If it is new, give them an allowed_lateness.",
                part.label
            );
        }
        Ok((part, saved))
    }

    fn add_lane(&mut self, parts: Vec<Part>, ticket: Ticket) {
        self.by_ticket.insert(ticket, self.lanes.len());
        self.lanes.push(Lane {
            parts,
            last_turn: None,
            running: false,
            stopped_at: Timestamp::MAX,
            still: (now(), 0),
        });
    }

    fn lane_of(&self, from: &Resume) -> Result<usize> {
        self.check()?;
        self.by_ticket.get(&from.ticket).copied().ok_or_else(|| {
            refusal(
                "a job with state must run in one worker process, and this split began in another",
            )
        })
    }

    fn record(&mut self, from: &Resume, mut turn: Turn<A>) -> Result<Option<Entry>> {
        let index = self.lane_of(from)?;
        let lane = &mut self.lanes[index];
        match lane.last_turn {
            Some((ticket, Some(entry))) if ticket == from.ticket => self.ledger.withdraw(entry),
            Some((ticket, _)) if ticket != from.ticket => drop(self.by_ticket.remove(&ticket)),
            _ => {}
        }
        self.by_ticket
            .extend(turn.residual.map(|next| (next.ticket, index)));
        lane.running = turn.residual.is_some();
        if let Some(watermark) = turn.stopped_at {
            lane.stopped_at = watermark;
            self.ledger.stopped_at(watermark);
        }
        for change in &mut turn.changes {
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
        let matters =
            !turn.changes.is_empty() || turn.acknowledgement.is_some() || turn.reported.is_some();
        let reported = turn.reported;
        let entry = matters.then(|| self.ledger.record(index, (index, turn), reported));
        lane.last_turn = Some((from.ticket, entry));
        Ok(entry)
    }

    fn store(&mut self, release: Release<(usize, Turn<A>)>) -> Result<Vec<A>> {
        self.check()?;
        let turns = release.changes.iter();
        let changes =
            turns.flat_map(|(lane, turn)| self.lanes[*lane].parts.iter().zip(&turn.changes));
        // Once all lanes have ended, the watermark closes windows that a later run may have more for.
        let goes_on = self
            .lanes
            .iter()
            .any(|lane| lane.running || lane.last_turn.is_none());
        let frontier = release.frontier.filter(|_| goes_on);
        // An acknowledgement moves the source's own position, which needs the frontier as a mark does.
        let frontier_matters = match frontier {
            Some(_) => release
                .changes
                .iter()
                .any(|(_, turn)| turn.reported.is_some()),
            None => self.has_frontier,
        };
        let mut changes = changes.peekable();
        if changes.peek().is_some() || frontier_matters {
            let written = self.store.write(changes, frontier);
            written.inspect_err(|error| self.failure = Some(error.to_string()))?;
            self.has_frontier = frontier.is_some();
        }
        let turns = release.changes.into_iter();
        Ok(turns.filter_map(|(_, turn)| turn.acknowledgement).collect())
    }
}
