//! Retries one split with no record repeated, which would spoil a count or the files of a job.

use std::time::Duration;

use wellhead_core::read::{
    Acknowledgement, Budget, Checkpoint, CheckpointMark, ReadStatus, Record, UnboundedReader,
    UnboundedSource,
};
use wellhead_core::retry::{Failing, longest_pause};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

use super::readers::Open;
use crate::engine::acks::chain;
use crate::engine::{Clock, Shared};
use crate::system::{fresh_ticket, lock};

/// A split whose reader checkpoints after every chunk, and so can be opened again at exactly the
/// records that were handed out. It is idle while it backs off.
#[derive(Clone)]
pub struct Retrying<S> {
    /// The split.
    pub source: S,
    /// How long transient errors are retried. With zero the split is read as it is.
    pub limit: Duration,
    /// A split that has never got through is not tried after this time, and fails. A timed read
    /// would otherwise end as if it had found nothing.
    pub last_try: Timestamp,
    /// What paces the tries.
    pub clock: Clock,
    /// Gets each error that will be retried.
    pub retried: Shared<Vec<Error>>,
}

/// The reader of a [`Retrying`].
pub struct RetryingReader<S: UnboundedSource> {
    split: Retrying<S>,
    reader: Option<Open<S::Reader>>,
    /// The run of errors, and when to try again.
    failing: Option<(Failing, Timestamp)>,
    last_error: Option<String>,
    /// How long the last error asked to wait.
    delay: Option<Duration>,
    /// The size of the chunk that failed last, so that a reader that always fails still moves on.
    most_records: usize,
    got_through: bool,
    /// Whether records were handed out that no mark lies after yet, because the reader lent them.
    owes_mark: bool,
    mark: Option<Vec<u8>>,
    watermark: Timestamp,
    backlog: Option<u64>,
    acknowledgements: Vec<Acknowledgement>,
}

impl<S: UnboundedSource + Clone> UnboundedSource for Retrying<S> {
    type Mark = Vec<u8>;
    type Reader = RetryingReader<S>;

    fn open(&self, mark: Option<Vec<u8>>) -> Result<Self::Reader> {
        Ok(RetryingReader {
            split: self.clone(),
            reader: None,
            failing: None,
            last_error: None,
            delay: None,
            most_records: usize::MAX,
            got_through: false,
            owes_mark: false,
            mark,
            watermark: Timestamp::MIN,
            backlog: None,
            acknowledgements: Vec::new(),
        })
    }

    fn record_id(&self, record: &Record<S>) -> Option<Vec<u8>> {
        self.source.record_id(record)
    }
}

