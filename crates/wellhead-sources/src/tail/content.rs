//! The bytes of a file, unpacked if it is gzip, and the fingerprints by which they are known again.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use wellhead_core::watch::KeyHash;

/// How many bytes each fingerprint covers.
pub(super) const SPAN: usize = 1024;
const SMALLEST_READ: usize = 64 << 10;

const GZIP: &[u8] = b"\x1f\x8b\x08";
/// How Zstandard, xz, LZ4 and zip files start.
const OTHER_ARCHIVES: [&[u8]; 4] = [
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ\0",
    b"\x04\x22\x4d\x18",
    b"PK\x03\x04",
];

/// A place in a file, with fingerprints of the file's first bytes and of those just before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Anchor {
    pub(super) offset: u64,
    head: u64,
    tail: u64,
}

/// Reads a shared file from a place of its own.
struct At(Arc<File>, u64);

impl Read for At {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read_at(buffer, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}

enum Input {
    Plain(Arc<File>),
    Gzip(Box<MultiGzDecoder<At>>),
}

/// What came of asking for more bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Filled {
    More,
    /// There are no more for now.
    End,
    /// An archive has ended as it should, so there never will be.
    Complete,
    /// The bytes that were read last are no longer there.
    Rewritten,
}

/// A place in a file, with the bytes just before it and some after it.
pub(super) struct Window {
    input: Input,
    /// The first [`SPAN`] bytes, once `data` no longer starts with them.
    head: Vec<u8>,
    data: Vec<u8>,
    /// Where `data` starts in the file.
    start: u64,
    /// How much of `data` has been consumed.
    consumed: usize,
    /// What stopped an archive after the bytes in hand.
    failure: Option<io::Error>,
}

impl Window {
    /// A window at `offset`, or at the end if that comes first.
    pub(super) fn open(file: &Arc<File>, offset: u64) -> io::Result<Self> {
        let mut head = Vec::with_capacity(SPAN);
        At(Arc::clone(file), 0)
            .take(SPAN as u64)
            .read_to_end(&mut head)?;
        let is_bzip2 = head.starts_with(b"BZh") && head.get(4..10) == Some(b"1AY&SY");
        if is_bzip2 || OTHER_ARCHIVES.iter().any(|magic| head.starts_with(magic)) {
            return Err(io::Error::other(
                "it is an archive, and only gzip is unpacked",
            ));
        }
        let mut window = Self {
            input: Input::Plain(Arc::clone(file)),
            head,
            data: Vec::new(),
            start: 0,
            consumed: 0,
            failure: None,
        };
        // An archive may have been begun only a byte ago.
        if !window.head.is_empty()
            && GZIP.starts_with(&window.head[..window.head.len().min(GZIP.len())])
        {
            window.input = Input::Gzip(Box::new(MultiGzDecoder::new(At(Arc::clone(file), 0))));
            while window.offset() < offset && window.fill()? == Filled::More {
                let wanted = usize::try_from(offset - window.offset()).unwrap_or(usize::MAX);
                window.consume(wanted.min(window.unread().len()));
            }
        } else {
            let offset = offset.min(file.metadata()?.len());
            window.start = offset.saturating_sub(SPAN as u64);
            let mut before = At(Arc::clone(file), window.start).take(offset - window.start);
            window.consumed = before.read_to_end(&mut window.data)?;
        }
        Ok(window)
    }

    /// A window at `anchor`, if the file has the bytes that were there.
    pub(super) fn at(file: &Arc<File>, anchor: Anchor) -> io::Result<Option<Self>> {
        // An archive is not unpacked that far unless it starts right.
        if anchor.offset > SPAN as u64
            && Self::open(file, SPAN as u64)?.anchor().head != anchor.head
        {
            return Ok(None);
        }
        Ok(Some(Self::open(file, anchor.offset)?).filter(|window| window.anchor() == anchor))
    }

    pub(super) fn is_gzip(&self) -> bool {
        matches!(self.input, Input::Gzip(_))
    }

    pub(super) fn offset(&self) -> u64 {
        self.start + self.consumed as u64
    }

    /// How far the file has been read, in its own bytes.
    pub(super) fn read_to(&self) -> u64 {
        match &self.input {
            Input::Plain(_) => self.start + self.data.len() as u64,
            Input::Gzip(decoder) => decoder.get_ref().1,
        }
    }

    /// The first bytes of the file, as far as they have been read.
    pub(super) fn head(&self) -> &[u8] {
        if self.start == 0 {
            &self.data
        } else {
            &self.head
        }
    }

    pub(super) fn anchor(&self) -> Anchor {
        let span = self.consumed.min(SPAN);
        let hash = |bytes: &[u8]| KeyHash::Murmur3.of(bytes) as u64;
        Anchor {
            offset: self.offset(),
            head: hash(self.head().get(..span).unwrap_or_default()),
            tail: hash(&self.data[self.consumed - span..self.consumed]),
        }
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.data[self.consumed..]
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// Reads on. The amount grows with what is unread, so a long line is searched only a few times.
    pub(super) fn fill(&mut self) -> io::Result<Filled> {
        if self.consumed > SPAN {
            if self.start == 0 {
                self.head = self.data[..SPAN].to_vec();
            }
            self.data.drain(..self.consumed - SPAN);
            (self.start, self.consumed) = (self.offset() - SPAN as u64, SPAN);
        }
        let length = self.data.len();
        let room = SMALLEST_READ.max(length / 2);
        let filled = match &mut self.input {
            Input::Plain(file) => {
                // The last bytes are read again with the new ones, so that a file which was
                // truncated and has grown again is never read from its middle.
                let from = length.saturating_sub(SPAN);
                let known = self.data[from..].to_vec();
                self.data.resize(length + room, 0);
                let count = file.read_at(&mut self.data[from..], self.start + from as u64);
                let is_same = self.data[from..length] == known;
                self.data[from..length].copy_from_slice(&known);
                count.map(
                    |count| match count.checked_sub(known.len()).filter(|_| is_same) {
                        None => (0, Filled::Rewritten),
                        Some(0) => (0, Filled::End),
                        Some(new) => (new, Filled::More),
                    },
                )
            }
            Input::Gzip(decoder) => {
                let outcome = decoder.take(room as u64).read_to_end(&mut self.data);
                match (self.data.len() - length, outcome) {
                    (new @ 1.., outcome) => {
                        self.failure = outcome.err();
                        Ok((new, Filled::More))
                    }
                    (_, outcome) => match self.failure.take().map_or(outcome, Err) {
                        Ok(_) => Ok((0, Filled::Complete)),
                        // It may still be being written.
                        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                            Ok((0, Filled::End))
                        }
                        Err(error) => Err(error),
                    },
                }
            }
        };
        self.data
            .truncate(length + filled.as_ref().map_or(0, |&(new, _)| new));
        filled.map(|(_, filled)| filled)
    }
}
