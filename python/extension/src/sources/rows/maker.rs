//! Makes the rows of one chunk, of the classes that a schema names.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use pyo3::{IntoPyObjectExt, intern};
use wellhead_formats::Cell;
use wellhead_formats::arrow_array::StructArray;
use wellhead_formats::arrow_schema::Fields;

use super::RowSettings;
use super::settings::Shape;
use super::values::Values;
use crate::sources::tuples::{NamedTuple, uncollected, untracked};

type Object<'py> = Bound<'py, PyAny>;

/// What a value becomes.
enum Plan<'py> {
    /// What its own type stands for.
    Plain,
    Timestamp,
    List(Box<Plan<'py>>),
    Map(Box<Plan<'py>>),
    /// With each field's default, and whether none of the fields can hold other objects.
    Row(NamedTuple<'py>, Vec<(Plan<'py>, Option<Object<'py>>)>, bool),
}

impl<'py> Plan<'py> {
    fn of(py: Python<'py>, shape: &Shape) -> PyResult<Self> {
        let last = || {
            shape
                .children
                .last()
                .map_or(Ok(Self::Plain), |it| Self::of(py, it))
        };
        Ok(match (shape.kind.as_str(), &shape.row_class) {
            (_, Some(class)) => {
                let field = |it: &Shape| {
                    Ok((
                        Self::of(py, it)?,
                        it.default.as_ref().map(|it| it.bind(py).clone()),
                    ))
                };
                let fields = shape.children.iter().map(field).collect::<PyResult<_>>()?;
                let is_flat = shape.children.iter().all(|it| it.children.is_empty());
                Self::Row(NamedTuple::new(class.bind(py).clone())?, fields, is_flat)
            }
            ("timestamp", _) => Self::Timestamp,
            ("list", _) => Self::List(Box::new(last()?)),
            ("map", _) => Self::Map(Box::new(last()?)),
            _ => Self::Plain,
        })
    }
}

/// Makes Beam's `Timestamp`s. Its constructor would cost more than all the rest of a row.
struct Timestamps<'py> {
    class: Object<'py>,
    new: Object<'py>,
    /// What `internals.timestamp_attributes` gives.
    attributes: Vec<Bound<'py, PyString>>,
}

impl<'py> Timestamps<'py> {
    fn at(&self, micros: i64) -> PyResult<Object<'py>> {
        let blank = || self.new.call1((&self.class,));
        let (seconds, fraction) = (micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000));
        match &self.attributes[..] {
            [all] => blank().and_then(|made| made.setattr(all, micros).map(|()| made)),
            [digits, whole, part] => {
                let made = blank()?;
                made.setattr(digits, 6)?;
                made.setattr(whole, seconds)?;
                made.setattr(part, fraction).map(|()| made)
            }
            _ => self.class.call1((0, micros)),
        }
    }
}

/// A step that appends to one row's list must not change another's.
fn own_copy<'py>(default: &Object<'py>) -> PyResult<Object<'py>> {
    match default.is_exact_instance_of::<PyList>() || default.is_exact_instance_of::<PyDict>() {
        true => default.call_method0(intern!(default.py(), "copy")),
        false => Ok(default.clone()),
    }
}

pub(crate) struct Maker<'py> {
    values: Values<'py>,
    plan: Plan<'py>,
    timestamps: Timestamps<'py>,
    bad_record: NamedTuple<'py>,
    /// The columns of the last row that became a dict, and their names.
    keys: (Fields, Vec<Object<'py>>),
}

impl<'py> Maker<'py> {
    pub(crate) fn new(py: Python<'py>, settings: &RowSettings) -> PyResult<Self> {
        let module = py.import(intern!(py, "wellhead._rows.elements"))?;
        let class = module.getattr(intern!(py, "Timestamp"))?;
        Ok(Self {
            values: Values::new(py)?,
            plan: settings
                .shape
                .as_ref()
                .map_or(Ok(Plan::Plain), |it| Plan::of(py, it))?,
            timestamps: Timestamps {
                new: class.getattr(intern!(py, "__new__"))?,
                attributes: module
                    .getattr(intern!(py, "TIMESTAMP_ATTRIBUTES"))?
                    .extract()?,
                class,
            },
            bad_record: NamedTuple::new(module.getattr(intern!(py, "BadRecord"))?)?,
            keys: Default::default(),
        })
    }

    /// Runs `make`, with the garbage collector off where that runs no Python code. A UUID would.
    pub(crate) fn run<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        match matches!(self.plan, Plan::Row(..)) && !self.timestamps.attributes.is_empty() {
            true => uncollected(self.values.py, || make(self)),
            false => make(self),
        }
    }

    #[inline]
    pub(crate) fn row(&mut self, cell: Cell<'_>) -> PyResult<Object<'py>> {
        match (&self.plan, cell) {
            (Plan::Plain, Cell::Row(columns, row)) => self.dict(columns, row),
            (plan, _) => self.make(plan, cell),
        }
    }

    /// `line` is a line's number, or a Kafka record's offset.
    pub(crate) fn bad(
        &self,
        path: &str,
        line: Option<i64>,
        data: &[u8],
        error: &str,
    ) -> PyResult<Object<'py>> {
        let py = self.values.py;
        self.bad_record.of([
            path.into_bound_py_any(py)?,
            line.into_bound_py_any(py)?,
            data.into_bound_py_any(py)?,
            error.into_bound_py_any(py)?,
        ])
    }

    fn dict(&mut self, columns: &StructArray, row: usize) -> PyResult<Object<'py>> {
        if self.keys.0.as_ptr() != columns.fields().as_ptr() {
            let key = |name| PyString::new(self.values.py, name).into_any();
            self.keys = (
                columns.fields().clone(),
                columns.column_names().into_iter().map(key).collect(),
            );
        }
        self.values
            .dict(self.keys.1.iter().enumerate().map(|(place, key)| {
                Ok((
                    key.clone(),
                    self.values.of(Cell::in_row(columns, place, row))?,
                ))
            }))
    }

    fn make(&self, plan: &Plan<'py>, cell: Cell<'_>) -> PyResult<Object<'py>> {
        match (plan, cell) {
            (Plan::Timestamp, Cell::Timestamp(nanos, _)) => {
                self.timestamps.at((nanos / 1000) as i64)
            }
            (Plan::Row(class, fields, is_flat), Cell::Row(columns, row)) => {
                let made =
                    class.of_each(fields.iter().enumerate().map(|(place, field)| {
                        match (field, Cell::in_row(columns, place, row)) {
                            ((_, Some(default)), Cell::Null) => own_copy(default),
                            ((Plan::Plain, _), cell) => self.values.of(cell),
                            ((plan, _), cell) => self.make(plan, cell),
                        }
                    }))?;
                Ok(if *is_flat { untracked(made) } else { made })
            }
            (Plan::List(item), Cell::List(items, field, start, end)) => (self.values)
                .list((start..end).map(|row| self.make(item, Cell::at(items, field, row)))),
            (Plan::Map(value), Cell::Map(entries, start, end)) => {
                self.values.dict((start..end).map(|row| {
                    let key = self.values.of(Cell::in_row(entries, 0, row))?;
                    Ok((key, self.make(value, Cell::in_row(entries, 1, row))?))
                }))
            }
            _ => self.values.of(cell),
        }
    }
}
