//! What Python says about formats and schemas.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use wellhead_formats::arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};
use wellhead_formats::{
    Compression, DecimalMark, Decoding, EpochUnit, Format, RepeatedHour, Verbatim, decimal_field,
};

/// A `_rows.schemas.Shape`.
#[derive(FromPyObject)]
pub(crate) struct Shape {
    name: String,
    pub(super) kind: String,
    is_optional: bool,
    pub(super) children: Vec<Shape>,
    /// The digits and the scale of a decimal.
    digits: Option<(u8, i8)>,
    pub(super) row_class: Option<Py<PyAny>>,
    pub(super) default: Option<Py<PyAny>>,
}

impl Shape {
    pub(crate) fn fields(&self) -> PyResult<Fields> {
        self.children.iter().map(Self::field).collect()
    }

    fn field(&self) -> PyResult<Field> {
        let timestamp =
            |zone: Option<&str>| DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into));
        let kind = match (self.kind.as_str(), self.digits, &self.children[..]) {
            ("decimal", Some((digits, scale)), _) => DataType::Decimal128(digits, scale),
            ("decimal", None, _) => return Ok(decimal_field(&self.name, self.is_optional)),
            ("timestamp" | "datetime", ..) => timestamp(Some("UTC")),
            ("local_datetime", ..) => timestamp(None),
            ("list", _, [item]) => DataType::List(Arc::new(item.field()?)),
            ("map", ..) => DataType::Map(
                Arc::new(Field::new_struct("entries", self.fields()?, false)),
                false,
            ),
            ("row", ..) => DataType::Struct(self.fields()?),
            (arrows_name, ..) => (arrows_name.parse())
                .map_err(|_| PyValueError::new_err(format!("{arrows_name} is no type")))?,
        };
        Ok(Field::new(&self.name, kind, self.is_optional))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct VerbatimSettings {
    ending: Option<Vec<u8>>,
    escape: Option<u8>,
    keeps_endings: bool,
    as_bytes: bool,
    compression: String,
}

/// What `_rows.reading.Rows.settings` gives.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct RowSettings {
    format: Option<String>,
    pub(super) shape: Option<Shape>,
    pub(crate) passes_bad_rows: bool,
    pub(crate) with_path: bool,
    max_row_bytes: usize,
    #[pyo3(default)]
    event_time: Option<String>,
    #[pyo3(default)]
    encoding: Option<String>,
    #[pyo3(default)]
    skip_lines: u64,
    #[pyo3(default)]
    delimiter: Option<char>,
    #[pyo3(default = Some('"'))]
    quote: Option<char>,
    #[pyo3(default)]
    escape: Option<char>,
    #[pyo3(default = true)]
    header: bool,
    #[pyo3(default)]
    decimal: Option<String>,
    #[pyo3(default)]
    day_first: Option<bool>,
    #[pyo3(default)]
    date_format: Option<String>,
    #[pyo3(default)]
    timezone: Option<String>,
    #[pyo3(default)]
    repeated_hour: Option<String>,
    #[pyo3(default)]
    epoch_unit: Option<String>,
    #[pyo3(default)]
    verbatim: Option<VerbatimSettings>,
}

impl RowSettings {
    /// Python has checked the names of choices.
    pub(crate) fn decoding(&self) -> PyResult<Decoding> {
        let mut decoding = Decoding::default();
        decoding.format = self.format.as_deref().and_then(Format::named);
        let fields = self.shape.as_ref().map(Shape::fields).transpose()?;
        decoding.schema = fields.map(|fields| Arc::new(Schema::new(fields)));
        decoding.event_time.clone_from(&self.event_time);
        decoding.max_row_bytes = self.max_row_bytes;
        decoding.encoding = self.encoding.clone().unwrap_or(decoding.encoding);
        (decoding.skip_lines, decoding.header) = (self.skip_lines, self.header);
        // The decoder refuses what is not ASCII.
        [decoding.delimiter, decoding.quote, decoding.escape] =
            [self.delimiter, self.quote, self.escape]
                .map(|given| given.map(|it| u8::try_from(it).unwrap_or(u8::MAX)));
        decoding.decimal = self.decimal.as_deref().and_then(DecimalMark::named);
        decoding.day_first = self.day_first;
        decoding.date_format.clone_from(&self.date_format);
        decoding.timezone = self.timezone.clone().unwrap_or(decoding.timezone);
        decoding.repeated_hour = self.repeated_hour.as_deref().and_then(RepeatedHour::named);
        decoding.epoch_unit = self.epoch_unit.as_deref().and_then(EpochUnit::named);
        decoding.verbatim = self.verbatim.as_ref().map(|given| Verbatim {
            ending: given.ending.clone(),
            escape: given.escape,
            keeps_endings: given.keeps_endings,
            as_bytes: given.as_bytes,
            compression: match given.compression.as_str() {
                "uncompressed" => Compression::None,
                "deflate" => Compression::Deflate,
                "lzma" => Compression::Lzma,
                _ => Compression::ByContent,
            },
        });
        Ok(decoding)
    }
}
