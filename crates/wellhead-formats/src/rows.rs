//! The rows of a batch that is being filled, and their event times.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, SchemaRef};
use wellhead_core::Timestamp;

use crate::names::Names;
use crate::values::{Cell, Column, Flaw, Spelling, event_time};

/// Some rows, and their event times if a field holds those.
pub(crate) type Batch = (RecordBatch, Vec<Timestamp>);

#[derive(Clone, Debug)]
pub(crate) struct Rows {
    schema: SchemaRef,
    pub(crate) columns: Vec<Column>,
    /// Those of the columns. The field of the event time follows, unless it is one of them.
    pub(crate) names: Names,
    /// The place of the event time among the names.
    pub(crate) time: Option<usize>,
    pub(crate) spelling: Spelling,
    times: Vec<Timestamp>,
    length: usize,
}

impl Rows {
    /// `time` is the place and the name of the event time's field.
    pub(crate) fn new(
        schema: SchemaRef,
        time: Option<(usize, &String)>,
        spelling: Spelling,
    ) -> Result<Self, Flaw> {
        let columns = schema.fields().iter().map(|field| Column::new(field, 1));
        let extra = time.filter(|time| time.0 == schema.fields().len());
        let names = schema.fields().iter().map(|field| field.name());
        Ok(Self {
            columns: columns.collect::<Result<_, _>>()?,
            names: Names::new(names.chain(extra.map(|time| time.1))),
            time: time.map(|time| time.0),
            schema,
            spelling,
            times: Vec::new(),
            length: 0,
        })
    }

    /// Whether a file has to have the name at `place`.
    pub(crate) fn needs(&self, place: usize) -> bool {
        let is_optional = |column: &Column| column.field().is_nullable();
        self.time == Some(place) || !self.columns.get(place).is_some_and(is_optional)
    }

    /// Adds the row that has `cell(place)` for each name, or nothing of it.
    #[inline]
    pub(crate) fn push<'a>(
        &mut self,
        mut cell: impl FnMut(usize) -> Result<Cell<'a>, Flaw>,
    ) -> Result<(), Flaw> {
        let mut push = || {
            for (place, column) in self.columns.iter_mut().enumerate() {
                let pushed = cell(place).and_then(|cell| column.push(cell, &self.spelling));
                pushed.map_err(|flaw| (place, flaw))?;
            }
            if let Some(place) = self.time {
                let known = self.columns.get(place).and_then(Column::last_time);
                let time = known.map_or_else(|| event_time(cell(place)?, &self.spelling), Ok);
                self.times.push(time.map_err(|flaw| (place, flaw))?);
            }
            Ok(())
        };
        match push() {
            Ok(()) => {
                self.length += 1;
                Ok(())
            }
            Err((place, flaw)) => {
                self.truncate(self.length);
                Err(flaw.within(self.names.name(place)))
            }
        }
    }

    /// Keeps the first `length` rows.
    pub(crate) fn truncate(&mut self, length: usize) {
        self.length = length;
        self.times.truncate(length);
        for column in &mut self.columns {
            column.truncate(length);
        }
    }

    /// Gives the rows so far, and is then empty.
    pub(crate) fn finish(&mut self) -> Result<Batch, ArrowError> {
        let columns = self.columns.iter_mut().map(Column::finish);
        let columns = columns.collect::<Result<_, _>>()?;
        let options =
            RecordBatchOptions::new().with_row_count(Some(std::mem::take(&mut self.length)));
        let rows = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?;
        Ok((rows, std::mem::take(&mut self.times)))
    }
}
