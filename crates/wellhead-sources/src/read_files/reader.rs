//! Lists, reads what was found, and lists again.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use wellhead_core::read::{Budget, Checkpoint, ReadStatus, UnboundedReader};
use wellhead_core::{Error, Result, Timestamp, Timestamped};
use wellhead_formats::{BadRow, Decoded, Decoder};

use super::event_time::EventTimes;
use super::in_hand::{InHand, failure_of, unreadable};
use super::listing::{Finder, Listed, Listing};
use super::mark::{Key, Progress};
use super::pacing::Pacing;
use super::removal::Removals;
use super::warnings::{Counts, Warnings};
use super::{FileBatch, ReadFiles, ReadFilesMark};
use crate::files::{Fault, Version, as_path, failure_in};

/// The most rows in a batch.
const BATCH_ROWS: usize = 8192;
/// One call of `read` ends once it has handed out about this many bytes.
const CHUNK_BYTES: usize = 4 << 20;

enum Step {
    /// With the event time of its bad rows.
    Batch(FileBatch, Timestamp),
    Status(ReadStatus),
}

const GO_ON: Result<Step> = Ok(Step::Status(ReadStatus::More));

/// Reads the files of one split of a [`ReadFiles`].
pub struct FilesReader {
    source: ReadFiles,
    decoder: Decoder,
    finder: Finder,
    pacing: Pacing,
    times: EventTimes,
    progress: Progress,
    removals: Option<Removals>,
    warnings: Warnings,
    /// The listing whose files are being read, and its time.
    listing: Option<(Listing, Timestamp)>,
    /// What the last listing failed at.
    gap: Option<String>,
    in_hand: Option<InHand>,
    /// The file of another split that was last looked into.
    peeked: Option<(Key, Version)>,
    /// It waits for a checkpoint, so that the rows before it are committed and not read again.
    failure: Option<Error>,
    has_rows_since_checkpoint: bool,
    /// Whether the start has yet to be stored.
    is_new: bool,
    counts: Mutex<Counts>,
}

impl FileBatch {
    pub(super) fn bytes(&self) -> usize {
        let columns = self.rows.columns().iter();
        // A batch of Parquet or Avro may be a slice of much larger buffers.
        let good = columns.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
        good.chain(self.bad.iter().map(|row| row.data.len() + row.error.len()))
            .sum()
    }
}

impl FilesReader {
    pub(super) fn open(source: &ReadFiles, mark: Option<ReadFilesMark>) -> Result<Self> {
        let (is_new, progress, finder) =
            (mark.is_none(), Progress::at(mark)?, Finder::new(source)?);
        Ok(Self {
            source: source.clone(),
            decoder: source.decoder()?,
            pacing: Pacing::new(source, finder.storage.is_local()),
            times: EventTimes::new(source, &progress),
            removals: Removals::of(source, &finder.storage),
            finder,
            progress,
            warnings: Warnings::default(),
            listing: None,
            gap: None,
            in_hand: None,
            peeked: None,
            failure: None,
            has_rows_since_checkpoint: false,
            is_new,
            counts: Mutex::default(),
        })
    }

    pub(super) fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.counts.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Hands batches to `emit`, which says how many records it made of each. `rows_for` says how many
    /// rows a batch may have while so many records are left.
    pub(super) fn fill(
        &mut self,
        budget: Budget,
        rows_for: impl Fn(usize) -> usize,
        mut emit: impl FnMut(FileBatch, Timestamp) -> usize,
    ) -> Result<ReadStatus> {
        if std::mem::take(&mut self.is_new) {
            return Ok(ReadStatus::More);
        }
        let (began, mut left, mut bytes) = (Instant::now(), budget.records, 0);
        let status = loop {
            if self.failure.is_some() && self.has_rows_since_checkpoint {
                break ReadStatus::Idle;
            }
            self.failure.take().map_or(Ok(()), Err)?;
            match self.step(rows_for(left).min(BATCH_ROWS)) {
                Ok(Step::Batch(batch, time_of_bad)) => {
                    self.has_rows_since_checkpoint = true;
                    bytes += batch.bytes();
                    left = left.saturating_sub(emit(batch, time_of_bad));
                }
                Ok(Step::Status(ReadStatus::More)) => {}
                Ok(Step::Status(status)) => break status,
                Err(error) => self.failure = Some(error),
            }
            let is_spent = left == 0 || bytes >= CHUNK_BYTES || began.elapsed() >= budget.time;
            if is_spent && self.failure.is_none() {
                break ReadStatus::More;
            }
        };
        let counts = self
            .counts
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        counts.add(std::mem::take(&mut self.warnings.counts));
        Ok(status)
    }

