//! The bytes of a file, unpacked if it is an archive, and the fingerprints by which they are known.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use wellhead_core::watch::KeyHash;

use wellhead_formats::archive::{self, Unpacker};

/// How many bytes each fingerprint covers.
pub(super) const SPAN: usize = 1024;
const SMALLEST_READ: usize = 64 << 10;

pub(super) fn fingerprint(bytes: &[u8]) -> u64 {
    KeyHash::Murmur3.of(bytes) as u64
}

/// A place in a file, with fingerprints of the file's first bytes and of those just before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Anchor {
    pub(super) offset: u64,
    pub(super) head: u64,
    tail: u64,
}

impl Anchor {
    /// The place after `head`, which is at most [`SPAN`] bytes.
    pub(super) fn after(head: &[u8]) -> Self {
        let hash = fingerprint(head);
        Self {
            offset: head.len() as u64,
            head: hash,
            tail: hash,
        }
    }

    /// How many bytes its fingerprints cover.
    pub(super) fn span(self) -> usize {
        self.offset.min(SPAN as u64) as usize
    }

    /// Whether its file starts as one does whose first bytes are `head`.
    pub(super) fn starts(self, head: &[u8]) -> bool {
        (head.get(..self.span())).is_some_and(|head| fingerprint(head) == self.head)
    }

    /// Whether it covers so little that two files may share it by chance, as they do a banner.
    pub(super) fn is_short(self) -> bool {
        self.span() < SPAN
    }
}

/// Reads a shared file from a place of its own.
#[derive(Clone)]
struct At(Arc<File>, Arc<AtomicU64>);

impl At {
    fn new(file: &Arc<File>, offset: u64) -> Self {
        Self(Arc::clone(file), Arc::new(offset.into()))
    }

    fn offset(&self) -> u64 {
        self.1.load(Ordering::Relaxed)
    }
}

impl Read for At {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read_at(buffer, self.offset())?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

fn without_padding(bytes: &[u8]) -> &[u8] {
    // A comparison of whole blocks is many times quicker than one of each byte.
    let mut rest = bytes;
    while let Some(before) = rest.strip_suffix(&[0; 256]) {
        rest = before;
    }
    &rest[..rest
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |at| at + 1)]
}

/// The size of a plain file without the NULs at its end, and with them. Some writers make room
/// first and fill it later.
///
/// That room may be huge. So if the file was `known` to be written to some place, and its writer has
/// gone on from there, the next long run of NULs is taken for the room.
fn written_size(file: &File, known: Option<u64>) -> io::Result<(u64, u64)> {
    let (size, mut block) = (file.metadata()?.len(), Vec::new());
    let mut written_within = |start: u64, length: u64| {
        block.resize(length as usize, 0);
        let count = file.read_at(&mut block, start)?;
        let written = without_padding(&block[..count]).len() as u64;
        io::Result::Ok((written > 0).then_some(start + written))
    };
    if let Some(written) = written_within(size.saturating_sub(8), 8)? {
        return Ok((written.min(size), size));
    }
    let length = SMALLEST_READ as u64;
    if let Some(known) = known
        && let Some(mut written) = written_within(known.saturating_sub(2), length)?
    {
        while let Some(further) = written_within(written, length)? {
            written = further;
        }
        return Ok((written, size.max(written)));
    }
    for block in (0..size.div_ceil(length)).rev() {
        if let Some(written) = written_within(block * length, length)? {
            return Ok((written, size.max(written)));
        }
    }
    Ok((0, size))
}

/// What a look at a file shows of its content.
#[derive(Debug, Default)]
pub(super) struct Sample {
    /// Its first [`SPAN`] bytes.
    pub(super) head: Vec<u8>,
    /// How many bytes are known to be written. Of an archive only the head is.
    pub(super) size: u64,
    pub(super) is_packed: bool,
    /// Whether it is an archive that was seen to end too early.
    pub(super) is_cut_short: bool,
    /// Whether it ends in NULs, which can be filled with no change of its size or times.
    pub(super) is_padded: bool,
}

