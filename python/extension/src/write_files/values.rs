//! A Python object as a value that can be written.

use std::sync::Arc;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyBytes, PyDate, PyDateTime, PyDelta, PyDict, PyFloat, PyInt, PyList, PyString, PyTime,
    PyTuple, PyType, PyTzInfo,
};
use wellhead_formats::{MAX_DEPTH, Value};

const SECOND: i128 = 1_000_000_000;
/// What `date.toordinal` gives for the first day of 1970.
const EPOCH_ORDINAL: i64 = 719_163;

/// Why a value cannot be written, and the fields that lead to it, from the innermost.
struct Refusal(PyErr, Vec<Arc<str>>);

impl<E: Into<PyErr>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error.into(), Vec::new())
    }
}

/// `None` for a plain tuple.
type FieldNames = Option<Arc<[Arc<str>]>>;
type Outcome<T = Value> = Result<T, Refusal>;

pub(super) struct Values<'py> {
    /// `_rows.values.plain`, which has the rarer types.
    plain: Bound<'py, PyAny>,
    decimal: Bound<'py, PyAny>,
    timestamp: Bound<'py, PyAny>,
    /// The start of 1970 in no zone, and in UTC.
    epochs: [Bound<'py, PyDateTime>; 2],
    /// The class of the last row at each depth that was a tuple, and its fields.
    classes: Vec<Option<(Bound<'py, PyType>, FieldNames)>>,
    /// The last names at each depth, which the next row is likely to have too.
    keys: Vec<Vec<Arc<str>>>,
}

impl<'py> Values<'py> {
    pub(super) fn new(py: Python<'py>) -> PyResult<Self> {
        let module = py.import(intern!(py, "wellhead._rows.values"))?;
        let epoch = |zone| PyDateTime::new(py, 1970, 1, 1, 0, 0, 0, 0, zone);
        Ok(Self {
            plain: module.getattr(intern!(py, "plain"))?,
            decimal: module.getattr(intern!(py, "Decimal"))?,
            timestamp: module.getattr(intern!(py, "Timestamp"))?,
            epochs: [epoch(None)?, epoch(Some(&*PyTzInfo::utc(py)?))?],
            classes: vec![None; MAX_DEPTH + 1],
            keys: vec![Vec::new(); MAX_DEPTH + 1],
        })
    }

    pub(super) fn of_row(&mut self, row: &Bound<'py, PyAny>) -> PyResult<Value> {
        self.of(row, 0).map_err(|Refusal(error, mut fields)| {
            fields.reverse();
            fields.truncate(8);
            let field = (!fields.is_empty()).then(|| format!("field {:?}: ", fields.join(".")));
            let (field, why) = (field.unwrap_or_default(), error.value(row.py()));
            PyValueError::new_err(format!("a row cannot be written: {field}{why}"))
        })
    }

    fn of(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> Outcome {
        Ok(if let Ok(text) = value.cast::<PyString>() {
            Value::Text(text.to_str()?.to_owned())
        } else if let Ok(flag) = value.cast::<PyBool>() {
            Value::Bool(flag.is_true())
        } else if value.is_instance_of::<PyInt>() {
            let small = value.extract::<i64>().map(i128::from);
            match small.or_else(|_| value.extract()) {
                Ok(number) => Value::Int(number),
                Err(_) => Value::Number(value.call_method1("__format__", ("d",))?.extract()?),
            }
        } else if let Ok(number) = value.cast::<PyFloat>() {
            Value::Float(number.value())
        } else if value.is_none() {
            Value::Null
        } else if let Ok(bytes) = value.cast::<PyBytes>() {
            Value::Bytes(bytes.as_bytes().to_vec())
        } else {
            return self.of_other(value, depth);
        })
    }

    fn of_other(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> Outcome {
        let py = value.py();
        let deeper = || match depth < MAX_DEPTH {
            true => Ok(depth + 1),
            false => Err(PyValueError::new_err(format!(
                "it is nested more than {MAX_DEPTH} deep"
            ))),
        };
        Ok(if let Ok(tuple) = value.cast::<PyTuple>() {
            match self.fields_of(tuple, depth)? {
                Some(names) => self.row(names.iter().cloned().zip(tuple), deeper()?)?,
                None => self.list(tuple.iter(), deeper()?)?,
            }
        } else if let Ok(dict) = value.cast::<PyDict>() {
            let named = (dict.iter().enumerate())
                .map(|(place, (key, value))| Ok((self.key(&key, depth, place)?, value)));
            let named = named.collect::<PyResult<Vec<_>>>()?;
            for (key, _) in dict.iter().filter(|it| it.0.is_instance_of::<PyInt>()) {
                if dict.contains(key.str()?)? {
                    let message = format!("it has the key {key} as a number and as text");
                    return Err(PyValueError::new_err(message).into());
                }
            }
            self.row(named.into_iter(), deeper()?)?
        } else if let Ok(list) = value.cast::<PyList>() {
            self.list(list.iter(), deeper()?)?
        } else if value.is_instance(&self.timestamp)? {
            let micros: i128 = value.getattr(intern!(py, "micros"))?.extract()?;
            Value::Timestamp(micros.saturating_mul(1000), true)
        } else if value.is_exact_instance_of::<PyDateTime>() {
            let has_zone = !value.call_method0(intern!(py, "utcoffset"))?.is_none();
            let since = value.sub(&self.epochs[usize::from(has_zone)])?;
            Value::Timestamp(nanos_of(&since)?, has_zone)
        } else if value.is_exact_instance_of::<PyDate>() {
            let ordinal: i64 = value.call_method0(intern!(py, "toordinal"))?.extract()?;
            Value::Date(ordinal - EPOCH_ORDINAL)
        } else if value.is_instance_of::<PyDelta>() {
            Value::Duration(nanos_of(value)?)
        } else if value.is_instance_of::<PyTime>() && value.getattr("tzinfo")?.is_none() {
            let [hour, minute, second, micros] = ["hour", "minute", "second", "microsecond"]
                .map(|name| value.getattr(name)?.extract::<i128>());
            Value::Time(((hour? * 60 + minute?) * 60 + second?) * SECOND + micros? * 1000)
        } else if value.is_instance(&self.decimal)? {
            match value.call_method0(intern!(py, "is_finite"))?.is_truthy()? {
                true => Value::Number(value.str()?.extract()?),
                false => return Err(PyValueError::new_err("it is not a finite number").into()),
            }
        } else {
            // What `plain` gives may need it again, and the depth puts an end to that.
            return self.of(&self.plain.call1((value,))?, deeper()?);
        })
    }

    fn list(&mut self, items: impl Iterator<Item = Bound<'py, PyAny>>, depth: usize) -> Outcome {
        let items = items.map(|item| self.of(&item, depth));
        Ok(Value::Items(items.collect::<Outcome<_>>()?))
    }

    fn row(
        &mut self,
        fields: impl Iterator<Item = (Arc<str>, Bound<'py, PyAny>)>,
        depth: usize,
    ) -> Outcome {
        let mut values = Vec::with_capacity(fields.size_hint().0);
        for (name, value) in fields {
            match self.of(&value, depth) {
                Ok(value) => values.push((name, value)),
                Err(mut refusal) => {
                    refusal.1.push(name);
                    return Err(refusal);
                }
            }
        }
        Ok(Value::Fields(values))
    }

    fn fields_of(&mut self, tuple: &Bound<'py, PyTuple>, depth: usize) -> PyResult<FieldNames> {
        let class = tuple.get_type();
        if let Some((_, names)) = self.classes[depth].as_ref().filter(|it| it.0.is(&class)) {
            return Ok(names.clone());
        }
        let names = class.getattr_opt(intern!(tuple.py(), "_fields"))?;
        let names = names.map(|it| it.extract::<Vec<String>>()).transpose()?;
        let names = names.map(|names| names.into_iter().map(Arc::from).collect());
        Ok(self.classes[depth].insert((class, names)).1.clone())
    }

    fn key(&mut self, key: &Bound<'py, PyAny>, depth: usize, place: usize) -> PyResult<Arc<str>> {
        let text = match key.cast::<PyString>() {
            Ok(text) => text.clone(),
            Err(_) if key.is_exact_instance_of::<PyInt>() => key.str()?,
            Err(_) => {
                let message = format!("the key {} is neither a str nor an int", key.repr()?);
                return Err(PyTypeError::new_err(message));
            }
        };
        let (text, last) = (text.to_str()?, &mut self.keys[depth]);
        if last.get(place).is_none_or(|it| **it != *text) {
            last.truncate(place);
            last.push(text.into());
        }
        Ok(Arc::clone(&last[place]))
    }
}

fn nanos_of(delta: &Bound<'_, PyAny>) -> PyResult<i128> {
    let py = delta.py();
    let [days, seconds, micros] = [
        intern!(py, "days"),
        intern!(py, "seconds"),
        intern!(py, "microseconds"),
    ]
    .map(|name| delta.getattr(name)?.extract::<i64>().map(i128::from));
    Ok((days? * 86_400 + seconds?) * SECOND + micros? * 1000)
}
