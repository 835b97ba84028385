//! The tailer's settings and lines.

use std::ffi::OsStr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::{ArrayRef, Int64Array, LargeStringArray, RecordBatch};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use wellhead::tail::{Head, Line, LineTime, TailFiles, TailReader};
use wellhead_python::source::SourceBinding;

use super::files::Rules;
use super::rows::{Message, Messages, RowSettings, path_text};
use super::tuples::{NamedTuple, uncollected, untracked};
use crate::batches::{of_reads, refusal};

const MODULE: &str = "wellhead._tail.transform";

/// The settings of a `_tail.TailedFiles`. Times are microseconds.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    pattern: Vec<u8>,
    selection: Rules,
    from_end: bool,
    follow: bool,
    encoding: Option<String>,
    strict: bool,
    max_line_bytes: usize,
    multiline_start: Option<String>,
    multiline_timeout: u64,
    /// The settings in older savepoints lack these four.
    #[pyo3(default)]
    line_ending_timeout: Option<u64>,
    #[pyo3(default)]
    container_logs: bool,
    #[pyo3(default)]
    rows: Option<RowSettings>,
    #[pyo3(default)]
    as_arrow: bool,
    timestamp_format: Option<String>,
    timestamp_pattern: Option<String>,
    timezone: String,
    out_of_orderness: u64,
    idle_timeout: Option<u64>,
    /// A worker sets it, in a run with state.
    #[pyo3(default = i64::MIN)]
    first_watermark: i64,
}

pub(crate) struct Tail {
    source: TailFiles,
    rows: Option<Messages>,
    as_arrow: bool,
}

/// The path of each line, as `make` has it. That is called only where the file changes.
fn paths_of<'a, T: Clone>(
    lines: impl Iterator<Item = &'a Line>,
    make: impl Fn(&Path) -> T,
) -> impl Iterator<Item = T> {
    let mut last: Option<(&Arc<Path>, T)> = None;
    lines.map(move |Line { path, .. }| {
        last.take_if(|last| !Arc::ptr_eq(last.0, path));
        last.get_or_insert_with(|| (path, make(path))).1.clone()
    })
}

fn with_paths<'a>(
    rows: RecordBatch,
    lines: impl Iterator<Item = &'a Line>,
) -> PyResult<RecordBatch> {
    of_reads::with_paths(
        rows,
        paths_of(lines, |path| Rc::<str>::from(path_text(path))),
    )
}

/// Tells Python how many `lines` were cut, had bytes replaced and lacked a time, and the first of each.
fn note_flaws<'a>(py: Python<'_>, lines: impl Iterator<Item = &'a Line>) -> PyResult<()> {
    let mut flaws: [Option<(usize, &OsStr, u64)>; 3] = Default::default();
    for line in lines {
        let has = [line.is_cut, line.has_replacements, line.lacks_time];
        for (flaw, _) in flaws.iter_mut().zip(has).filter(|(_, has)| *has) {
            flaw.get_or_insert((0, line.path.as_os_str(), line.offset))
                .0 += 1;
        }
    }
    if flaws.iter().any(Option::is_some) {
        py.import(MODULE)?.call_method1("note_flaws", (flaws,))?;
    }
    Ok(())
}

impl Tail {
    /// A column for each field of Python's `Line`.
    fn batch_of(&self, lines: &[Line]) -> PyResult<RecordBatch> {
        let offsets = Int64Array::from_iter_values(lines.iter().map(|it| it.offset.cast_signed()));
        let size = lines.iter().map(|line| line.text.len()).sum();
        let mut texts = LargeBinaryBuilder::with_capacity(lines.len(), size);
        lines.iter().for_each(|line| texts.append_value(&line.text));
        let texts: ArrayRef = match self.source.encoding {
            None => Arc::new(texts.finish()),
            Some(_) => {
                Arc::new(LargeStringArray::try_from_binary(texts.finish()).map_err(refusal)?)
            }
        };
        let columns = [("offset", Arc::new(offsets) as _), ("text", texts)];
        with_paths(
            RecordBatch::try_from_iter(columns).map_err(refusal)?,
            lines.iter(),
        )
    }
}

impl Message for Line {
    fn bytes(&self) -> Option<&[u8]> {
        Some(&self.text)
    }

