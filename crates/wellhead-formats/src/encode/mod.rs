//! Encodes rows as text, CSV, JSON lines or Parquet.

mod csv;
mod file;
mod infer;
mod packing;
#[cfg(feature = "parquet")]
mod parquet;

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, Fields};
use wellhead_core::{Error, ErrorKind, Result};

use crate::encoding::Charset;
use crate::names::{Names, loose};
use crate::values::{Calendar, Cell, Column, Flaw, Spelling, Value};
use crate::{DecimalMark, Decoding, Format};

pub use file::FileEncoder;
pub use packing::Packing;

/// The most columns that are made for the names which rows bring along.
const MOST_COLUMNS: usize = 10_000;

/// How rows become bytes.
#[derive(Clone, Debug)]
pub struct Encoding {
    /// The format, the schema and the settings, as a reader of the files would be given them.
    /// Without a format, text is written as lines and all else as JSON.
    pub read_as: Decoding,
    /// By default Parquet has Snappy, and the others have none.
    pub packing: Option<Packing>,
    /// Whether text that a spreadsheet would run gets an apostrophe before it.
    pub escapes_formulas: bool,
}

/// Rows that are to be written.
pub enum Rows {
    /// One value for each.
    Values(Vec<Value>),
    /// The columns of a batch.
    Columns(StructArray),
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self::Columns(batch.into())
    }
}

impl Rows {
    /// How many there are.
    pub fn count(&self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Columns(columns) => columns.len(),
        }
    }

    #[inline]
    fn cell(&self, row: usize) -> Cell<'_> {
        match self {
            Self::Values(values) => values[row].cell(),
            Self::Columns(columns) => Cell::Row(columns, row),
        }
    }

    /// The value of the field `name` in `row`, as text. It is `None` for null.
    pub fn text_of(&self, row: usize, name: &str) -> Result<Option<String>> {
        let mut text = Vec::new();
        match field_of(self.cell(row), name, 0) {
            Cell::Null => return Ok(None),
            Cell::Missing => Err(Flaw::new("the row has no such field")),
            cell => csv::print_plain(&mut text, cell),
        }
        .map_err(|flaw| unfit(flaw.within(name)))?;
        Ok(Some(String::from_utf8_lossy(&text).into_owned()))
    }
}

/// The place `likely` is tried first.
#[inline]
fn field_of<'a>(row: Cell<'a>, name: &str, likely: usize) -> Cell<'a> {
    match row {
        Cell::Fields(fields) => (fields.get(likely).into_iter().chain(fields))
            .find(|field| *field.0 == *name)
            .map_or(Cell::Missing, |field| field.1.cell()),
        Cell::Row(columns, row) => ([likely].into_iter().chain(0..columns.num_columns()))
            .find(|&at| columns.fields().get(at).is_some_and(|it| it.name() == name))
            .map_or(Cell::Missing, |at| Cell::in_row(columns, at, row)),
        _ => Cell::Missing,
    }
}

fn misconfigured(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Configuration, why)
}

fn unfit(flaw: Flaw) -> Error {
    misconfigured(format_args!("a row cannot be written: {flaw}"))
}

fn no_row(cell: Cell<'_>) -> Flaw {
    let remedy = match cell {
        Cell::Text(_) | Cell::Bytes(_) => {
            "For lines, pass format=\"text\". A list counts as several rows, so give the fields \
             of one row as a tuple, with a schema"
        }
        _ => {
            "Make it a dict, a NamedTuple or a beam.Row, or name the fields of a tuple in a schema"
        }
    };
    Flaw::new(format_args!(
        "it is {}, which has no named fields. {remedy}",
        cell.kind()
    ))
}

/// What all the rows of one file have in common.
#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    /// Lines.
    Text,
    /// Objects with any fields.
    JsonLines,
    /// These columns.
    Csv(Arc<[String]>),
    /// These columns.
    Parquet(Fields),
}

