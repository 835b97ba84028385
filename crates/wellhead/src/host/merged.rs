//! Reads several splits as one, so that one restriction can count all their records.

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
}

impl<R: UnboundedReader> Part<R> {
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
            })
        });
        Ok(MergedReader {
            parts: parts.collect::<Result<_>>()?,
            next: 0,
            dry: 0,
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
        if let Some(part) = self.parts.get_mut(self.next).filter(|p| p.is_unfinished())
            && let Some(Open(reader)) = &mut part.reader
        {
            part.status = Some(reader.read(batch, budget)?);
            if part.status == Some(ReadStatus::More) {
                self.dry = 0;
            }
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
        let mut acknowledgements: Vec<Acknowledgement> = Vec::new();
        for part in &mut self.parts {
            if let Some(checkpoint) = part.started().map(R::checkpoint).transpose()? {
                part.mark = checkpoint.mark.map(|mark| mark.encode()).transpose()?;
                acknowledgements.extend(checkpoint.acknowledgement);
            }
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
