//! A value as the Python object that its own type stands for.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{
    PyBytes, PyDate, PyDateTime, PyDelta, PyDict, PyList, PyString, PyTime, PyTzInfo,
};
use pyo3::{IntoPyObjectExt, intern};
use wellhead_formats::{Cell, JsonValue, civil_time, decimal_text, parse_json};

const DAY: i128 = 86_400_000_000_000;

pub(crate) struct Values<'py> {
    pub(super) py: Python<'py>,
    decimal: Bound<'py, PyAny>,
    uuid: Bound<'py, PyAny>,
}

impl<'py> Values<'py> {
    pub(crate) fn new(py: Python<'py>) -> PyResult<Self> {
        Ok(Self {
            py,
            decimal: py
                .import(intern!(py, "decimal"))?
                .getattr(intern!(py, "Decimal"))?,
            uuid: py
                .import(intern!(py, "uuid"))?
                .getattr(intern!(py, "UUID"))?,
        })
    }

    #[inline]
    pub(crate) fn of(&self, cell: Cell<'_>) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        match cell {
            Cell::Missing | Cell::Null => Ok(py.None().into_bound(py)),
            Cell::Bool(value) => value.into_bound_py_any(py),
            Cell::Int(value) => match i64::try_from(value) {
                Ok(small) => small.into_bound_py_any(py),
                Err(_) => value.into_bound_py_any(py),
            },
            Cell::Float(value) => value.into_bound_py_any(py),
            Cell::Text(text) | Cell::Field(text) => text.into_bound_py_any(py),
            other => self.of_rarer(other),
        }
    }

    fn of_rarer(&self, cell: Cell<'_>) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        let unfit = || PyValueError::new_err(format!("Python has no value for {cell:?}"));
        let civil = |nanos| civil_time(nanos).ok_or_else(unfit);
        Ok(match cell {
            Cell::Decimal(digits, scale) => self.decimal.call1((decimal_text(digits, scale),))?,
            Cell::Number(text) => self.decimal.call1((text,))?,
            Cell::Json(text) => self.of_json(&parse_json(text).ok_or_else(unfit)?)?,
            Cell::Bytes(bytes) => PyBytes::new(py, bytes).into_any(),
            Cell::Uuid(bytes) => self.uuid.call1((py.None(), bytes))?,
            Cell::Date(days) => {
                let at = civil(i128::from(days) * DAY)?;
                PyDate::new(py, at.year().into(), at.month() as u8, at.day() as u8)?.into_any()
            }
            Cell::Time(nanos) | Cell::Timestamp(nanos, _) => {
                let at = civil(nanos)?;
                let [month, day, hour, minute, second] =
                    [at.month(), at.day(), at.hour(), at.minute(), at.second()]
                        .map(i8::unsigned_abs);
                let micros = at.subsec_nanosecond().unsigned_abs() / 1000;
                let Cell::Timestamp(_, is_utc) = cell else {
                    return Ok(PyTime::new(py, hour, minute, second, micros, None)?.into_any());
                };
                let (year, zone) = (
                    at.year().into(),
                    is_utc.then(|| PyTzInfo::utc(py)).transpose()?,
                );
                PyDateTime::new(
                    py,
                    year,
                    month,
                    day,
                    hour,
                    minute,
                    second,
                    micros,
                    zone.as_deref(),
                )?
                .into_any()
            }
            Cell::Duration(nanos) => {
                let days = i32::try_from(nanos.div_euclid(DAY)).map_err(|_| unfit())?;
                let micros = nanos.rem_euclid(DAY) / 1000;
                let (seconds, micros) = ((micros / 1_000_000) as i32, (micros % 1_000_000) as i32);
                PyDelta::new(py, days, seconds, micros, false)?.into_any()
            }
            // Python has no such type, so fastavro and pyarrow give the bytes that are stored.
            Cell::Interval(months, days, nanos) => {
                let parts = [months, days, (nanos / 1_000_000) as i32].map(i32::to_le_bytes);
                PyBytes::new(py, parts.as_flattened()).into_any()
            }
            Cell::List(items, field, start, end) => {
                self.list((start..end).map(|row| self.of(Cell::at(items, field, row))))?
            }
            Cell::Map(entries, start, end) => {
                let part = |place, row| self.of(Cell::in_row(entries, place, row));
                self.dict((start..end).map(|row| Ok((part(0, row)?, part(1, row)?))))?
            }
            Cell::Row(columns, row) => {
                self.dict(columns.fields().iter().enumerate().map(|(place, field)| {
                    Ok((
                        self.key(field.name()),
                        self.of(Cell::in_row(columns, place, row))?,
                    ))
                }))?
            }
            _ => return Err(unfit()),
        })
    }

    fn key(&self, name: &str) -> Bound<'py, PyAny> {
        PyString::new(self.py, name).into_any()
    }

    pub(super) fn list(
        &self,
        items: impl Iterator<Item = PyResult<Bound<'py, PyAny>>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Ok(PyList::new(self.py, items.collect::<PyResult<Vec<_>>>()?)?.into_any())
    }

    pub(super) fn dict(
        &self,
        entries: impl Iterator<Item = PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let dict = PyDict::new(self.py);
        for entry in entries {
            let (key, value) = entry?;
            dict.set_item(key, value)?;
        }
        Ok(dict.into_any())
    }

    fn of_json(&self, value: &JsonValue<'_>) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        match value {
            JsonValue::Null => Ok(py.None().into_bound(py)),
            JsonValue::Bool(value) => value.into_bound_py_any(py),
            JsonValue::Int(value) => value.into_bound_py_any(py),
            JsonValue::BigInt(value) => py
                .get_type::<pyo3::types::PyInt>()
                .call1((value.to_string(),)),
            JsonValue::Float(value) => value.into_bound_py_any(py),
            JsonValue::Str(text) => text.into_bound_py_any(py),
            JsonValue::Array(items) => self.list(items.iter().map(|item| self.of_json(item))),
            JsonValue::Object(entries) => self.dict(
                entries
                    .iter()
                    .map(|(key, value)| Ok((self.key(key), self.of_json(value)?))),
            ),
        }
    }
}
