//! The text of a file, unpacked and in UTF-8, as a window that moves from line to line.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use crate::archive::Packing;
use crate::encoding::Charset;
use crate::input::Onward;
use crate::{BadRow, Compression, Decoder, Input, Place};

/// How much of a file's start may show its header and its line endings.
pub(crate) const HEAD: usize = 1 << 20;
const LEAST_FILL: usize = 128 << 10;

/// The first line of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Line {
    /// Its length without its ending.
    pub(crate) text: usize,
    pub(crate) length: usize,
}

impl Line {
    /// The line whose LF, CRLF or CR starts at `at`, or which the bytes end with. `None` if more
    /// bytes are needed to tell.
    #[inline]
    pub(crate) fn ending_at(at: usize, bytes: &[u8], is_all: bool) -> Option<Self> {
        let ending = match &bytes[at..] {
            [b'\r', b'\n', ..] => 2,
            [] | [b'\r'] if !is_all => return None,
            [] => 0,
            _ => 1,
        };
        Some(Self {
            text: at,
            length: at + ending,
        })
    }

    /// Up to the first LF, CRLF or CR.
    #[inline]
    pub(crate) fn first(bytes: &[u8], is_all: bool) -> Option<Self> {
        let at = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
        Self::ending_at(at, bytes, is_all)
    }
}

/// What [`Lines::peek`] found.
pub(crate) enum Peeked<T> {
    Whole(T),
    TooLong,
    End,
}

pub(crate) struct Lines {
    source: Box<dyn Read + Send>,
    /// The input and where its text starts, if offsets in the text are offsets in the file.
    plain: Option<(Arc<dyn Input>, u64)>,
    buffer: Vec<u8>,
    start: usize,
    has_ended: bool,
    /// It counts once the rows before it have been taken.
    failure: Option<io::Error>,
    /// Its line is the number of lines that were consumed.
    place: Place,
    limit: usize,
}

fn unreadable(error: impl std::fmt::Display) -> BadRow {
    BadRow::of_file(format!("it is damaged or cut short: {error}"))
}

impl Lines {
    pub(crate) fn open(
        decoder: &Decoder,
        name: &[u8],
        input: &Arc<dyn Input>,
    ) -> Result<Self, BadRow> {
        let (mut file, verbatim) = (Onward::new(input, 0), decoder.settings.verbatim.as_ref());
        let packing = match verbatim.map(|it| it.compression).unwrap_or_default() {
            Compression::ByContent => Packing::of(name, file.fill_buf().map_err(unreadable)?),
            Compression::None => None,
            Compression::Deflate => Some(Packing::Zlib),
            Compression::Lzma => Some(Packing::Lzma),
        };
        let mut source: Box<dyn Read + Send> = match packing {
            Some(packing) => packing.unpack(file).map_err(BadRow::of_file)?,
            None => Box::new(file),
        };
        let mut head = Vec::new();
        (source.by_ref().take(3).read_to_end(&mut head)).map_err(unreadable)?;
        let (charset, mark) = match verbatim {
            Some(_) => (Charset::UTF_8, 0),
            None => decoder.charset.of_text(&head),
        };
        source = Box::new(io::Cursor::new(head.split_off(mark)).chain(source));
        if charset != Charset::UTF_8 {
            source = Box::new(charset.decode(source));
        }
        let is_plain = packing.is_none() && charset == Charset::UTF_8;
        Ok(Self {
            source,
            plain: is_plain.then(|| (Arc::clone(input), mark as u64)),
            buffer: Vec::new(),
            start: 0,
            has_ended: false,
            failure: None,
            place: Place::default(),
            limit: decoder.settings.max_row_bytes,
        })
    }

    pub(crate) fn place(&self) -> Place {
        self.place
    }

    /// The number of the next line.
    pub(crate) fn number(&self) -> u64 {
        self.place.line + 1
    }

    #[inline]
    pub(crate) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    #[inline]
    pub(crate) fn consume(&mut self, length: usize, lines: u64) {
        self.start += length;
        self.place.offset += length as u64;
        self.place.line += lines;
    }

