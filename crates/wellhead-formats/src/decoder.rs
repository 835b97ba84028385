//! Turns one file into batches, and says where to carry on in it.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::{RecordBatch, StructArray};
use arrow_schema::{ArrowError, Schema};
use serde::{Deserialize, Serialize};
use wellhead_core::watch::KeyHash;
use wellhead_core::{Error, ErrorKind, Timestamp};

use crate::csv::CsvScanner;
use crate::encoding::Charset;
use crate::json::JsonRows;
use crate::lines::Lines;
use crate::names::{Names, Slot};
use crate::rows::{Batch, Rows};
use crate::text::{Endings, LineScanner, TextRows, refuse_nuls};
use crate::values::{Calendar, Cell, Spelling, shortened};
use crate::{Decoding, Format, Input};

/// A batch ends once its rows took this many bytes of the file's text.
pub(crate) const BATCH_BYTES: usize = 2 << 20;
/// Arrow's offsets have 32 bits.
const LARGEST_LIMIT: usize = 1 << 30;
/// How much is kept of a row that is too large.
const KEPT_START: usize = 1024;

/// Where to carry on in a file. It is part of a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// In text, the bytes of UTF-8 that were read, after unpacking. In Avro, the offset of a block.
    /// In Parquet, the number of a row group.
    pub(crate) offset: u64,
    /// How many lines or rows were read.
    pub(crate) line: u64,
    /// How many of those rows are of the block or the row group.
    pub(crate) within: u64,
}

impl Place {
    /// How many lines or rows lie before it.
    pub fn lines(self) -> u64 {
        self.line
    }
}

/// A row that cannot be used, or as much of a file as cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRow {
    /// The number of its first line or its row, from 1.
    pub line: Option<u64>,
    /// Its text. A row of Parquet or Avro is given as JSON.
    pub data: Vec<u8>,
    /// What is wrong, with the field if there is one.
    pub error: String,
    /// Whether `data` is all that was passed over.
    pub is_whole: bool,
}

impl BadRow {
    /// The rest of a file.
    pub fn of_file(error: impl Display) -> Self {
        Self {
            line: None,
            data: Vec::new(),
            error: error.to_string(),
            is_whole: false,
        }
    }

    #[cold]
    pub(crate) fn of_row(line: u64, data: &[u8], error: impl Display) -> Self {
        Self {
            line: Some(line),
            data: data.to_vec(),
            error: error.to_string(),
            is_whole: true,
        }
    }

    pub(crate) fn too_large(line: u64, start: &[u8], limit: usize) -> Self {
        let error = format!("the row is larger than max_row_bytes, which is {limit}");
        Self {
            is_whole: false,
            ..Self::of_row(
                line,
                &start[..start.len().min(KEPT_START).min(limit)],
                error,
            )
        }
    }
}

/// What a scanner did. A number is how many bytes that took.
pub(crate) enum Step {
    Row(usize),
    Nothing(usize),
    Bad(BadRow),
    /// It has yet to be [skipped](Scanner::skip), which may take long.
    BadBeforeSkip(BadRow),
    /// The rows so far have to be finished before the next step.
    #[cfg(any(feature = "avro", feature = "parquet"))]
    Full,
    End,
}

/// Goes through the rows of one file.
pub(crate) trait Scanner: Send {
    /// An error ends the file.
    fn step(&mut self) -> Result<Step, BadRow>;

    fn skip(&mut self) -> Result<(), BadRow> {
        Ok(())
    }

    fn place(&self) -> Place;

    /// The rows of the steps since the last call.
    fn finish(&mut self) -> Result<Batch, ArrowError>;
}

/// The next rows of a file, or of some messages.
#[derive(Debug)]
pub struct Decoded {
    /// The good ones.
    pub rows: RecordBatch,
    /// The event time of each of those, if a field holds it.
    pub times: Vec<Timestamp>,
    /// The bad ones.
    pub bad: Vec<BadRow>,
    /// Whether nothing follows.
    pub is_last: bool,
}

/// Decodes one file.
pub struct FileDecoder {
    scanner: Box<dyn Scanner>,
    place: Place,
}