    fn step(&mut self, most: usize) -> Result<Step> {
        if let Some(in_hand) = self.in_hand.take() {
            return self.read_on(in_hand, most);
        }
        let Some((listing, _)) = &mut self.listing else {
            return self.list();
        };
        let Some(file) = listing.files.pop() else {
            return self.end_listing();
        };
        let (storage, warnings) = (&self.finder.storage, &mut self.warnings);
        match InHand::resume(storage, &self.decoder, &file, &self.progress, warnings) {
            Ok(in_hand) => match in_hand.refusal() {
                Some(row) => self.give_up(&file, row),
                None => self.read_on(in_hand, most),
            },
            Err(fault) => self.handle(&file, fault),
        }
    }

    fn list(&mut self) -> Result<Step> {
        let (source, began, now) = (&self.source, Instant::now(), crate::now());
        if self.pacing.is_over(source, &self.progress) {
            return Ok(Step::Status(ReadStatus::Finished));
        }
        self.times.follow_clock(now);
        if !self.pacing.is_due(source, &self.progress, now) {
            return Ok(Step::Status(ReadStatus::Idle));
        }
        let mut listing = self
            .finder
            .list(source, now, &mut self.progress, &mut self.warnings)?;
        self.pacing
            .note_listing(source, &listing, began, &mut self.warnings);
        for file in std::mem::take(&mut listing.to_remove) {
            self.removals
                .iter()
                .for_each(|removals| removals.add(file.clone()));
        }
        self.gap = failure_in(listing.gap.as_ref());
        self.listing = Some((listing, now));
        GO_ON
    }

    fn end_listing(&mut self) -> Result<Step> {
        let Some((listing, listed_at)) = self.listing.take() else {
            return GO_ON;
        };
        listing
            .latest_of_others
            .iter()
            .for_each(|file| self.peek(file));
        let (source, progress, warnings) = (&self.source, &mut self.progress, &mut self.warnings);
        // A later run of a read that ends may well get older rows.
        if source.follow {
            self.times.end_listing(&listing, progress, warnings);
        }
        self.pacing
            .end_listing(source, (&listing, listed_at), progress, warnings)?;
        self.times.follow_clock(crate::now());
        Ok(Step::Status(match self.pacing.is_over(source, progress) {
            true => ReadStatus::Finished,
            // The next listing may be overdue.
            false if self.has_rows_since_checkpoint => ReadStatus::More,
            false => ReadStatus::Idle,
        }))
    }

    /// A split that gets no file would hold the whole read's watermark back. So each takes the first
    /// rows of the others' latest file as a sign of how far event time has come.
    fn peek(&mut self, file: &Listed) {
        let version = Some((file.key, Version::strict(&file.found)));
        if self.peeked != version
            && let Ok(mut other) = InHand::open(&self.finder.storage, &self.decoder, file)
            && let Ok(Some(decoded)) = other.next(BATCH_ROWS, true)
        {
            self.peeked = version;
            self.times.observe(&decoded.times, &mut self.progress);
        }
    }

