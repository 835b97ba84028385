//! Files that bring their own columns and types: Parquet and Avro.

#[cfg(feature = "avro")]
pub(crate) mod avro;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{Array, RecordBatch, StructArray};
use arrow_schema::{ArrowError, Schema};

use crate::decoder::{Scanner, Step};
use crate::rows::{Batch, Rows};
use crate::values::{Cell, DAY, Flaw, within_calendar};
use crate::{BadRow, Decoder, MAX_DEPTH, Place, print_json};

/// The most rows that a library decodes at once.
const MOST_ROWS: usize = 4096;

/// The next stretch of a file.
enum Stretch {
    /// Rows, and the place of the first.
    Rows(RecordBatch, Place),
    /// Rows that cannot be read, and the place after them.
    Lost(BadRow, Place),
    End,
}

/// Gives the rows of a file as its library decodes them.
trait Table: Send {
    /// An error ends the file.
    fn next(&mut self) -> Result<Stretch, BadRow>;
}

/// Runs a library on a file's bytes. Some damage makes it panic, and that is an error like any other.
fn guarded<T, E: Display>(run: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(run)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("its content contradicts itself".into()),
    }
}

/// The rows from `first` to `last` that cannot be read.
fn lost(first: u64, last: u64, why: impl Display) -> BadRow {
    BadRow {
        line: Some(first),
        ..BadRow::of_file(format_args!("rows {first} to {last} cannot be read: {why}"))
    }
}

/// Which of a file's columns are wanted, and for what.
struct Wanted {
    /// Rows of the schema. Without one they have no column, and only find the event times.
    rows: Rows,
    is_typed: bool,
    /// For each name of the rows, its place among the file's columns.
    columns: Vec<Option<usize>>,
    limit: usize,
}

impl Wanted {
    fn new(decoder: &Decoder, path: &[u8], own: &Schema) -> Result<Self, BadRow> {
        let time = decoder.settings.event_time.as_ref().map(|name| (0, name));
        let untyped = || Rows::new(Arc::new(Schema::empty()), time, decoder.spelling());
        let rows = decoder
            .typed_rows()
            .map_or_else(untyped, Ok)
            .map_err(BadRow::of_file)?;
        let names: Vec<_> = own.fields().iter().map(|field| field.name()).collect();
        Ok(Self {
            columns: decoder
                .columns_for(&rows, &names, path)
                .map_err(BadRow::of_file)?,
            is_typed: decoder.settings.schema.is_some(),
            limit: decoder.settings.max_row_bytes,
            rows,
        })
    }
}

struct TableScanner<T> {
    table: T,
    wanted: Wanted,
    /// The stretch in hand, as a batch and as one column.
    batch: RecordBatch,
    columns: StructArray,
    /// The row to look at next.
    next: usize,
    /// The rows that were good since the last finish. Without a schema they have to be adjacent.
    good: std::ops::Range<usize>,
    place: Place,
}

fn scanner(table: impl Table + 'static, wanted: Wanted, place: Place) -> Box<dyn Scanner> {
    Box::new(TableScanner {
        table,
        wanted,
        batch: RecordBatch::new_empty(Arc::new(Schema::empty())),
        columns: StructArray::new_empty_fields(0, None),
        next: 0,
        good: 0..0,
        place,
    })
}

