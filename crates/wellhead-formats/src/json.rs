//! JSON lines. A line is checked once, and each wanted value is then converted from its own text.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
pub use jiter::JsonValue;
use jiter::{Jiter, JiterError, Peek};

use crate::names::{Names, Slot};
use crate::rows::Rows;
use crate::text::LineFormat;
use crate::values::{Cell, Flaw};
use crate::{Decoder, MAX_DEPTH};

/// The extension type of a column of JSON texts that were checked here. They may hold `NaN`, as
/// Python writes it, so they are not Arrow's own kind.
pub(crate) const CHECKED_JSON: &str = "wellhead.json";

/// Whether `field` is the one column that JSON lines have without a schema.
pub fn is_json_text(field: &Field) -> bool {
    field.extension_type_name() == Some(CHECKED_JSON)
}

/// Where a value starts and ends in its object's text.
pub(crate) type Found = Slot<(usize, usize)>;

/// The value that a [`Cell::Json`] holds.
pub fn parse_json(text: &str) -> Option<JsonValue<'_>> {
    JsonValue::parse(text.as_bytes(), true).ok()
}

pub(crate) fn too_deep() -> Flaw {
    Flaw::new(format_args!("it is nested more than {MAX_DEPTH} deep"))
}

impl From<JiterError> for Flaw {
    fn from(error: JiterError) -> Self {
        let (why, byte) = (error.error_type, error.index + 1);
        Self::new(format_args!("it is not valid JSON: {why} at byte {byte}"))
    }
}

fn parser(text: &str) -> Jiter<'_> {
    Jiter::new(text.as_bytes()).with_allow_inf_nan()
}

/// Checks the next value, which lies in `depth` objects and arrays, and gives its start and end.
fn pass(parser: &mut Jiter<'_>, depth: usize) -> Result<(usize, usize), Flaw> {
    let (peek, start) = (parser.peek()?, parser.current_index());
    match peek {
        Peek::Array | Peek::Object if depth >= MAX_DEPTH => return Err(too_deep()),
        Peek::Array => {
            let mut item = parser.known_array()?;
            while item.is_some() {
                pass(parser, depth + 1)?;
                item = parser.array_step()?;
            }
        }
        Peek::Object => {
            let mut has_key = parser.known_object()?.is_some();
            while has_key {
                pass(parser, depth + 1)?;
                has_key = parser.next_key()?.is_some();
            }
        }
        _ => parser.known_skip(peek)?,
    }
    Ok((start, parser.current_index()))
}

/// Checks the object in `text`, and notes where it has each of `names`.
pub(crate) fn find_fields(text: &str, names: &Names, slots: &mut Vec<Found>) -> Result<(), Flaw> {
    slots.clear();
    slots.resize(names.len(), Found::default());
    each_value(text, names, |span, field| offer(slots, span, field))
}

/// What [`Names::find`] says of a key.
type Named = Option<(usize, bool)>;

#[inline]
fn offer(slots: &mut [Found], span: (usize, usize), field: Named) {
    if let Some((place, is_exact)) = field {
        slots[place].offer(span, is_exact);
    }
}

/// Checks the object in `text`, and hands on the start and the end of each of its values.
fn each_value(
    text: &str,
    names: &Names,
    mut take: impl FnMut((usize, usize), Named),
) -> Result<(), Flaw> {
    let (mut parser, mut likely) = (parser(text), 0);
    let mut key = parser.next_object()?.map(|key| names.find(key, likely));
    while let Some(field) = key {
        take(pass(&mut parser, 1)?, field);
        likely = field.map_or(likely, |(place, _)| place + 1);
        key = parser.next_key()?.map(|key| names.find(key, likely));
    }
    Ok(parser.finish()?)
}

/// The last line that was valid. Most lines differ from it only in their values, and so need none of
/// their keys to be read or looked up.
#[derive(Default)]
struct Layout {
    line: String,
    values: Vec<((usize, usize), Named)>,
}

impl Layout {
    /// As [`find_fields`]. `names` are the same in each call.
    #[inline]
    fn find(&mut self, text: &str, names: &Names, slots: &mut Vec<Found>) -> Result<(), Flaw> {
        slots.clear();
        slots.resize(names.len(), Found::default());
        if self.follow(text.as_bytes(), slots).is_some() {
            return Ok(());
        }
        slots.fill(Found::default());
        self.line.clear();
        self.values.clear();
        let checked = each_value(text, names, |span, field| {
            offer(slots, span, field);
            self.values.push((span, field));
        });
        match checked {
            Ok(()) => self.line.push_str(text),
            Err(_) => self.values.clear(),
        }
        checked
    }

    /// `None` unless `text` has valid values, and between them the same bytes as the line.
    #[inline]
    fn follow(&self, text: &[u8], slots: &mut [Found]) -> Option<()> {
        let (line, mut rest, mut from) = (self.line.as_bytes(), text, 0);
        for &((start, end), field) in &self.values {
            rest = rest.strip_prefix(&line[from..start])?;
            let own = pass(&mut Jiter::new(rest).with_allow_inf_nan(), 1).ok()?;
            let before = text.len() - rest.len();
            offer(slots, (before + own.0, before + own.1), field);
            (rest, from) = (&rest[own.1..], end);
        }
        (*rest == line[from..]).then_some(())
    }
}

