//! Reads several splits as one, so that one restriction can count all their records.

use std::time::Duration;

use wellhead_core::read::{
    Acknowledgement, Budget, Checkpoint, CheckpointMark, ReadStatus, Record, UnboundedReader,
    UnboundedSource,
};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

use super::commit::chain;
use super::readers::Open;

/// Splits that take turns, a chunk each. A quiet one holds none of the others up.
#[derive(Clone, Debug)]
pub struct Merged<S>(pub Vec<S>);

/// The mark of a [`Merged`]: that of each split.
pub struct Positions(pub(crate) Vec<Option<Vec<u8>>>);

impl CheckpointMark for Positions {
    fn encode(&self) -> Result<Vec<u8>> {
        postcard::to_stdvec(&self.0).map_err(|error| Error::new(ErrorKind::State, error))
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map(Self).map_err(|error| {
            Error::new(ErrorKind::State, "a stored mark is damaged").caused_by(error)
        })
    }
}

struct Part<R: UnboundedReader> {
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

impl<R: UnboundedReader> Part<R> {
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
    parts: Vec<Part<R>>,
    next: usize,
    /// How many parts in a row have had no more.
    dry: usize,
    /// Whether [`Self::find_starts`] has been called.
    keeps_starts: bool,
    /// The place and the start of each part that has just found one.
    starts: Vec<(usize, Vec<u8>)>,
    /// Those of the marks that were taken since the last checkpoint.
    acknowledgements: Vec<Acknowledgement>,
}

impl<R: UnboundedReader> MergedReader<R> {
    /// Reads each part that has no mark once, so that all say where they start before any record is
    /// handed out. Gives the status if that is all that the turn should do.
    pub(super) fn find_starts(&mut self, time: Duration) -> Result<Option<ReadStatus>> {
        if std::mem::replace(&mut self.keeps_starts, true) {
            return Ok(None);
        }
        for place in 0..self.parts.len() {
            if self.parts[place].mark.is_none() {
                self.parts[place].lacks_start = true;
                let mut records = Vec::new();
                let status = self.read_part(place, &mut records, Budget { records: 1, time })?;
                if !records.is_empty() {
                    let part = &mut self.parts[place];
                    (part.first, part.status) = (Some((records, status)), None);
                }
            }
        }
        let any = |status| self.parts.iter().any(|part| part.status == status);
        let status = if any(None) || any(Some(ReadStatus::More)) {
            ReadStatus::More
        } else if any(Some(ReadStatus::Idle)) {
            ReadStatus::Idle
        } else {
            ReadStatus::Finished
        };
        Ok((!self.starts.is_empty() || status != ReadStatus::More).then_some(status))
    }

    /// The places of the parts that [`Self::find_starts`] got a record from, and no start.
    pub(super) fn unmarked(&self) -> Vec<usize> {
        let places = 0..self.parts.len();
        places.filter(|&p| self.parts[p].first.is_some()).collect()
    }

    /// The starts that were found since the last call. Their parts are not to be read on until they
    /// are stored.
    pub(super) fn take_starts(&mut self) -> Vec<(usize, Vec<u8>)> {
        std::mem::take(&mut self.starts)
    }

    fn read_part(
        &mut self,
        place: usize,
        batch: &mut Vec<Timestamped<R::Record>>,
        budget: Budget,
    ) -> Result<ReadStatus> {
        let (part, before) = (&mut self.parts[place], batch.len());
        let status = match (part.first.take(), &mut part.reader) {
            (Some((records, status)), _) => {
                batch.extend(records);
                status
            }
            (None, Some(Open(reader))) => reader.read(batch, budget)?,
            (None, None) => ReadStatus::Finished,
        };
        (part.status, part.is_marked) = (Some(status), false);
        part.lacks_start &= batch.len() == before;
        if part.lacks_start {
            part.take_mark(&mut self.acknowledgements)?;
            part.is_marked = true;
            self.starts
                .extend(part.mark.clone().map(|mark| (place, mark)));
        }
        Ok(status)
    }
}

impl<S: UnboundedSource> UnboundedSource for Merged<S> {
    type Mark = Positions;
    type Reader = MergedReader<S::Reader>;

    fn open(&self, mark: Option<Positions>) -> Result<Self::Reader> {
        let positions = mark.map_or_else(|| vec![None; self.0.len()], |mark| mark.0);
        if positions.len() != self.0.len() {
            let message = "a stored mark is for another number of splits";
            return Err(Error::new(ErrorKind::State, message));
        }
        let parts = self.0.iter().zip(positions).map(|(split, mark)| {
            let decoded = mark.as_deref().map(S::Mark::decode).transpose()?;
            Ok(Part {
                reader: Some(Open(split.open(decoded)?)),
                status: None,
                mark,
                is_marked: false,
                lacks_start: false,
                first: None,
            })
        });
        Ok(MergedReader {
            parts: parts.collect::<Result<_>>()?,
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
    type Mark = Positions;

    fn read(
        &mut self,
        batch: &mut Vec<Timestamped<R::Record>>,
        budget: Budget,
    ) -> Result<ReadStatus> {
        self.dry += 1;
        if self.parts.get(self.next).is_some_and(Part::is_unfinished)
            && self.read_part(self.next, batch, budget)? == ReadStatus::More
        {
            self.dry = 0;
        }
        self.next = (self.next + 1) % self.parts.len().max(1);
        if self.dry < self.parts.len() {
            return Ok(ReadStatus::More);
        }
        self.dry = 0;
        Ok(match self.parts.iter().any(Part::is_unfinished) {
            true => ReadStatus::Idle,
            false => ReadStatus::Finished,
        })
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        let mut least = Timestamp::MAX;
        for part in self.parts.iter_mut().filter(|part| part.is_unfinished()) {
            let watermark = part.started().map(R::watermark).transpose()?;
            // The maximum is no promise yet from a part that still has records.
            let promised = watermark.filter(|&watermark| watermark < Timestamp::MAX);
            least = least.min(promised.unwrap_or(Timestamp::MIN));
        }
        Ok(least)
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        let mut total = Some(0u64);
        for part in self.parts.iter_mut().filter(|part| part.is_unfinished()) {
            let bytes = part.started().map(R::backlog).transpose()?.flatten();
            total = total
                .zip(bytes)
                .map(|(sum, bytes)| sum.saturating_add(bytes));
        }
        Ok(total)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<Positions>> {
        let mut acknowledgements = std::mem::take(&mut self.acknowledgements);
        for part in &mut self.parts {
            part.take_mark(&mut acknowledgements)?;
            if !part.is_unfinished() {
                part.reader = None;
            }
        }
        let marks = self.parts.iter().map(|part| part.mark.clone());
        Ok(Checkpoint::new(
            Some(Positions(marks.collect())),
            chain(acknowledgements),
        ))
    }
}