impl Sample {
    /// `known` is how far an earlier sample found the file written.
    pub(super) fn of(file: &Arc<File>, known: Option<u64>) -> io::Result<Self> {
        // In this order, no byte of the head that counts as written was read before it was.
        let (written, size) = written_size(file, known)?;
        let window = Window::open(file, 0)?;
        let is_packed = window.is_packed();
        Ok(Self {
            size: if is_packed {
                window.head.len() as u64
            } else {
                written
            },
            is_cut_short: matches!(window.stopped, Some(Err(_))),
            head: window.head,
            is_packed,
            // A last character of UTF-16 has one.
            is_padded: !is_packed && written + 1 < size,
        })
    }

    /// The part of the head that is written.
    pub(super) fn written_head(&self) -> &[u8] {
        &self.head[..self.size.min(self.head.len() as u64) as usize]
    }
}

/// The end of what `file` holds, and whether that is a proper end. An archive's may not be.
pub(super) fn end_of(file: &Arc<File>) -> io::Result<(Anchor, bool)> {
    let mut window = Window::open(file, 0)?;
    if !window.is_packed() {
        return Ok((
            Window::open(file, written_size(file, None)?.0)?.anchor(),
            true,
        ));
    }
    let is_whole = window.skip_to(u64::MAX)? == Filled::Complete;
    Ok((window.anchor(), is_whole))
}

enum Input {
    /// With how far it is known to be written.
    Plain(Arc<File>, u64),
    Packed(Unpacker, At),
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
    /// The first [`SPAN`] bytes, or all that there were when it was opened.
    head: Vec<u8>,
    data: Vec<u8>,
    /// Where `data` starts in the file.
    start: u64,
    /// How much of `data` has been consumed.
    consumed: usize,
    /// How an archive stopped after the bytes in hand.
    stopped: Option<io::Result<()>>,
}

impl Window {
    /// A window at `offset`, or at the end if that comes first.
    pub(super) fn open(file: &Arc<File>, offset: u64) -> io::Result<Self> {
        let mut window = Self {
            input: Input::Plain(Arc::clone(file), 0),
            head: Vec::with_capacity(SPAN),
            data: Vec::new(),
            start: 0,
            consumed: 0,
            stopped: None,
        };
        (At::new(file, 0).take(SPAN as u64)).read_to_end(&mut window.head)?;
        let packed = At::new(file, 0);
        if let Some(unpacker) = archive::unpacker(&window.head, packed.clone())? {
            window.input = Input::Packed(unpacker, packed);
            window.fill(None)?;
            window.head = window.data[..window.data.len().min(SPAN)].to_vec();
            window.skip_to(offset)?;
        } else if offset <= window.head.len() as u64 {
            // With the head in hand, the first fill shows whether the file has changed since.
            window.consumed = offset as usize;
            let written = without_padding(&window.head).len();
            window.data = window.head[..written.max(window.consumed)].to_vec();
        } else {
            let offset = offset.min(file.metadata()?.len());
            window.start = offset.saturating_sub(SPAN as u64);
            let mut before = At::new(file, window.start).take(offset - window.start);
            window.consumed = before.read_to_end(&mut window.data)?;
        }
        Ok(window)
    }

    /// A window at `anchor`, if the file has the bytes that were there.
    pub(super) fn at(file: &Arc<File>, anchor: Anchor) -> io::Result<Option<Self>> {
        // An archive is not unpacked that far unless it starts right.
        let mut window = Self::open(file, 0)?;
        if !anchor.starts(&window.head) {
            return Ok(None);
        } else if window.is_packed() {
            window.skip_to(anchor.offset)?;
        } else if anchor.offset > 0 {
            window = Self::open(file, anchor.offset)?;
        }
        Ok(Some(window).filter(|window| window.anchor() == anchor))
    }

    /// Consumes all before `offset`. Gives what stopped it, or `More` if it got there.
    fn skip_to(&mut self, offset: u64) -> io::Result<Filled> {
        loop {
            let wanted = usize::try_from(offset - self.offset()).unwrap_or(usize::MAX);
            self.consume(wanted.min(self.unread().len()));
            if self.offset() == offset {
                return Ok(Filled::More);
            }
            match self.fill(None)? {
                Filled::More => {}
                stopped => return Ok(stopped),
            }
        }
    }

    /// Notes that a plain file is written at least up to `size`.
    pub(super) fn note_written(&mut self, size: u64) {
        if let Input::Plain(_, written) = &mut self.input {
            *written = size;
        }
    }