impl FileDecoder {
    /// Decodes up to `most` rows, good and bad. Unless it `passes_bad_rows`, it stops before the
    /// first of those, reports that one, and is of no further use.
    pub fn next(&mut self, most: usize, passes_bad_rows: bool) -> Decoded {
        let (began_at, mut bad) = (self.place, Vec::new());
        let (mut count, mut bytes, mut is_last) = (0, 0, false);
        while count < most && bytes < BATCH_BYTES && !is_last {
            let flawed = match self.scanner.step() {
                Ok(Step::Row(size)) => {
                    (count, bytes) = (count + 1, bytes + size);
                    None
                }
                Ok(Step::Nothing(size)) => {
                    bytes += size;
                    None
                }
                #[cfg(any(feature = "avro", feature = "parquet"))]
                Ok(Step::Full) => break,
                Ok(Step::End) => {
                    is_last = true;
                    None
                }
                Ok(Step::BadBeforeSkip(row)) if passes_bad_rows => {
                    let skipped = self.scanner.skip();
                    is_last = skipped.is_err();
                    bytes += if row.is_whole { 0 } else { BATCH_BYTES };
                    Some(skipped.err().unwrap_or(row))
                }
                Ok(Step::Bad(row) | Step::BadBeforeSkip(row)) => Some(row),
                Err(rest) => {
                    is_last = true;
                    Some(rest)
                }
            };
            if let Some(row) = flawed {
                (count, bytes) = (count + 1, bytes + row.data.len());
                bad.push(row);
                if !passes_bad_rows {
                    is_last = false;
                    break;
                }
            }
            self.place = self.scanner.place();
        }
        let (rows, times) = self.scanner.finish().unwrap_or_else(|error| {
            (self.place, is_last) = (began_at, passes_bad_rows);
            bad = vec![BadRow::of_file(error)];
            (
                RecordBatch::new_empty(Arc::new(Schema::empty())),
                Vec::new(),
            )
        });
        Decoded {
            rows,
            times,
            bad,
            is_last,
        }
    }

    /// Where the rows that were given so far end.
    pub fn place(&self) -> Place {
        self.place
    }
}

/// Settings that have been checked. It opens files and messages.
#[derive(Debug)]
pub struct Decoder {
    pub(crate) settings: Decoding,
    pub(crate) charset: Charset,
    spelling: Spelling,
    /// Empty rows of the schema, if there is one.
    typed: Option<Rows>,
    warned: Mutex<HashSet<Topic>>,
}

/// What is warned of for the first file only.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    /// The place of an optional field.
    NoColumn(usize),
    Titles,
}

pub(crate) fn misconfigured(message: impl Display) -> Error {
    Error::new(ErrorKind::Configuration, message)
}

impl Decoder {
    /// Fails if the settings cannot work for any file.
    pub fn new(settings: &Decoding) -> Result<Self, Error> {
        if !(1..=LARGEST_LIMIT).contains(&settings.max_row_bytes) {
            return Err(misconfigured(format!(
                "max_row_bytes must be from 1 to {LARGEST_LIMIT}"
            )));
        }
        let spelling = Spelling::new(settings.decimal, Calendar::new(settings)?);
        let typed = settings.schema.as_ref().map(|schema| {
            let time = (settings.event_time.as_ref()).map(|name| match schema.index_of(name) {
                Ok(place) => Ok((place, name)),
                Err(_) => Err(misconfigured(format!(
                    "event_time is {name:?}, but the schema has no field of that name"
                ))),
            });
            let names: HashSet<_> = schema.fields().iter().map(|it| it.name()).collect();
            if names.is_empty() || names.len() < schema.fields().len() {
                return Err(misconfigured(
                    "a schema needs fields, each with a name of its own",
                ));
            }
            Rows::new(Arc::clone(schema), time.transpose()?, spelling.clone())
                .map_err(|flaw| misconfigured(format!("in the schema, {flaw}")))
        });
        let decoder = Self {
            typed: typed.transpose()?,
            settings: settings.clone(),
            charset: Charset::named(&settings.encoding)?,
            spelling,
            warned: Mutex::default(),
        };
        crate::csv::check_dialect(settings).map_err(misconfigured)?;
        settings
            .format
            .map_or(Ok(()), |format| decoder.check(format))?;
        Ok(decoder)
    }

    /// Fails if no file of this format could be read.
    pub fn check(&self, format: Format) -> Result<(), Error> {
        match format {
            Format::Text => TextRows::new(self).map(drop).map_err(misconfigured),
            Format::Csv => crate::csv::check_schema(&self.settings).map_err(misconfigured),
            Format::Parquet if !cfg!(feature = "parquet") => Err(without("Parquet")),
            Format::Avro if !cfg!(feature = "avro") => Err(without("Avro")),
            _ => Ok(()),
        }
    }

    pub(crate) fn spelling(&self) -> Spelling {
        self.spelling.clone()
    }

    pub(crate) fn typed_rows(&self) -> Option<Rows> {
        self.typed.clone()
    }

    /// The format of the file at `path`.
    pub fn format_of(&self, path: &[u8]) -> Option<Format> {
        self.settings.format.or_else(|| Format::of_path(path))
    }

    /// A [`Place`] holds only for a decoder with the same value. It is part of a stored format.
    pub fn id_of_places(&self, path: &[u8]) -> u64 {
        let (settings, format) = (
            &self.settings,
            self.format_of(path).map_or("", Format::name),
        );
        let mut text =
            format!("{format} {} {}", self.charset.name(), settings.skip_lines).into_bytes();
        let characters = [settings.delimiter, settings.quote, settings.escape];
        text.extend(characters.map(Option::unwrap_or_default));
        text.push(settings.header.into());
        if let Some(rules) = &settings.verbatim {
            text.extend([rules.compression as u8, rules.escape.unwrap_or_default()]);
            text.extend(rules.ending.iter().flatten());
        }
        KeyHash::Murmur3.of(&text) as u64
    }