impl<S: UnboundedSource> RetryingReader<S> {
    fn reader(&mut self) -> Result<&mut S::Reader> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                let mark = self.mark.as_deref().map(S::Mark::decode).transpose()?;
                Open(self.split.source.open(mark)?)
            }
        };
        Ok(&mut self.reader.insert(reader).0)
    }

    fn take_mark(&mut self) -> Result<()> {
        let checkpoint = self.reader()?.checkpoint()?;
        self.mark = checkpoint.mark.map(|mark| mark.encode()).transpose()?;
        self.acknowledgements.extend(checkpoint.acknowledgement);
        Ok(())
    }

    fn take_progress(&mut self) -> Result<()> {
        let reader = self.reader()?;
        (self.watermark, self.backlog) = (reader.watermark()?, reader.backlog()?);
        Ok(())
    }

    /// A failure of this mark is not retried: its records are out, and would be counted twice.
    fn take_owed_mark(&mut self) -> Result<()> {
        if std::mem::take(&mut self.owes_mark) {
            self.take_mark()?;
            if let Err(error) = self.take_progress() {
                self.back_off(error, 0)?;
            }
        }
        Ok(())
    }

    /// Moves the records from `chunk` to `batch` once a mark lies after them, or is owed.
    fn read_and_mark(
        &mut self,
        batch: &mut Vec<Timestamped<Record<S>>>,
        chunk: &mut Vec<Timestamped<Record<S>>>,
        budget: Budget,
    ) -> Result<ReadStatus> {
        // A reader that is opened without a mark may start at the end of the stream.
        let most = self.mark.as_ref().map_or(1, |_| self.most_records);
        let records = budget.records.min(most);
        let status = self.reader()?.read(chunk, Budget { records, ..budget })?;
        self.owes_mark = self.reader()?.has_lent();
        if !self.owes_mark {
            self.take_mark()?;
        }
        // A reader may say where it starts without asking its source.
        self.got_through |= !chunk.is_empty() || status != ReadStatus::More;
        batch.append(chunk);
        if !self.owes_mark {
            self.take_progress()?;
        }
        Ok(status)
    }

    fn back_off(&mut self, error: Error, records: usize) -> Result<ReadStatus> {
        (self.reader, self.delay) = (None, error.delay());
        let earlier = self.failing.map(|(failing, _)| failing);
        self.failing = Failing::after(
            earlier,
            &error,
            self.split.limit,
            self.split.clock.now(),
            fresh_ticket(),
        );
        let may_skip = self.mark.is_none() && records > 0;
        let in_time = self
            .failing
            .is_some_and(|(_, due)| self.got_through || due < self.split.last_try);
        if !in_time || may_skip {
            return Err(error);
        }
        self.most_records = records.max(1);
        self.last_error = Some(error.to_string());
        lock(&self.split.retried).push(error);
        Ok(ReadStatus::Idle)
    }
}

impl<S: UnboundedSource> UnboundedReader for RetryingReader<S> {
    type Record = Record<S>;
    type Mark = Vec<u8>;

    fn read(
        &mut self,
        batch: &mut Vec<Timestamped<Record<S>>>,
        budget: Budget,
    ) -> Result<ReadStatus> {
        if self.split.limit.is_zero() {
            return self.reader()?.read(batch, budget);
        }
        self.take_owed_mark()?;
        // A longer wait than any pause comes of a clock that was set back.
        let wait = self
            .failing
            .map(|(_, due)| due.since(self.split.clock.now()));
        if wait.is_some_and(|wait| !wait.is_zero() && wait <= longest_pause(self.delay)) {
            return Ok(ReadStatus::Idle);
        }
        let mut chunk = Vec::new();
        match self.read_and_mark(batch, &mut chunk, budget) {
            Ok(status) => {
                (self.failing, self.most_records) = (None, usize::MAX);
                Ok(status)
            }
            Err(error) => self.back_off(error, chunk.len()),
        }
    }

    fn bytes_in(records: &[Timestamped<Record<S>>]) -> usize {
        S::Reader::bytes_in(records)
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        if self.split.limit.is_zero() {
            return self.reader()?.watermark();
        }
        self.take_owed_mark()?;
        Ok(self.watermark)
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        if self.split.limit.is_zero() {
            return self.reader()?.backlog();
        }
        self.take_owed_mark()?;
        Ok(self.backlog)
    }

    fn gap(&mut self) -> Option<String> {
        match self.failing {
            Some(_) => self.last_error.clone(),
            None => self.reader.as_mut()?.0.gap(),
        }
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<Vec<u8>>> {
        if self.split.limit.is_zero() {
            self.take_mark()?;
        }
        self.take_owed_mark()?;
        // The next try was due in time, but other work has taken that time up.
        if let Some(why) = self
            .last_error
            .as_ref()
            .filter(|_| !self.got_through && self.split.clock.now() >= self.split.last_try)
        {
            let message = format!("max_read_time ended before a split could be read: {why}");
            return Err(Error::new(ErrorKind::Transient, message));
        }
        Ok(Checkpoint::new(
            self.mark.clone(),
            chain(self.acknowledgements.drain(..)),
        ))
    }

    fn close(&mut self) -> Result<()> {
        self.reader = None;
        Ok(())
    }
}
