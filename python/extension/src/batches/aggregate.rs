//! The two stages of `Aggregate`.

use std::num::NonZero;
use std::sync::Arc;

use arrow_array::RecordBatch;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};
use wellhead_batches::aggregate::{self, Function, Windows};
use wellhead_batches::times;
use wellhead_formats::Cell;
use wellhead_formats::arrow_schema::Schema;
use wellhead_python::boundary::raise;

use super::{crossing, of_reads};
use crate::sources::rows::{RowSettings, Values};

/// How many results become Python objects at once. More would set off the garbage collector.
const MOST_OBJECTS: usize = 128;

/// What `_batches.aggregate` makes of its arguments.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    keys: Vec<String>,
    /// The name, the field and the function of each.
    results: Vec<(String, Option<String>, String)>,
    /// The size, the period and the offset, in microseconds.
    windows: Option<(NonZero<u64>, NonZero<u64>, i64)>,
    shards: Option<NonZero<u16>>,
}

#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Aggregation {
    rules: aggregate::Aggregation,
    /// Those of the fields of a result: first the keys, and then the others.
    names: Vec<Py<PyString>>,
}

#[pymethods]
impl Aggregation {
    #[new]
    fn new(py: Python<'_>, settings: Settings) -> PyResult<Self> {
        let names = (settings.keys.iter()).chain(settings.results.iter().map(|it| &it.0));
        let names = Vec::from_iter(names.map(|name| PyString::intern(py, name).unbind()));
        let results = (settings.results.into_iter())
            .map(|(_, field, function)| Ok((field, Function::named(&function).map_err(raise)?)));
        let rules = aggregate::Aggregation {
            keys: settings.keys,
            results: results.collect::<PyResult<_>>()?,
            windows: settings.windows.map(|(size, period, offset)| Windows {
                size,
                period,
                offset,
            }),
            shards: settings.shards,
        };
        Ok(Self { rules, names })
    }

    /// Fails unless it fits the batches of a read with these settings, if they have a schema.
    fn check(&self, rows: RowSettings) -> PyResult<()> {
        let Some(own) = rows.decoding()?.schema else {
            return Ok(());
        };
        let path = rows.with_path.then(|| Arc::new(of_reads::path_field()));
        let fields = Vec::from_iter(path.into_iter().chain(own.fields().iter().cloned()));
        let empty = RecordBatch::new_empty(Arc::new(Schema::new(fields)));
        let batch = times::attach(&empty, std::iter::empty());
        (batch.and_then(|batch| self.rules.check(batch.schema_ref()))).map_err(raise)
    }
}

/// Its microseconds unless it is in the global window, its shard and its bytes.
type Partial<'py> = (Option<i64>, Bound<'py, PyBytes>, Bound<'py, PyBytes>);

#[pyclass(module = "wellhead._native")]
pub(crate) struct Reducer(aggregate::Reducer);

#[pymethods]
impl Reducer {
    #[new]
    fn new(aggregation: &Aggregation) -> Self {
        Self(aggregate::Reducer::new(aggregation.rules.clone()))
    }

    /// Gives whether it is full.
    fn push(&mut self, element: &Bound<'_, PyAny>) -> PyResult<bool> {
        let batches = crossing::batches_for("Aggregate", element)?;
        let push = || batches.iter().try_for_each(|batch| self.0.push(batch));
        element.py().detach(push).map_err(raise)?;
        Ok(self.0.is_full())
    }

    fn take<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<Partial<'py>>> {
        let partials = py.detach(|| self.0.take()).map_err(raise)?.into_iter();
        Ok(Vec::from_iter(partials.map(|partial| {
            (
                partial.time.map(|time| time.micros()),
                PyBytes::new(py, &partial.shard),
                PyBytes::new(py, &partial.bytes),
            )
        })))
    }
}

#[pyclass(module = "wellhead._native")]
pub(crate) struct Merged {
    aggregation: Py<Aggregation>,
    groups: aggregate::Merged,
    /// How many groups have become rows.
    taken: usize,
}

#[pymethods]
impl Merged {
    #[new]
    fn new(aggregation: Py<Aggregation>, partials: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut groups = aggregate::Merged::new(aggregation.get().rules.clone()).map_err(raise)?;
        for partial in partials.try_iter()? {
            groups.add(partial?.extract()?).map_err(raise)?;
        }
        Ok(Self {
            aggregation,
            groups,
            taken: 0,
        })
    }

    fn encode(&self) -> PyResult<Vec<u8>> {
        self.groups.encode().map_err(raise)
    }

    /// The next of its groups, as instances of `class`. After the last it gives none.
    fn take_rows<'py>(
        &mut self,
        row_class: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, end) = (
            row_class.py(),
            self.groups.count().min(self.taken + MOST_OBJECTS),
        );
        let (values, new) = (Values::new(py)?, row_class.getattr(intern!(py, "__new__"))?);
        let rows = (std::mem::replace(&mut self.taken, end)..end).map(|number| {
            let (keys, results) = self.groups.group(number);
            let keys = keys.map(|key| values.of(key.map_err(raise)?.cell()));
            let results =
                results.map(
                    |(function, result)| match (function, NonZero::new(result.count)) {
                        (Function::Count, _) => values.of(Cell::Int(result.count.into())),
                        (Function::Mean, Some(count)) => match result.value.decimal_mean(count) {
                            Some(mean) => values.of(mean),
                            // Python rounds the quotient of two integers rightly, however large they are.
                            None => values.of(result.value.cell())?.div(count),
                        },
                        _ => values.of(result.value.as_result()),
                    },
                );
            let (row, fields) = (new.call1((row_class,))?, PyDict::new(py));
            for (name, value) in self.aggregation.get().names.iter().zip(keys.chain(results)) {
                fields.set_item(name, value?)?;
            }
            row.setattr(intern!(py, "__dict__"), fields).map(|()| row)
        });
        rows.collect()
    }
}
