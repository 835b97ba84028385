//! Reads several splits as one, so that one restriction can count all their records.

use std::time::Duration;

use wellhead_core::read::{
    Acknowledgement, Budget, Checkpoint, CheckpointMark, Marks, ReadStatus, Record,
    UnboundedReader, UnboundedSource,
};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

use super::readers::Open;
use crate::engine::acks::chain;

/// Splits that take turns, a chunk each. A quiet one holds none of the others up.
#[derive(Clone, Debug)]
pub struct Merged<S>(pub Vec<S>);

struct Split<R: UnboundedReader> {
    /// `None` once it has finished, and given its last mark.
    reader: Option<Open<R>>,
    /// `None` until it has been read. It is not asked for a mark before then.
    status: Option<ReadStatus>,
    mark: Option<Vec<u8>>,
    /// Whether `mark` was taken since the last read.
    is_marked: bool,
    /// Whether its first mark is wanted as its start: it has none, and has given no record.
    lacks_start: bool,
    /// What it gave when it was read for its start. No mark is taken until that is handed out.
    first: Option<(Vec<Timestamped<R::Record>>, ReadStatus)>,
}

impl<R: UnboundedReader> Split<R> {
    fn take_mark(&mut self, acknowledgements: &mut Vec<Acknowledgement>) -> Result<()> {
        if !self.is_marked
            && let Some(checkpoint) = self.started().map(R::checkpoint).transpose()?
        {
            self.mark = checkpoint.mark.map(|mark| mark.encode()).transpose()?;
            self.lacks_start &= self.mark.is_none();
            acknowledgements.extend(checkpoint.acknowledgement);
        }
        Ok(())
    }

    fn is_unfinished(&self) -> bool {
        self.status != Some(ReadStatus::Finished)
    }

    /// Its reader, once that has been read.
    fn started(&mut self) -> Option<&mut R> {
        let reader = self.status.and(self.reader.as_mut());
        reader.map(|reader| &mut reader.0)
    }
}

/// The reader of a [`Merged`].
pub struct MergedReader<R: UnboundedReader> {
    splits: Vec<Split<R>>,
    next: usize,
    /// How many splits in a row have had no more.
    dry: usize,
    /// Whether [`Self::find_starts`] has been called.
    keeps_starts: bool,
    /// The place and the start of each split that has just found one.
    starts: Vec<(usize, Vec<u8>)>,
    /// Those of the marks that were taken since the last checkpoint.
    acknowledgements: Vec<Acknowledgement>,
}

impl<R: UnboundedReader> MergedReader<R> {
    /// Reads each split that has no mark once, so that all say where they start before any record is
    /// handed out. Gives the status if that is all that the turn should do.
    pub(super) fn find_starts(&mut self, time: Duration) -> Result<Option<ReadStatus>> {
        if std::mem::replace(&mut self.keeps_starts, true) {
            return Ok(None);
        }
        for place in 0..self.splits.len() {
            if self.splits[place].mark.is_none() {
                self.splits[place].lacks_start = true;
                let mut records = Vec::new();
                let status = self.read_split(place, &mut records, Budget { records: 1, time })?;
                if !records.is_empty() {
                    let split = &mut self.splits[place];
                    (split.first, split.status) = (Some((records, status)), None);
                }
            }
        }
        let any = |status| self.splits.iter().any(|split| split.status == status);
        let status = if any(None) || any(Some(ReadStatus::More)) {
            ReadStatus::More
        } else if any(Some(ReadStatus::Idle)) {
            ReadStatus::Idle
        } else {
            ReadStatus::Finished
        };
        Ok((!self.starts.is_empty() || status != ReadStatus::More).then_some(status))
    }

    /// The places of the splits that [`Self::find_starts`] got a record from, and no start.
    pub(super) fn unmarked(&self) -> Vec<usize> {
        let places = 0..self.splits.len();
        places.filter(|&p| self.splits[p].first.is_some()).collect()
    }

    /// The starts that were found since the last call. Their splits are not to be read on until they
    /// are stored.
    pub(super) fn take_starts(&mut self) -> Vec<(usize, Vec<u8>)> {
        std::mem::take(&mut self.starts)
    }