/// Checks rows, and begins the files for them.
pub struct Encoder {
    settings: Encoding,
    charset: Charset,
    spelling: Spelling,
    /// The columns of CSV so far. They only grow, so that few files end because of them.
    names: Arc<[String]>,
    /// The same for Parquet.
    inferred: DataType,
}

impl Encoder {
    /// Fails for settings that cannot be written.
    pub fn new(settings: Encoding) -> Result<Self> {
        let given = &settings.read_as;
        let charset = Charset::named(&given.encoding)?;
        check(&settings, charset).map_err(misconfigured)?;
        let mut encoder = Self {
            spelling: Spelling::new(Some(DecimalMark::Point), Calendar::new(given)?),
            charset,
            names: Arc::default(),
            inferred: DataType::Null,
            settings,
        };
        if encoder.settings.read_as.schema.is_some() {
            encoder.prepare(Rows::Values(Vec::new()), None)?;
        }
        Ok(encoder)
    }

    /// Converts `rows` to the schema, and says what kind of file they need. Where Parquet has no
    /// schema, `own_fields` are those that the rows' class declares.
    pub fn prepare(&mut self, rows: Rows, own_fields: Option<&Fields>) -> Result<(Rows, Layout)> {
        self.convert(rows, own_fields).map_err(unfit)
    }

    fn convert(&mut self, rows: Rows, own: Option<&Fields>) -> Result<(Rows, Layout), Flaw> {
        let given = &self.settings.read_as;
        let schema = given.schema.as_ref().map(|it| it.fields().clone());
        let is_text = || rows.count() > 0 && matches!(rows.cell(0), Cell::Text(_) | Cell::Bytes(_));
        let format = given.format.unwrap_or_else(|| match schema {
            None if is_text() => Format::Text,
            _ => Format::JsonLines,
        });
        if format == Format::Parquet {
            let fields = match (schema.as_ref().or(own), &rows) {
                (Some(fields), _) => infer::for_parquet(fields),
                (None, Rows::Values(values)) => infer::widen(&mut self.inferred, values)?,
                (None, Rows::Columns(columns)) => {
                    let layout = Layout::Parquet(columns.fields().clone());
                    return Ok((rows, layout));
                }
            };
            return Ok((self.typed(rows, &fields)?, Layout::Parquet(fields)));
        }
        let rows = match schema {
            Some(fields) => self.typed(rows, &fields)?,
            None => rows,
        };
        let layout = match format {
            Format::Text => Layout::Text,
            Format::Csv => Layout::Csv(self.names_with(&rows)?),
            _ => Layout::JsonLines,
        };
        Ok((rows, layout))
    }

    fn typed(&self, rows: Rows, fields: &Fields) -> Result<Rows, Flaw> {
        if let Rows::Columns(columns) = &rows {
            if columns.fields() == fields {
                return Ok(rows);
            }
            let names = Names::new(fields.iter().map(|it| it.name()));
            names.check_all_known(columns.fields().iter().map(|it| it.name()))?;
        }
        let whole = Arc::new(Field::new_struct("", fields.clone(), false));
        let mut column = Column::new(&whole, 0)?;
        for row in (0..rows.count()).map(|row| rows.cell(row)) {
            match row {
                Cell::Row(..) | Cell::Fields(_) | Cell::Items(_) => {
                    column.push(row, &self.spelling)?;
                }
                other => return Err(no_row(other)),
            }
        }
        let filled = column.finish().map_err(Flaw::new)?;
        Ok(Rows::Columns(filled.into_data().into()))
    }

