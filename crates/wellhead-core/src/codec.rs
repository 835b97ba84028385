//! The frame around every stored restriction.
//!
//! ```text
//! "WH" | kind: u8 | version: u8 | body | CRC-32 of all that precedes: u32, little-endian
//! ```
//!
//! A body is a sequence of postcard values and raw runs of bytes.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

const MAGIC: [u8; 2] = *b"WH";
const VERSION: u8 = 1;

/// What a frame holds. The values are stored.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Kind {
    Read = b'R',
    Watch = b'W',
    Ids = b'I',
    IdBuckets = b'B',
    State = b'S',
    /// The partial results of an aggregation.
    Partial = b'A',
    /// Passed between native modules, and never stored.
    Poll = b'P',
}

/// The error for stored bytes that cannot be read.
pub(crate) fn damaged(why: impl Display) -> Error {
    Error::new(
        ErrorKind::State,
        format!(
            "a stored Wellhead restriction is damaged: {why}. \
             Start the job from another checkpoint or savepoint."
        ),
    )
}

pub struct Writer(Vec<u8>);

impl Writer {
    pub fn new(kind: Kind) -> Self {
        Self([&MAGIC[..], &[kind as u8, VERSION]].concat())
    }

    pub fn put(&mut self, value: &impl Serialize) -> Result<()> {
        postcard::to_io(value, &mut self.0).map(drop).map_err(|e| {
            Error::new(ErrorKind::State, "a restriction could not be encoded").caused_by(e)
        })
    }

    /// Writes what [`Self::put`] would, in one copy.
    pub fn put_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.put(&bytes.len())?;
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes `items` back to back, with no count.
    pub(crate) fn put_packed<const N: usize>(
        &mut self,
        items: impl ExactSizeIterator<Item = [u8; N]>,
    ) {
        self.0.reserve(items.len() * N + 64);
        for item in items {
            self.0.extend_from_slice(&item);
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        let checksum = crc32fast::hash(&self.0);
        self.0.extend_from_slice(&checksum.to_le_bytes());
        self.0
    }
}

pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn open(kind: Kind, bytes: &'a [u8]) -> Result<Self> {
        let Some(([m0, m1, found, version, body @ ..], checksum)) = bytes.split_last_chunk::<4>()
        else {
            return Err(damaged("it is cut short"));
        };
        if [*m0, *m1] != MAGIC {
            return Err(damaged("it does not start as Wellhead's restrictions do"));
        }
        if crc32fast::hash(&bytes[..bytes.len() - 4]).to_le_bytes() != *checksum {
            return Err(damaged("its checksum does not match"));
        }
        if *version != VERSION {
            return Err(Error::new(
                ErrorKind::State,
                format!(
                    "a stored restriction has format version {version}, and this Wellhead reads \
                     version {VERSION}. Upgrade Wellhead to the release that wrote it."
                ),
            ));
        }
        if *found != kind as u8 {
            return Err(Error::new(
                ErrorKind::State,
                "a stored restriction belongs to another kind of Wellhead transform. \
                 Give each transform the label that it had when the state was saved.",
            ));
        }
        Ok(Self(body))
    }

    pub fn take<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let (value, rest) = postcard::take_from_bytes(self.0).map_err(damaged)?;
        self.0 = rest;
        Ok(value)
    }

    /// Reads what [`Writer::put_packed`] wrote.
    pub(crate) fn take_packed<const N: usize>(&mut self, count: usize) -> Result<&'a [[u8; N]]> {
        let (run, rest) = count
            .checked_mul(N)
            .and_then(|length| self.0.split_at_checked(length))
            .ok_or_else(|| damaged("it is shorter than it says"))?;
        self.0 = rest;
        Ok(run.as_chunks().0)
    }

    pub fn finish(self) -> Result<()> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(damaged("bytes follow its end"))
        }
    }
}