    fn read_split(
        &mut self,
        place: usize,
        batch: &mut Vec<Timestamped<R::Record>>,
        budget: Budget,
    ) -> Result<ReadStatus> {
        let (split, before) = (&mut self.splits[place], batch.len());
        let status = match (split.first.take(), &mut split.reader) {
            (Some((records, status)), _) => {
                batch.extend(records);
                status
            }
            (None, Some(Open(reader))) => reader.read(batch, budget)?,
            (None, None) => ReadStatus::Finished,
        };
        (split.status, split.is_marked) = (Some(status), false);
        split.lacks_start &= batch.len() == before;
        if split.lacks_start {
            split.take_mark(&mut self.acknowledgements)?;
            split.is_marked = true;
            self.starts
                .extend(split.mark.clone().map(|mark| (place, mark)));
        }
        Ok(status)
    }
}

impl<S: UnboundedSource> UnboundedSource for Merged<S> {
    type Mark = Marks;
    type Reader = MergedReader<S::Reader>;

    fn open(&self, mark: Option<Marks>) -> Result<Self::Reader> {
        let positions = mark.map_or_else(|| vec![None; self.0.len()], |mark| mark.0);
        if positions.len() != self.0.len() {
            let message = "a stored mark is for another number of splits";
            return Err(Error::new(ErrorKind::State, message));
        }
        let splits = self.0.iter().zip(positions).map(|(split, mark)| {
            let decoded = mark.as_deref().map(S::Mark::decode).transpose()?;
            Ok(Split {
                reader: Some(Open(split.open(decoded)?)),
                status: None,
                mark,
                is_marked: false,
                lacks_start: false,
                first: None,
            })
        });
        Ok(MergedReader {
            splits: splits.collect::<Result<_>>()?,
            next: 0,
            dry: 0,
            keeps_starts: false,
            starts: Vec::new(),
            acknowledgements: Vec::new(),
        })
    }

    fn record_id(&self, record: &Record<S>) -> Option<Vec<u8>> {
        self.0.first()?.record_id(record)
    }
}

impl<R: UnboundedReader> UnboundedReader for MergedReader<R> {
    type Record = R::Record;
    type Mark = Marks;

    fn read(
        &mut self,
        batch: &mut Vec<Timestamped<R::Record>>,
        budget: Budget,
    ) -> Result<ReadStatus> {
        self.dry += 1;
        if self.splits.get(self.next).is_some_and(Split::is_unfinished)
            && self.read_split(self.next, batch, budget)? == ReadStatus::More
        {
            self.dry = 0;
        }
        self.next = (self.next + 1) % self.splits.len().max(1);
        if self.dry < self.splits.len() {
            return Ok(ReadStatus::More);
        }
        self.dry = 0;
        Ok(match self.splits.iter().any(Split::is_unfinished) {
            true => ReadStatus::Idle,
            false => ReadStatus::Finished,
        })
    }

    fn bytes_in(records: &[Timestamped<R::Record>]) -> usize {
        R::bytes_in(records)
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        let mut least = Timestamp::MAX;
        for split in self.splits.iter_mut().filter(|split| split.is_unfinished()) {
            let watermark = split.started().map(R::watermark).transpose()?;
            // The maximum is no promise yet from a split that still has records.
            let promised = watermark.filter(|&watermark| watermark < Timestamp::MAX);
            least = least.min(promised.unwrap_or(Timestamp::MIN));
        }
        Ok(least)
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        let mut total = Some(0u64);
        for split in self.splits.iter_mut().filter(|split| split.is_unfinished()) {
            let bytes = split.started().map(R::backlog).transpose()?.flatten();
            total = total
                .zip(bytes)
                .map(|(sum, bytes)| sum.saturating_add(bytes));
        }
        Ok(total)
    }

    fn gap(&mut self) -> Option<String> {
        (self.splits.iter_mut()).find_map(|split| split.started()?.gap())
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<Marks>> {
        let mut acknowledgements = std::mem::take(&mut self.acknowledgements);
        for split in &mut self.splits {
            split.take_mark(&mut acknowledgements)?;
            if !split.is_unfinished() {
                split.reader = None;
            }
        }
        let marks = self.splits.iter().map(|split| split.mark.clone());
        Ok(Checkpoint::new(
            Some(Marks(marks.collect())),
            chain(acknowledgements),
        ))
    }
}
