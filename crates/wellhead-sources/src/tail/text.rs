//! Encodings: where a line ends, and what it says.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use wellhead_core::Result;
use wellhead_formats::encoding::Charset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Text {
    Raw,
    /// The web's encodings take this name for Windows-1252.
    Latin1,
    Encoded(&'static Encoding),
}

impl Text {
    pub(super) fn named(name: Option<&str>) -> Result<Self> {
        Ok(match name.map(Charset::named).transpose()? {
            None => Self::Raw,
            Some(Charset::Latin1) => Self::Latin1,
            Some(Charset::Web(encoding)) => Self::Encoded(encoding),
        })
    }

    /// The encoding of a file that starts with `head`, and the length of its byte-order mark.
    pub(super) fn of_file(self, head: &[u8]) -> (Self, usize) {
        match Encoding::for_bom(head) {
            Some((encoding, length)) if self != Self::Raw => (Self::Encoded(encoding), length),
            _ => (self, 0),
        }
    }

    /// The bytes of a line feed and of a carriage return.
    pub(super) fn endings(self) -> (&'static [u8], &'static [u8]) {
        match self {
            Self::Encoded(encoding) if encoding == UTF_16LE => (b"\n\0", b"\r\0"),
            Self::Encoded(encoding) if encoding == UTF_16BE => (b"\0\n", b"\0\r"),
            _ => (b"\n", b"\r"),
        }
    }

    /// The size of the smallest character, unless the bytes are raw.
    pub(super) fn unit(self) -> Option<usize> {
        (self != Self::Raw).then(|| self.endings().0.len())
    }

    pub(super) fn find_line_feed(self, bytes: &[u8]) -> Option<usize> {
        Self::find(self.endings().0, bytes)
    }

    pub(super) fn find_return(self, bytes: &[u8]) -> Option<usize> {
        Self::find(self.endings().1, bytes)
    }

    fn find(character: &[u8], bytes: &[u8]) -> Option<usize> {
        match character {
            &[byte] => memchr::memchr(byte, bytes),
            pair => bytes
                .chunks_exact(2)
                .position(|unit| unit == pair)
                .map(|at| 2 * at),
        }
    }

    /// Whether decoding is sure to change nothing.
    pub(super) fn keeps(self, is_ascii: bool) -> bool {
        self == Self::Raw || (is_ascii && self == Self::Encoded(UTF_8))
    }

    /// `bytes` in UTF-8, and whether any were replaced. If they were cut, half a character at their
    /// end is dropped.
    pub(super) fn decode(self, bytes: &[u8], is_cut: bool) -> (Cow<'_, [u8]>, bool) {
        let (text, replaced) = match self {
            Self::Raw => return (bytes.into(), false),
            Self::Latin1 => (encoding_rs::mem::decode_latin1(bytes), false),
            Self::Encoded(encoding) if is_cut => {
                let mut decoder = encoding.new_decoder_without_bom_handling();
                let room = decoder.max_utf8_buffer_length(bytes.len());
                let mut text = String::with_capacity(room.unwrap_or(bytes.len()));
                let (_, _, replaced) = decoder.decode_to_string(bytes, &mut text, false);
                text.shrink_to_fit();
                (text.into(), replaced)
            }
            Self::Encoded(encoding) => encoding.decode_without_bom_handling(bytes),
        };
        let bytes = match text {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        };
        (bytes, replaced)
    }
}