    fn names_with(&mut self, rows: &Rows) -> Result<Arc<[String]>, Flaw> {
        let mut known: HashSet<&str> = self.names.iter().map(String::as_str).collect();
        let mut new = Vec::new();
        let mut note = |place: usize, name| {
            if self.names.get(place).is_none_or(|it| it != name) && known.insert(name) {
                new.push(name.to_owned());
            }
        };
        match rows {
            Rows::Columns(columns) => {
                let names = columns.column_names();
                if HashSet::<_>::from_iter(&names).len() < names.len() {
                    return Err("two of its columns have the same name".into());
                }
                (0..).zip(names).for_each(|(at, name)| note(at, name));
            }
            Rows::Values(values) => {
                for value in values {
                    let Value::Fields(fields) = value else {
                        return Err(no_row(value.cell()));
                    };
                    (0..).zip(fields).for_each(|(at, field)| note(at, &field.0));
                }
            }
        }
        if !new.is_empty() {
            if !self.settings.read_as.header && !self.names.is_empty() {
                let why = "earlier rows have no such field, and there is no header to name it. Give \
                           a schema";
                return Err(Flaw::new(why).within(&new[0]));
            }
            self.names = self.names.iter().cloned().chain(new).collect();
        }
        match self.names.len() {
            0 => Err("it has no fields".into()),
            1..=MOST_COLUMNS => Ok(Arc::clone(&self.names)),
            _ => Err(infer::too_wide()),
        }
    }

    /// What the name of a file with `layout` ends in.
    pub fn suffix(&self, layout: &Layout) -> String {
        let format = match layout {
            Layout::Parquet(_) => return ".parquet".into(),
            Layout::Text => ".txt",
            Layout::JsonLines => ".jsonl",
            Layout::Csv(_) if self.settings.read_as.delimiter == Some(b'\t') => ".tsv",
            Layout::Csv(_) => ".csv",
        };
        format!(
            "{format}{}",
            self.settings.packing.map_or("", Packing::suffix)
        )
    }

    /// Whether a reader needs a byte-order mark, as Excel does to take CSV for UTF-8.
    fn has_mark(&self) -> bool {
        loose(&self.settings.read_as.encoding) == "utf8sig"
    }
}

fn check(settings: &Encoding, charset: Charset) -> Result<(), String> {
    let (given, plain) = (&settings.read_as, Decoding::default());
    let for_reading = [
        ("skip_lines", given.skip_lines != 0),
        ("quote", given.quote != plain.quote),
        ("escape", given.escape.is_some()),
        ("day_first", given.day_first.is_some()),
        ("date_format", given.date_format.is_some()),
        ("timezone", given.timezone != plain.timezone),
        ("repeated_hour", given.repeated_hour.is_some()),
        ("epoch_unit", given.epoch_unit.is_some()),
        (
            "decimal",
            given.decimal.is_some() && given.format != Some(Format::Csv),
        ),
    ];
    if let Some((name, _)) = for_reading.iter().find(|it| it.1) {
        return Err(format!("{name} is for reading only. Leave it out"));
    }
    if matches!(charset, Charset::Web(it) if it.output_encoding() != it) {
        return Err(format!("{} cannot be written. Use utf-8", charset.name()));
    }
    crate::csv::check_dialect(given)?;
    let nested = (given.schema.iter().flat_map(|it| it.fields()))
        .find(|field| field.data_type().is_nested());
    let is_parquet = given.format == Some(Format::Parquet);
    Err(match (given.format, settings.packing) {
        (Some(Format::Avro), _) => "Avro cannot be written. Use \"parquet\" or \"jsonl\"".into(),
        (Some(Format::Text), _) if given.schema.is_some() => "text takes no schema".into(),
        (Some(Format::Csv), _) if nested.is_some() => csv::nested()
            .within(nested.map_or("", |it| it.name()))
            .to_string(),
        (format, _) if settings.escapes_formulas && format != Some(Format::Csv) => {
            "escape_formulas is for CSV".into()
        }
        _ if is_parquet && !cfg!(feature = "parquet") => {
            "this Wellhead was built without Parquet. Run `make build`".into()
        }
        (_, Some(Packing::Bzip2 | Packing::Xz)) if is_parquet => {
            "Parquet's compression is \"snappy\", \"gzip\", \"zstd\" or \"none\"".into()
        }
        (_, Some(Packing::Snappy)) if !is_parquet => "only Parquet takes \"snappy\"".into(),
        _ => return Ok(()),
    })
}