    fn flaw(&self) -> Option<&'static str> {
        match (self.is_cut, self.has_replacements) {
            (true, _) => Some("it is longer than max_line_bytes"),
            (_, true) => Some("it has bytes that are not valid in its encoding"),
            _ => None,
        }
    }

    fn place(&self) -> (String, Option<i64>, String) {
        let path = path_text(&self.path);
        let words = format!("the line at byte {} of {path:?}", self.offset);
        (path, None, words)
    }

    fn below(&self) -> Option<(&Arc<Head>, &Path, u64)> {
        Some((self.head.as_ref()?, &self.path, self.offset))
    }
}

impl SourceBinding for Tail {
    type Source = TailFiles;

    fn load(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        let settings: Settings = settings.extract()?;
        let mut source = TailFiles::new(settings.pattern);
        source.selection = settings.selection.into();
        (source.from_end, source.follow) = (settings.from_end, settings.follow);
        (source.encoding, source.strict) = (settings.encoding, settings.strict);
        source.max_line_bytes = settings.max_line_bytes;
        source.multiline_start = settings.multiline_start;
        source.multiline_timeout = Duration::from_micros(settings.multiline_timeout);
        source.line_ending_timeout = settings.line_ending_timeout.map(Duration::from_micros);
        source.time = settings.timestamp_format.map(|format| {
            let mut time = LineTime::new(format);
            (time.pattern, time.zone) = (settings.timestamp_pattern, settings.timezone);
            time.out_of_orderness = Duration::from_micros(settings.out_of_orderness);
            time.idle_timeout = settings.idle_timeout.map(Duration::from_micros);
            time.first_watermark = wellhead::Timestamp::from_micros(settings.first_watermark);
            time
        });
        source.container_logs = settings.container_logs;
        let rows = settings.rows.map(Messages::new).transpose()?;
        source.keeps_heads = rows.as_ref().is_some_and(Messages::needs_header);
        Ok(Self {
            source,
            rows,
            as_arrow: settings.as_arrow,
        })
    }

    fn source(&self) -> &TailFiles {
        &self.source
    }

    fn settings_of<'py>(py: Python<'py>, _: &TailFiles) -> PyResult<Bound<'py, PyAny>> {
        Ok(PyDict::new(py).into_any())
    }

    fn convert<'py>(&self, py: Python<'py>, records: Vec<Line>) -> PyResult<Bound<'py, PyList>> {
        note_flaws(py, records.iter())?;
        if self.as_arrow {
            return PyList::new(py, of_reads::records_of(py, self.batch_of(&records)?)?);
        }
        let class = NamedTuple::new(py.import(MODULE)?.getattr("Line")?)?;
        let names = paths_of(records.iter(), |path| {
            let Ok(name) = path.as_os_str().into_pyobject(py);
            name.into_any()
        });
        let mut lines = Vec::with_capacity(records.len());
        uncollected(py, || {
            for (record, name) in records.iter().zip(names) {
                let text = match self.source.encoding {
                    None => PyBytes::new(py, &record.text).into_any(),
                    Some(_) => PyString::from_bytes(py, &record.text)?.into_any(),
                };
                let offset = record.offset.into_bound_py_any(py)?;
                lines.push(untracked(class.of([name, offset, text])?));
            }
            PyList::new(py, lines)
        })
    }

    fn convert_some<'py>(
        &self,
        py: Python<'py>,
        records: Vec<Line>,
        times: &mut Vec<[u8; 8]>,
    ) -> PyResult<Bound<'py, PyList>> {
        let Some(rows) = &self.rows else {
            return self.convert(py, records);
        };
        // A line with another flaw is a bad row.
        note_flaws(py, records.iter().filter(|line| line.flaw().is_none()))?;
        if self.as_arrow {
            return rows.convert_to_batches(py, &records, times, |batch, places| {
                match rows.with_path() {
                    true => with_paths(batch, places.iter().map(|&place| &records[place])),
                    false => Ok(batch),
                }
            });
        }
        let paths = records.iter().map(|line| path_text(&line.path));
        let beside = rows
            .with_path()
            .then(|| PyList::new(py, paths))
            .transpose()?;
        rows.convert(py, &records, times, beside)
    }

    fn report(&self, py: Python<'_>, reader: &TailReader) -> PyResult<()> {
        match reader.take_losses() {
            (0, _) => Ok(()),
            losses => (py.import(MODULE)?.call_method1("note_losses", losses)).map(drop),
        }
    }
}
