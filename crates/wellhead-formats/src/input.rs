//! Where a decoder gets the bytes of a file.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};

/// One version of one file.
pub trait Input: Send + Sync {
    /// Its size in bytes.
    fn size(&self) -> u64;

    /// Exactly `length` bytes from `offset` on, all of which lie within the size.
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes>;

    /// How many bytes are worth one call of [`Self::read_at`].
    fn block_size(&self) -> usize;
}

/// Reads an input from some place to its end, a block at a time.
pub(crate) struct Onward {
    input: Arc<dyn Input>,
    /// Where `block` ends.
    fetched: u64,
    block: Bytes,
}

impl Onward {
    pub(crate) fn new(input: &Arc<dyn Input>, from: u64) -> Self {
        Self {
            input: Arc::clone(input),
            fetched: from,
            block: Bytes::new(),
        }
    }

    /// The place of the next byte.
    #[cfg(feature = "avro")]
    pub(crate) fn position(&self) -> u64 {
        self.fetched - self.block.len() as u64
    }
}

impl io::BufRead for Onward {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let left = self.input.size().saturating_sub(self.fetched);
        if self.block.is_empty() && left > 0 {
            let length = left.min(self.input.block_size() as u64);
            self.block = self.input.read_at(self.fetched, length as usize)?;
            self.fetched += length;
        }
        Ok(&self.block)
    }

    fn consume(&mut self, amount: usize) {
        self.block.advance(amount);
    }
}

impl Read for Onward {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = io::BufRead::fill_buf(self)?.len().min(into.len());
        self.block.copy_to_slice(&mut into[..length]);
        Ok(length)
    }
}