    /// Reads up to `wanted` more bytes, or reports the failure that ended the last read.
    fn fill(&mut self, wanted: usize) -> Result<(), BadRow> {
        if let Some(error) = &self.failure {
            let line = Some(self.number());
            return Err(BadRow {
                line,
                ..unreadable(error)
            });
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        match (self.source.by_ref().take(wanted as u64)).read_to_end(&mut self.buffer) {
            Ok(length) => self.has_ended = length < wanted,
            Err(error) => self.failure = Some(error),
        }
        Ok(())
    }

    /// The next [`HEAD`] bytes, and whether no more follow. They are the same in every run.
    pub(crate) fn head(&mut self) -> Result<(&[u8], bool), BadRow> {
        while !self.has_ended && self.unread().len() <= HEAD {
            match self.fill(HEAD + 1 - self.unread().len()) {
                Err(failure) if Line::first(self.unread(), false).is_none() => return Err(failure),
                Err(_) => break,
                Ok(()) => {}
            }
        }
        let length = self.unread().len();
        let is_all = self.has_ended && length <= HEAD;
        Ok((&self.unread()[..length.min(HEAD)], is_all))
    }

    /// Reads on until `find` has what it looks for at the start of the unread bytes. It is told
    /// whether they are all that is left, and gives the length that counts against the limit.
    #[inline]
    pub(crate) fn peek<T>(
        &mut self,
        mut find: impl FnMut(&[u8], bool) -> Option<(T, usize)>,
    ) -> Result<Peeked<T>, BadRow> {
        // The rest is room for a line's ending.
        let reach = self.limit.saturating_add(256);
        loop {
            let unread = self.unread();
            if unread.is_empty() && self.has_ended {
                return Ok(Peeked::End);
            }
            let is_long = unread.len() > reach;
            match find(
                &unread[..unread.len().min(reach)],
                self.has_ended && !is_long,
            ) {
                Some((found, length)) if length <= self.limit => return Ok(Peeked::Whole(found)),
                None if !is_long && !self.has_ended => {}
                _ => return Ok(Peeked::TooLong),
            }
            // Doubling keeps the repeated searches linear.
            self.fill(unread.len().min(reach - unread.len()).max(LEAST_FILL))?;
        }
    }

    /// Passes over a line of any length, in bounded memory.
    pub(crate) fn skip_line(
        &mut self,
        find: impl Fn(&[u8], bool) -> Option<Line>,
    ) -> Result<(), BadRow> {
        loop {
            if let Some(line) = find(self.unread(), self.has_ended) {
                self.consume(line.length, 1);
                return Ok(());
            }
            // The start of its ending may be among the last bytes.
            self.consume(self.unread().len().saturating_sub(256), 0);
            self.fill(LEAST_FILL)?;
        }
    }

    pub(crate) fn skip_lines(
        &mut self,
        count: u64,
        find: impl Fn(&[u8], bool) -> Option<Line>,
    ) -> Result<(), BadRow> {
        while self.place.line < count && !(self.has_ended && self.unread().is_empty()) {
            self.skip_line(&find)?;
        }
        Ok(())
    }

    /// Moves on to where an earlier run stopped. Text that is packed or in another encoding has to
    /// be decoded up to there.
    pub(crate) fn resume(&mut self, at: Place) -> Result<(), BadRow> {
        let Some(ahead) = at.offset.checked_sub(self.place.offset) else {
            return Ok(());
        };
        match ahead.checked_sub(self.unread().len() as u64) {
            None | Some(0) => self.start += ahead as usize,
            Some(beyond) => {
                self.start = self.buffer.len();
                self.fill(0)?;
                if let Some((input, text_start)) = &self.plain {
                    self.source = Box::new(Onward::new(input, text_start + at.offset));
                } else {
                    let mut passed = self.source.by_ref().take(beyond);
                    io::copy(&mut passed, &mut io::sink()).map_err(unreadable)?;
                }
            }
        }
        self.place = at;
        Ok(())
    }
}