impl<T: Table> Scanner for TableScanner<T> {
    fn step(&mut self) -> Result<Step, BadRow> {
        let (row, is_used_up) = (self.next, self.next == self.columns.len());
        if !self.wanted.is_typed && !self.good.is_empty() && (is_used_up || self.good.end < row) {
            return Ok(Step::Full);
        } else if is_used_up {
            return Ok(match self.table.next()? {
                Stretch::Rows(batch, place) => {
                    (self.columns, self.batch) = (batch.clone().into(), batch);
                    (self.place, self.next, self.good) = (place, 0, 0..0);
                    Step::Nothing(1)
                }
                Stretch::Lost(bad, place) => {
                    self.place = place;
                    Step::Bad(bad)
                }
                Stretch::End => Step::End,
            });
        }
        self.next += 1;
        (self.place.line, self.place.within) = (self.place.line + 1, self.place.within + 1);
        let (wanted, whole) = (&mut self.wanted, Cell::Row(&self.columns, row));
        let mut size = 0;
        let measured = measure(whole, 0, &mut size, wanted.limit, !wanted.is_typed);
        if size > wanted.limit {
            return Ok(Step::Bad(BadRow::too_large(
                self.place.line,
                &[],
                wanted.limit,
            )));
        }
        let cell = |place: usize| {
            let column = wanted.columns[place];
            Ok(column.map_or(Cell::Missing, |at| Cell::in_row(&self.columns, at, row)))
        };
        if let Err(flaw) = measured.and_then(|()| wanted.rows.push(cell)) {
            let mut data = Vec::new();
            print_json(&mut data, whole);
            // It may lack columns, and JSON does not tell all types apart.
            return Ok(Step::Bad(BadRow {
                is_whole: false,
                ..BadRow::of_row(self.place.line, &data, flaw)
            }));
        }
        self.good = if self.good.is_empty() {
            row
        } else {
            self.good.start
        }..row + 1;
        Ok(Step::Row(size))
    }

    fn place(&self) -> Place {
        self.place
    }

    fn finish(&mut self) -> Result<Batch, ArrowError> {
        let (good, (typed, times)) = (std::mem::take(&mut self.good), self.wanted.rows.finish()?);
        match self.wanted.is_typed {
            true => Ok((typed, times)),
            false => Ok((self.batch.slice(good.start, good.len()), times)),
        }
    }
}

/// Adds about the bytes of `cell` to `size`, until that passes `limit`. If it `is_given` to the user
/// as it is, it has to be a value that Python has.
fn measure(
    cell: Cell<'_>,
    depth: usize,
    size: &mut usize,
    limit: usize,
    is_given: bool,
) -> Result<(), Flaw> {
    *size += match cell {
        Cell::Text(text) | Cell::Json(text) | Cell::Number(text) => text.len().max(1),
        Cell::Bytes(bytes) => bytes.len().max(1),
        _ => 4,
    };
    let mut within = |cell| measure(cell, depth + 1, size, limit, is_given);
    match cell {
        Cell::List(..) | Cell::Map(..) | Cell::Row(..) if depth >= MAX_DEPTH => {
            Err(crate::json::too_deep())
        }
        Cell::List(items, field, start, end) => {
            (start..end).try_for_each(|row| within(Cell::at(items, field, row)))
        }
        Cell::Map(entries, start, end) => (start..end).try_for_each(|row| {
            within(Cell::in_row(entries, 0, row))
                .and_then(|()| within(Cell::in_row(entries, 1, row)))
        }),
        Cell::Row(columns, row) => (0..columns.num_columns()).try_for_each(|place| {
            within(Cell::in_row(columns, place, row))
                .map_err(|flaw| flaw.within(columns.fields()[place].name()))
        }),
        _ if *size > limit => Err(Flaw::new("it is too large")),
        _ if !is_given => Ok(()),
        Cell::Json(_) | Cell::Number(_) => {
            Err(Flaw::new("its column claims a type of Wellhead's own"))
        }
        Cell::Date(days) => within_calendar(i128::from(days) * DAY).map(drop),
        Cell::Timestamp(nanos, _) => within_calendar(nanos).map(drop),
        Cell::Time(nanos) if !(0..DAY).contains(&nanos) => Err(Flaw::new("it is no time of day")),
        Cell::Duration(nanos) if nanos.abs() > 999_999_998 * DAY => {
            Err(Flaw::new("it is too long a time"))
        }
        Cell::Unsupported(kind) => Err(Flaw::new(format_args!(
            "{kind} cannot be read. Give a schema without it"
        ))),
        _ => Ok(()),
    }
}
