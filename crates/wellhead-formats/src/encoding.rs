//! The names of encodings, and text in any of them as UTF-8.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::mem::{encode_latin1_lossy, is_str_latin1};
use encoding_rs::{DecoderResult, Encoding};
use wellhead_core::{Error, ErrorKind, Result};

use crate::values::Flaw;

/// Stands in for bytes that are invalid in their encoding. No UTF-8 holds it, so its row is bad.
const INVALID: u8 = 0xff;

/// An encoding of text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    /// The web's encodings take this name for Windows-1252.
    Latin1,
    /// One that browsers know.
    Web(&'static Encoding),
}

impl Charset {
    /// Takes Python's names and the web's.
    pub fn named(name: &str) -> Result<Self> {
        let dashed = name.to_ascii_lowercase().replace('_', "-");
        let label = match dashed.replace('-', "").as_str() {
            "latin1" | "iso88591" | "l1" => return Ok(Self::Latin1),
            "utf8sig" | "ascii" | "usascii" => "utf-8",
            "utf16le" => "utf-16le",
            "utf16be" => "utf-16be",
            "cp932" => "shift-jis",
            "cp936" => "gbk",
            "cp949" => "euc-kr",
            "macroman" => "macintosh",
            _ => &dashed,
        };
        let encoding = Encoding::for_label_no_replacement(label.as_bytes());
        encoding.map(Self::Web).ok_or_else(|| {
            let message = format!(
                "the encoding {name:?} is not one that can be read, as utf-8, utf-16, latin-1 and \
                 cp1252 are"
            );
            Error::new(ErrorKind::Configuration, message)
        })
    }

    pub(crate) const UTF_8: Self = Self::Web(encoding_rs::UTF_8);

    /// The encoding of text that starts with `head`, and the length of its byte-order mark.
    pub(crate) fn of_text(self, head: &[u8]) -> (Self, usize) {
        Encoding::for_bom(head).map_or((self, 0), |(it, length)| (Self::Web(it), length))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Latin1 => "latin-1",
            Self::Web(encoding) => encoding.name(),
        }
    }

    /// The bytes for `text`, which is in UTF-8.
    pub(crate) fn encode(self, text: &[u8]) -> Result<Cow<'_, [u8]>, Flaw> {
        if self == Self::UTF_8 {
            return Ok(text.into());
        }
        let encoded = str::from_utf8(text).ok().and_then(|text| match self {
            Self::Latin1 => is_str_latin1(text).then(|| encode_latin1_lossy(text)),
            Self::Web(encoding) => Some(encoding.encode(text))
                .filter(|it| !it.2)
                .map(|it| it.0),
        });
        encoded.ok_or_else(|| {
            let why = format!("cannot be put into {}. Use utf-8", self.name());
            Flaw::of(String::from_utf8_lossy(text).trim_end(), why)
        })
    }

    /// Gives the text of `bytes` as UTF-8.
    pub(crate) fn decode<R: Read>(self, bytes: R) -> AsUtf8<R> {
        let decoder = match self {
            Self::Latin1 => None,
            Self::Web(encoding) => Some(encoding.new_decoder_without_bom_handling()),
        };
        AsUtf8 {
            bytes: BufReader::with_capacity(32 << 10, bytes),
            decoder,
            text: io::Cursor::default(),
            has_ended: false,
        }
    }
}

pub(crate) struct AsUtf8<R> {
    bytes: BufReader<R>,
    /// Latin-1 needs none.
    decoder: Option<encoding_rs::Decoder>,
    text: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<R: Read> AsUtf8<R> {
    fn decode_more(&mut self) -> io::Result<()> {
        let (bytes, text) = (self.bytes.fill_buf()?, self.text.get_mut());
        // No byte becomes more than three, and the decoder may hold a few back.
        text.resize(3 * bytes.len() + 32, 0);
        let (mut read, mut written) = (0, 0);
        match &mut self.decoder {
            None => written = encoding_rs::mem::convert_latin1_to_utf8(bytes, text),
            Some(decoder) => loop {
                let (from, into) = (&bytes[read..], &mut text[written..]);
                let step = decoder.decode_to_utf8_without_replacement(from, into, bytes.is_empty());
                (read, written) = (read + step.1, written + step.2);
                match step.0 {
                    DecoderResult::InputEmpty => break,
                    DecoderResult::OutputFull => text.resize(2 * text.len(), 0),
                    DecoderResult::Malformed(..) => {
                        text.resize(text.len() + 1, 0);
                        (text[written], written) = (INVALID, written + 1);
                    }
                }
            },
        }
        text.truncate(written);
        let length = bytes.len();
        self.has_ended = length == 0;
        self.bytes.consume(length);
        self.text.set_position(0);
        Ok(())
    }
}

impl<R: Read> Read for AsUtf8<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() && !self.has_ended {
            self.decode_more()?;
        }
        self.text.read(into)
    }
}