#[inline]
pub(crate) fn cell_in(object: &str, slot: Found) -> Result<Cell<'_>, Flaw> {
    Ok((slot.get()?).map_or(Cell::Missing, |(start, end)| {
        Cell::Json(&object[start..end])
    }))
}

pub(crate) fn each_item(
    array: &str,
    mut take: impl FnMut(Cell<'_>) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    let mut parser = parser(array);
    let mut item = parser.next_array()?;
    while item.is_some() {
        let (start, end) = pass(&mut parser, 1)?;
        take(Cell::Json(&array[start..end]))?;
        item = parser.array_step()?;
    }
    Ok(())
}

pub(crate) fn each_entry(
    object: &str,
    mut take: impl FnMut(Cell<'_>, Cell<'_>) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    let mut parser = parser(object);
    let mut next = parser.next_object()?.map(str::to_owned);
    while let Some(key) = next {
        let (start, end) = pass(&mut parser, 1)?;
        take(Cell::Text(&key), Cell::Json(&object[start..end]))?;
        next = parser.next_key()?.map(str::to_owned);
    }
    Ok(())
}

/// Hands on `cell`, in which only an object or an array is still JSON.
#[inline]
pub(crate) fn with_scalar<T>(
    cell: Cell<'_>,
    take: impl FnOnce(Cell<'_>) -> Result<T, Flaw>,
) -> Result<T, Flaw> {
    let mut unescaping;
    take(match cell {
        Cell::Json(text) => match text.as_bytes() {
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => {
                Cell::Text(&text[1..text.len() - 1])
            }
            [b'"', ..] => {
                unescaping = parser(text);
                Cell::Text(unescaping.next_str()?)
            }
            [b'{' | b'[', ..] => cell,
            b"null" => Cell::Null,
            b"true" => Cell::Bool(true),
            b"false" => Cell::Bool(false),
            _ => Cell::Number(text),
        },
        _ => cell,
    })
}

/// Makes a row of each line.
pub(crate) struct JsonRows {
    rows: Rows,
    /// Without a schema: the name of the event time, if there is one.
    untyped: Option<Names>,
    slots: Vec<Found>,
    layout: Layout,
}

impl JsonRows {
    pub(crate) fn new(decoder: &Decoder) -> Result<Self, Flaw> {
        let time = decoder.settings.event_time.as_ref();
        let rows = match decoder.typed_rows() {
            Some(rows) => rows,
            None => {
                let extension = [("ARROW:extension:name".to_owned(), CHECKED_JSON.to_owned())];
                let field = Field::new("json", DataType::Utf8, false)
                    .with_metadata(std::collections::HashMap::from(extension));
                let schema = Arc::new(Schema::new(vec![field]));
                Rows::new(schema, time.map(|name| (1, name)), decoder.spelling())?
            }
        };
        Ok(Self {
            rows,
            untyped: decoder.settings.schema.is_none().then(|| Names::new(time)),
            slots: Vec::new(),
            layout: Layout::default(),
        })
    }
}

impl LineFormat for JsonRows {
    fn push(&mut self, line: &[u8]) -> Result<bool, Flaw> {
        // Files that were joined have a byte-order mark at the start of each.
        let text = crate::text::utf8(line)?
            .trim_start_matches('\u{feff}')
            .trim();
        if text.is_empty() {
            return Ok(false);
        } else if !text.starts_with('{') {
            let why = "is not a JSON object. Each line has to hold one, with no array round them";
            return Err(Flaw::of(text, why));
        }
        let slots = &mut self.slots;
        let names = self.untyped.as_ref().unwrap_or(&self.rows.names);
        self.layout.find(text, names, slots)?;
        match &self.untyped {
            // Where all fields are optional, nothing else would show that the schema is another file's.
            None if !slots.iter().any(Slot::is_filled) && text.contains(':') => {
                return Err(Flaw::new("it has none of the schema's fields"));
            }
            None => self.rows.push(|place| cell_in(text, slots[place]))?,
            Some(_) => {
                // Text that no string can hold would fail only when it is used.
                if text.contains("\\u") && parse_json(text).is_none() {
                    return Err(Flaw::new(
                        "it is not valid JSON: it has half a surrogate pair",
                    ));
                }
                self.rows.push(|place| match place {
                    0 => Ok(Cell::Text(text)),
                    _ => cell_in(text, slots[0]),
                })?;
            }
        }
        Ok(true)
    }

    fn rows(&mut self) -> &mut Rows {
        &mut self.rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_the_same_whatever_came_before_it() {
        let names = Names::new(&["a".into(), "b c".into()]);
        let sample = r#"{"a": -1.5e3,"x":["\"", {"a":2}] , "B_c" :"é,","a":null}"#;
        let (mut layout, mut random) = (Layout::default(), fastrand::Rng::with_seed(1));
        for _ in 0..50_000 {
            let mut line = Vec::from_iter(sample.chars());
            for _ in 0..random.usize(..3) {
                let at = random.usize(..line.len());
                let new = random.choice(r#"{}[]":, \01ae"#.bytes()).map(char::from);
                line.splice(at..at + random.usize(..2), new.filter(|_| random.bool()));
            }
            let (line, mut alone, mut after) = (String::from_iter(line), Vec::new(), Vec::new());
            let alone = find_fields(&line, &names, &mut alone).map(|()| alone);
            let after = layout.find(&line, &names, &mut after).map(|()| after);
            assert_eq!(format!("{alone:?}"), format!("{after:?}"), "{line}");
        }
    }
}