    /// Opens the file at `path`, to read on from a place that it gave earlier, or from the default.
    pub fn open(
        &self,
        path: &[u8],
        input: &Arc<dyn Input>,
        from: Place,
    ) -> Result<FileDecoder, BadRow> {
        let format = self.format_of(path).ok_or_else(|| {
            BadRow::of_file(
                "its suffix names no format. Set format to \"text\", \"csv\", \"jsonl\", \
                 \"parquet\" or \"avro\", or exclude the file",
            )
        })?;
        self.check(format).map_err(BadRow::of_file)?;
        let lines = || {
            let mut lines = Lines::open(self, path, input)?;
            if self.settings.verbatim.is_none() {
                refuse_nuls(lines.head()?.0)?;
            }
            Ok(lines)
        };
        let scanner: Box<dyn Scanner> = match format {
            Format::Csv => Box::new(CsvScanner::new(self, path, lines()?, from)?),
            Format::JsonLines => {
                let rows = JsonRows::new(self).map_err(BadRow::of_file)?;
                Box::new(LineScanner::new(
                    self,
                    lines()?,
                    (Endings::Any, rows),
                    from,
                )?)
            }
            #[cfg(feature = "parquet")]
            Format::Parquet => crate::tables::parquet::open(self, path, input, from)?,
            #[cfg(feature = "avro")]
            Format::Avro => crate::tables::avro::open(self, path, input, from)?,
            _ => {
                let (rows, mut lines) = (TextRows::new(self).map_err(BadRow::of_file)?, lines()?);
                let endings = match &self.settings.verbatim {
                    Some(rules) => Endings::Verbatim(rules.clone()),
                    None => Endings::of_text(lines.head()?.0),
                };
                Box::new(LineScanner::new(self, lines, (endings, rows), from)?)
            }
        };
        Ok(FileDecoder {
            scanner,
            place: from,
        })
    }

    /// The rows of `batch` with the fields and the types of the schema, if there is one.
    pub fn fit(&self, batch: RecordBatch) -> Result<RecordBatch, Error> {
        let Some(mut rows) = self.typed_rows() else {
            return Ok(batch);
        };
        let unfit = |why: &dyn Display| misconfigured(format!("a batch does not fit: {why}"));
        let (count, given) = (batch.num_rows(), StructArray::from(batch));
        let columns = self.columns_for(&rows, &given.column_names(), b"An Arrow batch");
        let columns = columns.map_err(|why| unfit(&why))?;
        for row in 0..count {
            let cell = |at| Cell::in_row(&given, at, row);
            let pushed = rows.push(|place| Ok(columns[place].map_or(Cell::Missing, cell)));
            pushed.map_err(|flaw| unfit(&flaw))?;
        }
        Ok(rows.finish().map_err(|error| unfit(&error))?.0)
    }

    pub(crate) fn warn_once(&self, topic: Topic, path: &[u8], what: impl Display) {
        if self
            .warned
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(topic)
        {
            log::warn!("{:?} {what}", String::from_utf8_lossy(path));
        }
    }

    /// For each name of `rows`, its place among the `given` columns of the file at `path`.
    pub(crate) fn columns_for(
        &self,
        rows: &Rows,
        given: &[impl AsRef<str>],
        path: &[u8],
    ) -> Result<Vec<Option<usize>>, String> {
        let (names, slots): (&Names, Vec<Slot<usize>>) = (&rows.names, rows.names.among(given));
        let has_none = !slots.iter().any(Slot::is_filled);
        let absent = (0..slots.len()).filter(|&place| !slots[place].is_filled());
        let (lacking, optional): (Vec<_>, Vec<_>) =
            absent.partition(|&at| has_none || rows.needs(at));
        if !lacking.is_empty() {
            let list = |names: &mut dyn Iterator<Item = &str>| {
                Vec::from_iter(names.take(20).map(shortened)).join(", ")
            };
            return Err(format!(
                "there is no column {} among {}",
                list(&mut lacking.into_iter().map(|place| names.name(place))),
                list(&mut given.iter().map(AsRef::as_ref)),
            ));
        }
        for place in optional {
            let name = names.name(place);
            self.warn_once(
                Topic::NoColumn(place),
                path,
                format_args!("has no column for the optional field {name:?}."),
            );
        }
        let columns = slots.into_iter().enumerate().map(|(place, slot)| {
            slot.get()
                .map_err(|why| format!("column {:?}: {why}", names.name(place)))
        });
        columns.collect()
    }
}

fn without(format: &str) -> Error {
    misconfigured(format!(
        "this Wellhead was built without {format}. Run `make build`"
    ))
}
