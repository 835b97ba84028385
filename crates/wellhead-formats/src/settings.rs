//! What the user says about how bytes become rows.

use arrow_schema::SchemaRef;

/// How deep lists and rows may lie within each other.
pub const MAX_DEPTH: usize = 64;

/// How a file holds its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Each line is a row with one column, `text`.
    Text,
    /// Fields with a comma, a semicolon, a tab or a bar between them.
    Csv,
    /// A JSON object on each line. Without a schema, a row has one column, `json`, with that text.
    JsonLines,
    /// It needs the feature `parquet`.
    Parquet,
    /// Avro's container files. It needs the feature `avro`.
    Avro,
}

const NAMES: [(&str, Format); 5] = [
    ("text", Format::Text),
    ("csv", Format::Csv),
    ("jsonl", Format::JsonLines),
    ("parquet", Format::Parquet),
    ("avro", Format::Avro),
];
const ARCHIVE_SUFFIXES: [&str; 8] = ["gz", "gzip", "zst", "zstd", "bz2", "xz", "lzma", "deflate"];

impl Format {
    /// The format that Python and the command call `name`.
    #[doc(hidden)]
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|it| it.1 == self).map_or("", |it| it.0)
    }

    /// The format that the suffix of `path` stands for, before any suffix of compression.
    #[doc(hidden)]
    pub fn of_path(path: &[u8]) -> Option<Self> {
        let name = path.rsplit(|&byte| byte == b'/').next()?;
        let name = String::from_utf8_lossy(name).to_ascii_lowercase();
        let mut suffixes = name.split_once('.')?.1.rsplit('.');
        Some(match suffixes.find(|it| !ARCHIVE_SUFFIXES.contains(it))? {
            "txt" | "text" | "log" => Self::Text,
            "csv" | "tsv" | "psv" => Self::Csv,
            "jsonl" | "ndjson" | "json" => Self::JsonLines,
            "parquet" | "parq" | "pq" => Self::Parquet,
            "avro" => Self::Avro,
            _ => return None,
        })
    }
}

/// What stands before the fraction of a number. The other of the two may group its digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

impl DecimalMark {
    /// The mark that is written as `text`.
    #[doc(hidden)]
    pub fn named(text: &str) -> Option<Self> {
        Some([Self::Point, Self::Comma][[".", ","].iter().position(|&it| it == text)?])
    }
}

/// What a number counts since 1970, where a time is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EpochUnit {
    /// Seconds.
    Seconds,
    /// Milliseconds.
    Millis,
    /// Microseconds.
    Micros,
    /// Nanoseconds.
    Nanos,
}

impl EpochUnit {
    /// The unit that Python and the command call `name`.
    #[doc(hidden)]
    pub fn named(name: &str) -> Option<Self> {
        let units = [Self::Seconds, Self::Millis, Self::Micros, Self::Nanos];
        Some(units[["s", "ms", "us", "ns"].iter().position(|&it| it == name)?])
    }
}

/// Which is meant by a local time that came twice, because the clocks went back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepeatedHour {
    /// The one before they went back.
    First,
    /// The one after.
    Second,
}

impl RepeatedHour {
    /// The choice that Python and the command call `name`.
    #[doc(hidden)]
    pub fn named(name: &str) -> Option<Self> {
        Some([Self::First, Self::Second][["first", "second"].iter().position(|&it| it == name)?])
    }
}

/// How a file is compressed, by Beam's `CompressionTypes`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    ByContent,
    None,
    Deflate,
    Lzma,
}

/// Lines as Beam's text source divides them: no byte is changed, and a lone CR ends none.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Verbatim {
    /// What ends a line, if not LF or CRLF.
    pub ending: Option<Vec<u8>>,
    /// After an odd number of these, an ending is part of the line.
    pub escape: Option<u8>,
    pub keeps_endings: bool,
    /// Whether lines stay bytes, and need not be UTF-8.
    pub as_bytes: bool,
    pub compression: Compression,
}

/// How bytes become rows. Change the fields of the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decoding {
    /// By default, each file's suffix tells it.
    pub format: Option<Format>,
    /// The columns of the rows. Without it, they are the file's own, and those of CSV are text.
    pub schema: Option<SchemaRef>,
    /// The field that holds a row's event time.
    pub event_time: Option<String>,
    /// A larger row is bad (16 MiB). Reading takes up to about five times as much memory.
    pub max_row_bytes: usize,
    /// That of text without a byte-order mark (`utf-8`).
    pub encoding: String,
    /// How many lines to pass over at the start of each file of text, CSV or JSON.
    pub skip_lines: u64,
    /// What separates CSV's fields. By default the header shows it.
    pub delimiter: Option<u8>,
    /// What may enclose a field of CSV (`"`).
    pub quote: Option<u8>,
    /// What takes the meaning from the next character within quotes, besides a doubled quote.
    pub escape: Option<u8>,
    /// Whether CSV has a header. Without one, its columns are the schema's, in order.
    pub header: bool,
    /// Without it, a number such as `1,234` is bad.
    pub decimal: Option<DecimalMark>,
    /// Whether the day comes before the month. Without it, a date such as `01/02/2026` is bad.
    pub day_first: Option<bool>,
    /// A `strptime` format, which is tried before the usual spellings.
    pub date_format: Option<String>,
    /// The zone of times that name none (`UTC`).
    pub timezone: String,
    /// Without it, a local time that came twice is bad.
    pub repeated_hour: Option<RepeatedHour>,
    /// By default, the size of the number shows it.
    pub epoch_unit: Option<EpochUnit>,
    #[doc(hidden)]
    pub verbatim: Option<Verbatim>,
}

impl Decoding {
    /// Whether a row of the file at `path` is one value: a line of text, or JSON without a schema.
    #[doc(hidden)]
    pub fn is_bare(&self, path: &[u8]) -> bool {
        let format = self.format.or_else(|| Format::of_path(path));
        self.schema.is_none() && matches!(format, Some(Format::Text | Format::JsonLines))
    }
}

impl Default for Decoding {
    fn default() -> Self {
        Self {
            format: None,
            schema: None,
            event_time: None,
            max_row_bytes: 16 << 20,
            encoding: "utf-8".into(),
            skip_lines: 0,
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            header: true,
            decimal: None,
            day_first: None,
            date_format: None,
            timezone: "UTC".into(),
            repeated_hour: None,
            epoch_unit: None,
            verbatim: None,
        }
    }
}
