//! The settings and the rows of `ReadFiles`.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};
use wellhead::Timestamp;
use wellhead::read_files::{
    AfterRead, BadRow, FileRows, Format, ReadFiles, Row, RowReader, Schedule,
};
use wellhead_python::boundary::raise;
use wellhead_python::source::SourceBinding;

use super::files::{Rules, settle_of};
use super::rows::{Maker, RowSettings, path_text};
use crate::batches::of_reads;

/// The settings of a `_files.ListedFiles`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    pattern: Vec<u8>,
    splits: NonZero<u16>,
    split: Option<u16>,
    how: How,
    rows: RowSettings,
}

/// Times are microseconds.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct How {
    selection: Rules,
    settle: Option<u64>,
    marker: Option<Vec<u8>>,
    follow: bool,
    interval: Option<u64>,
    match_updated_files: bool,
    forgets_unlisted: bool,
    out_of_orderness: u64,
    idle_timeout: Option<u64>,
    after_read: Option<Vec<u8>>,
    /// The start, the stop, and whether each listing reads all files again.
    schedule: Option<(i64, i64, bool)>,
    #[pyo3(default)]
    as_arrow: bool,
    #[cfg(feature = "s3")]
    s3: Option<super::files::S3Options>,
    /// The connection string, the endpoint and the client's id.
    #[cfg(feature = "azure")]
    azure: Option<[Option<String>; 3]>,
}

/// The name of the format that the suffix of `pattern` stands for.
#[pyfunction]
pub(super) fn format_of(pattern: &[u8]) -> Option<&'static str> {
    Format::of_path(pattern).map(Format::name)
}

pub(crate) struct Files {
    source: FileRows,
    rows: RowSettings,
    as_arrow: bool,
}

fn bad_record<'py>(maker: &Maker<'py>, path: &Path, bad: &BadRow) -> PyResult<Bound<'py, PyAny>> {
    let line = bad.line.map(u64::cast_signed);
    maker.bad(&path_text(path), line, &bad.data, &bad.error)
}

impl Files {
    fn in_batches<'py>(&self, py: Python<'py>, rows: &[Row]) -> PyResult<Bound<'py, PyList>> {
        let (maker, mut records) = (Maker::new(py, &self.rows)?, Vec::with_capacity(rows.len()));
        for row in rows {
            if let Some(columns) = row.starts() {
                let mut batch = RecordBatch::from(columns);
                if self.rows.with_path {
                    let (path, count) = (path_text(row.path()), batch.num_rows());
                    batch = of_reads::with_paths(batch, std::iter::repeat_n(&path, count))?;
                }
                records.extend(of_reads::records_of(py, batch)?);
            } else if let Some(bad) = row.flaw() {
                records.push(bad_record(&maker, row.path(), bad)?);
            }
        }
        PyList::new(py, records)
    }
}

impl SourceBinding for Files {
    type Source = FileRows;

    fn load(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        let Settings {
            pattern,
            splits,
            split,
            how,
            rows,
        } = settings.extract()?;
        let mut source = ReadFiles::new(pattern);
        (source.splits, source.split) = (splits, split);
        (source.decoding, source.passes_bad_rows) = (rows.decoding()?, rows.passes_bad_rows);
        (source.selection, source.settle) =
            (how.selection.into(), settle_of(how.settle, how.marker));
        (source.follow, source.interval) = (how.follow, how.interval.map(Duration::from_micros));
        source.match_updated_files = how.match_updated_files;
        source.forgets_unlisted = how.forgets_unlisted;
        source.out_of_orderness = Duration::from_micros(how.out_of_orderness);
        source.idle_timeout = how.idle_timeout.map(Duration::from_micros);
        if let Some(text) = how.after_read {
            source.after_read = AfterRead::named(&text).map_err(raise)?;
        }
        source.schedule = how.schedule.map(|(start, stop, repeats)| Schedule {
            start: Timestamp::from_micros(start),
            stop: Timestamp::from_micros(stop),
            repeats,
        });
        #[cfg(feature = "s3")]
        if let Some(options) = how.s3 {
            source.s3 = options.into();
        }
        #[cfg(feature = "azure")]
        if let Some(options) = how.azure {
            let azure = &mut source.azure;
            [azure.connection_string, azure.endpoint, azure.client_id] = options;
        }
        Ok(Self {
            source: FileRows(source),
            rows,
            as_arrow: how.as_arrow,
        })
    }

    fn source(&self) -> &FileRows {
        &self.source
    }

    fn settings_of<'py>(py: Python<'py>, split: &FileRows) -> PyResult<Bound<'py, PyAny>> {
        split.0.split.into_bound_py_any(py)
    }

    fn convert<'py>(&self, py: Python<'py>, rows: Vec<Row>) -> PyResult<Bound<'py, PyList>> {
        if self.as_arrow {
            return self.in_batches(py, &rows);
        }
        let mut last_path: Option<(&Arc<Path>, Bound<'py, PyString>)> = None;
        let elements = Maker::new(py, &self.rows)?.run(|maker| {
            let elements = rows.iter().map(|row| match (row.get(), row.path()) {
                (Ok(cell), path) if self.rows.with_path => {
                    last_path.take_if(|last| !Arc::ptr_eq(last.0, path));
                    let name = last_path
                        .get_or_insert_with(|| (path, PyString::new(py, &path_text(path))));
                    (&name.1, maker.row(cell)?).into_bound_py_any(py)
                }
                (Ok(cell), _) => maker.row(cell),
                (Err(bad), path) => bad_record(maker, path, bad),
            });
            elements.collect::<PyResult<Vec<_>>>()
        });
        PyList::new(py, elements?)
    }

    fn report(&self, py: Python<'_>, reader: &RowReader) -> PyResult<()> {
        let counts = reader.take_counts();
        let named = [
            ("files_read", counts.files),
            ("bad_rows", counts.bad_rows),
            ("late_rows", counts.late_rows),
            ("files_with_lost_lines", counts.lost_files),
        ];
        let named = Vec::from_iter(named.into_iter().filter(|it| it.1 > 0));
        if !named.is_empty() {
            py.import("wellhead._beam.metrics")?
                .call_method1("report", (named,))?;
        }
        Ok(())
    }
}
