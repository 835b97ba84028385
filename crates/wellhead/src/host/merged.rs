//! Reads several splits as one, so that one restriction can count all their records.

use wellhead_core::read::{
    Acknowledgement, Budget, Checkpoint, CheckpointMark, ReadStatus, UnboundedReader,
    UnboundedSource,
};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

use super::readers::Open;

/// Splits that take turns, a chunk each. A quiet one holds none of the others up.
#[derive(Clone, Debug)]
pub struct Merged<S>(pub Vec<S>);

/// Where each split of a [`Merged`] is.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
enum Position {
    At(Option<Vec<u8>>),
    Finished,
}

/// The mark of a [`Merged`].
pub struct Positions(Vec<Position>);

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
    reader: Open<R>,
    /// `None` until it has been read.
    status: Option<ReadStatus>,
    /// Its position until then, when it may not be asked for one.
    opened_at: Option<Vec<u8>>,
}

/// The reader of a [`Merged`].
pub struct MergedReader<R: UnboundedReader> {
    parts: Vec<Option<Part<R>>>,
    next: usize,
    /// How many parts in a row have had no more.
    dry: usize,
}

impl<S: UnboundedSource> UnboundedSource for Merged<S> {
    type Mark = Positions;
    type Reader = MergedReader<S::Reader>;

    fn open(&self, mark: Option<Positions>) -> Result<Self::Reader> {
        let positions = mark.map_or_else(|| vec![Position::At(None); self.0.len()], |mark| mark.0);
        if positions.len() != self.0.len() {
            let message = "a stored mark is for another number of splits";
            return Err(Error::new(ErrorKind::State, message));
        }
        let parts = self.0.iter().zip(positions).map(|(split, position)| {
            let Position::At(opened_at) = position else {
                return Ok(None);
            };
            let mark = opened_at.as_deref().map(S::Mark::decode).transpose()?;
            Ok(Some(Part {
                reader: Open(split.open(mark)?),
                status: None,
                opened_at,
            }))
        });
        Ok(MergedReader {
            parts: parts.collect::<Result<_>>()?,
            next: 0,
            dry: 0,
        })
    }
}

fn unfinished<R: UnboundedReader>(part: &mut Option<Part<R>>) -> Option<&mut Part<R>> {
    part.as_mut()
        .filter(|part| part.status != Some(ReadStatus::Finished))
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
        if let Some(part) = self.parts.get_mut(self.next).and_then(unfinished) {
            part.status = Some(part.reader.0.read(batch, budget)?);
            if part.status == Some(ReadStatus::More) {
                self.dry = 0;
            }
        }
        self.next = (self.next + 1) % self.parts.len().max(1);
        if self.dry < self.parts.len() {
            return Ok(ReadStatus::More);
        }
        self.dry = 0;
        Ok(match self.parts.iter_mut().find_map(unfinished) {
            Some(_) => ReadStatus::Idle,
            None => ReadStatus::Finished,
        })
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        let mut least = Timestamp::MAX;
        for part in self.parts.iter_mut().filter_map(unfinished) {
            let watermark = part.status.map(|_| part.reader.0.watermark()).transpose()?;
            // The maximum is no promise yet from a part that still has records.
            least = least.min(
                watermark
                    .filter(|&w| w < Timestamp::MAX)
                    .unwrap_or(Timestamp::MIN),
            );
        }
        Ok(least)
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        let mut total = Some(0u64);
        for part in self.parts.iter_mut().filter_map(unfinished) {
            let bytes = part
                .status
                .map(|_| part.reader.0.backlog())
                .transpose()?
                .flatten();
            total = total
                .zip(bytes)
                .map(|(total, bytes)| total.saturating_add(bytes));
        }
        Ok(total)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<Positions>> {
        let mut positions = Vec::new();
        let mut acknowledgements: Vec<Acknowledgement> = Vec::new();
        for slot in &mut self.parts {
            let mut position = Position::Finished;
            if let Some(part) = slot {
                position = Position::At(part.opened_at.clone());
                if part.status.is_some() {
                    let checkpoint = part.reader.0.checkpoint()?;
                    position = Position::At(checkpoint.mark.map(|m| m.encode()).transpose()?);
                    acknowledgements.extend(checkpoint.acknowledgement);
                }
                if part.status == Some(ReadStatus::Finished) {
                    (*slot, position) = (None, Position::Finished);
                }
            }
            positions.push(position);
        }
        let checkpoint = Checkpoint::at(Positions(positions));
        if acknowledgements.is_empty() {
            return Ok(checkpoint);
        }
        // One that fails must not keep the others from running.
        Ok(checkpoint.on_commit(|| {
            let results: Vec<_> = acknowledgements.into_iter().map(|run| run()).collect();
            results.into_iter().collect()
        }))
    }
}