    fn read_on(&mut self, mut in_hand: InHand, most: usize) -> Result<Step> {
        let decoded = match in_hand.next(most, self.source.passes_bad_rows) {
            Ok(decoded) => decoded,
            Err(fault) => return self.handle(&in_hand.file, fault),
        };
        let is_last = decoded.as_ref().is_none_or(|decoded| decoded.is_last);
        let step = decoded.map_or(GO_ON, |decoded| self.hand_out(&in_hand.file.path, decoded));
        if !is_last {
            in_hand.note_place(&mut self.progress);
            self.in_hand = Some(in_hand);
        } else if let Some(file) = in_hand.finish(
            self.removals.is_some(),
            &mut self.progress,
            &mut self.warnings,
        ) && let Some(removals) = &self.removals
        {
            removals.add(file);
        }
        step
    }

    fn hand_out(&mut self, path: &[u8], decoded: Decoded) -> Result<Step> {
        let Decoded {
            rows,
            times,
            mut bad,
            ..
        } = decoded;
        if !self.source.passes_bad_rows {
            self.failure = bad.pop().map(|row| failure_of(path, &row));
        }
        if rows.num_rows() == 0 && bad.is_empty() {
            return GO_ON;
        }
        self.warnings.counts.bad_rows += bad.len() as u64;
        let mut batch = FileBatch {
            path: Arc::from(as_path(path)),
            rows,
            times,
            bad,
        };
        let time_of_bad = self
            .times
            .stamp(&mut batch, &mut self.progress, &mut self.warnings);
        Ok(Step::Batch(batch, time_of_bad))
    }

    fn handle(&mut self, file: &Listed, fault: Fault) -> Result<Step> {
        let why = match fault {
            Fault::Failed(error) => return Err(error),
            Fault::Denied(why) => why,
            Fault::Changed | Fault::Gone if self.finder.may_try_again(file) => {
                self.put_off(file, matches!(fault, Fault::Gone));
                return GO_ON;
            }
            _ => "the storage lists one version of it, and gives another or none".into(),
        };
        self.give_up(file, BadRow::of_file(why))
    }

    /// Reports a file of which nothing can be read. It is not noted as read.
    fn give_up(&mut self, file: &Listed, row: BadRow) -> Result<Step> {
        self.finder.give_up(file);
        self.hand_out(&file.path, unreadable(row))
    }

    /// Leaves a file that has changed or gone to the next listing, and holds the watermark for it.
    fn put_off(&mut self, file: &Listed, is_gone: bool) {
        if is_gone && !self.progress.begun.contains_key(&file.key) {
            self.warnings.note_lost(&file.path, 0);
        }
        if let Some((listing, _)) = &mut self.listing {
            listing.has_changed = true;
            listing.waiting.insert(file.key, file.path.clone());
        }
    }
}

impl UnboundedReader for FilesReader {
    type Record = FileBatch;
    type Mark = ReadFilesMark;

    fn read(
        &mut self,
        batches: &mut Vec<Timestamped<FileBatch>>,
        budget: Budget,
    ) -> Result<ReadStatus> {
        self.fill(
            budget,
            |_| BATCH_ROWS,
            |value, time_of_bad| {
                let timestamp = value.times.iter().min().copied().unwrap_or(time_of_bad);
                batches.push(Timestamped { value, timestamp });
                1
            },
        )
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        Ok(self.times.watermark(&self.progress))
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<ReadFilesMark>> {
        self.has_rows_since_checkpoint = false;
        let acknowledgement = self.removals.as_mut().and_then(Removals::at_checkpoint);
        Ok(Checkpoint::new(
            Some(self.progress.mark()?),
            acknowledgement,
        ))
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        let queued = self.listing.iter().flat_map(|(listing, _)| &listing.files);
        let in_hand = self.in_hand.iter().map(InHand::left);
        Ok(Some(
            queued.map(|file| file.found.size).chain(in_hand).sum(),
        ))
    }

    fn gap(&mut self) -> Option<String> {
        self.gap.clone()
    }

    fn bytes_in(batches: &[Timestamped<FileBatch>]) -> usize {
        batches.iter().map(|batch| batch.value.bytes()).sum()
    }
}
