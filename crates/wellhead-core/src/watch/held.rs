//! New outputs that a round's cap kept for later rounds.

use serde::{Deserialize, Serialize};

use crate::{Result, Timestamp, Timestamped};

/// Encodes the outputs that have to be stored.
pub trait OutputCodec<O> {
    /// The bytes to store.
    fn encode(&self, output: &O) -> Result<Vec<u8>>;
    /// Reads what [`Self::encode`] wrote.
    fn decode(&self, bytes: &[u8]) -> Result<O>;
}

/// Stores outputs that are bytes as they are.
#[derive(Clone, Copy, Debug)]
pub struct RawBytes;

impl OutputCodec<Vec<u8>> for RawBytes {
    fn encode(&self, output: &Vec<u8>) -> Result<Vec<u8>> {
        Ok(output.clone())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        Ok(bytes.to_vec())
    }
}

/// The outputs are stored, not found again: a later poll may no longer list them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Held {
    /// Oldest first.
    pub(super) outputs: Vec<(Timestamp, Vec<u8>)>,
    /// The watermark of their poll, which takes effect once they are out. The maximum says that
    /// their poll was the last.
    pub(super) watermark: Timestamp,
}

impl Held {
    pub(super) fn size(&self) -> usize {
        self.outputs.iter().map(|(_, bytes)| 10 + bytes.len()).sum()
    }

    /// The oldest `count` outputs, and the rest.
    pub(super) fn take<O>(
        &self,
        count: usize,
        codec: &impl OutputCodec<O>,
    ) -> Result<(Vec<Timestamped<O>>, Self)> {
        let (now, later) = self.outputs.split_at(count.min(self.outputs.len()));
        let decoded = now.iter().map(|&(timestamp, ref bytes)| {
            codec
                .decode(bytes)
                .map(|value| Timestamped { value, timestamp })
        });
        let rest = Self {
            outputs: later.to_vec(),
            watermark: self.watermark,
        };
        Ok((decoded.collect::<Result<_>>()?, rest))
    }
}