    pub(super) fn is_packed(&self) -> bool {
        matches!(self.input, Input::Packed(..))
    }

    pub(super) fn offset(&self) -> u64 {
        self.start + self.consumed as u64
    }

    /// How far the file has been read, in its own bytes.
    pub(super) fn read_to(&self) -> u64 {
        match &self.input {
            Input::Plain(..) => self.start + self.data.len() as u64,
            Input::Packed(_, file) => file.offset(),
        }
    }

    /// The first bytes of the file, as far as they have been read.
    pub(super) fn head(&self) -> &[u8] {
        if self.start == 0 && self.data.len() >= self.head.len() {
            &self.data
        } else {
            &self.head
        }
    }

    pub(super) fn anchor(&self) -> Anchor {
        let span = self.consumed.min(SPAN);
        let head = if self.start == 0 {
            &self.data
        } else {
            &self.head
        };
        Anchor {
            offset: self.offset(),
            head: fingerprint(head.get(..span).unwrap_or_default()),
            tail: fingerprint(&self.data[self.consumed - span..self.consumed]),
        }
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.data[self.consumed..]
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// Reads on. The amount grows with what is unread, so a long line is searched only a few times.
    ///
    /// With the size of a character's `unit`, NULs at the end of a plain file count as not written.
    pub(super) fn fill(&mut self, unit: Option<usize>) -> io::Result<Filled> {
        if self.consumed > SPAN {
            if self.start == 0 {
                self.head = self.data[..SPAN].to_vec();
            }
            self.data.drain(..self.consumed - SPAN);
            (self.start, self.consumed) = (self.offset() - SPAN as u64, SPAN);
        }
        let length = self.data.len();
        let room = SMALLEST_READ.max(length / 2);
        match &mut self.input {
            Input::Plain(file, written) => {
                let filled = append(file, (&mut self.data, self.start), room)?;
                let is_sure = self.start + self.data.len() as u64 <= *written
                    || memchr::memchr(0, &self.data[length..]).is_none();
                let Some(unit) = unit.filter(|_| !is_sure) else {
                    return Ok(filled);
                };
                // They are read again, because the writer may have filled them meanwhile.
                self.data.truncate(length);
                let known = (*written).max(self.start + length as u64);
                *written = written_size(file, Some(known))?
                    .0
                    .next_multiple_of(unit as u64);
                let left = written.saturating_sub(self.start + length as u64);
                let room = left.min(room as u64) as usize;
                append(file, (&mut self.data, self.start), room)
            }
            Input::Packed(unpacker, _) => {
                if self.stopped.is_none() {
                    match unpacker.take(room as u64).read_to_end(&mut self.data) {
                        Ok(count) if count == room => {}
                        outcome => self.stopped = Some(outcome.map(drop)),
                    }
                }
                match &self.stopped {
                    _ if self.data.len() > length => Ok(Filled::More),
                    None | Some(Ok(())) => Ok(Filled::Complete),
                    // It may still be being written.
                    Some(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                        Ok(Filled::End)
                    }
                    Some(Err(error)) => Err(match error.raw_os_error() {
                        Some(code) => io::Error::from_raw_os_error(code),
                        None => io::Error::other(format!("it cannot be unpacked: {error}")),
                    }),
                }
            }
        }
    }
}

/// Adds up to `room` bytes to `data`, which starts at `start` in `file`.
///
/// Its last bytes are read again with the new ones, so that a file which was truncated and has
/// grown again is never read from its middle.
fn append(file: &File, (data, start): (&mut Vec<u8>, u64), room: usize) -> io::Result<Filled> {
    let length = data.len();
    let from = length.saturating_sub(SPAN);
    let known = data[from..].to_vec();
    data.resize(length + room, 0);
    let count = file.read_at(&mut data[from..], start + from as u64);
    let is_same = data[from..length] == known;
    data[from..length].copy_from_slice(&known);
    let new = count.map(|count| count.checked_sub(known.len()).filter(|_| is_same));
    data.truncate(length + new.as_ref().map_or(0, |new| new.unwrap_or(0)));
    Ok(match new? {
        None => Filled::Rewritten,
        Some(0) => Filled::End,
        Some(_) => Filled::More,
    })
}
