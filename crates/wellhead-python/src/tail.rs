//! The tailer, behind the methods of a Python source and reader.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString, PyTuple};
use wellhead::read::{Budget, CheckpointMark, ReadStatus, UnboundedReader, UnboundedSource};
use wellhead::tail::{self, Line, LineTime, TailFiles, TailMark};

use crate::convert::{lock, raise};
use crate::watch::Rules;

/// The attributes of a `_tail.TailSettings`. Times are microseconds.
#[derive(FromPyObject)]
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
    timestamp_format: Option<String>,
    timestamp_pattern: Option<String>,
    timezone: String,
    out_of_orderness: u64,
    idle_timeout: Option<u64>,
}

/// A checked [`TailFiles`].
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Tail(TailFiles);

#[pymethods]
impl Tail {
    #[new]
    fn new(settings: Settings) -> PyResult<Self> {
        let mut source = TailFiles::new(settings.pattern);
        source.selection = settings.selection.into();
        (source.from_end, source.follow) = (settings.from_end, settings.follow);
        (source.encoding, source.strict) = (settings.encoding, settings.strict);
        source.max_line_bytes = settings.max_line_bytes;
        source.multiline_start = settings.multiline_start;
        source.multiline_timeout = Duration::from_micros(settings.multiline_timeout);
        source.time = settings.timestamp_format.map(|format| {
            let mut time = LineTime::new(format);
            (time.pattern, time.zone) = (settings.timestamp_pattern, settings.timezone);
            time.out_of_orderness = Duration::from_micros(settings.out_of_orderness);
            time.idle_timeout = settings.idle_timeout.map(Duration::from_micros);
            time
        });
        source.validate().map_err(raise)?;
        Ok(Self(source))
    }

    fn state_id(&self) -> Option<String> {
        self.0.state_id()
    }

    /// `line` is the named tuple to make of each record.
    fn open(&self, py: Python<'_>, mark: Option<&[u8]>, line: Py<PyAny>) -> PyResult<TailReader> {
        let reader = py.detach(|| self.0.open(mark.map(TailMark::decode).transpose()?));
        Ok(TailReader {
            reader: Mutex::new(reader.map_err(raise)?),
            line,
            is_raw: self.0.encoding.is_none(),
        })
    }
}

#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct TailReader {
    reader: Mutex<tail::TailReader>,
    line: Py<PyAny>,
    is_raw: bool,
}

/// The records, their microseconds, whether more are available at once, and whether none ever will be.
type Chunk<'py> = (Bound<'py, PyList>, Vec<i64>, bool, bool);

/// For lines that were cut, had bytes replaced and lacked a time: how many, and where the first is.
type Flaws<'py> = [Option<(usize, Bound<'py, PyAny>)>; 3];

impl TailReader {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut tail::TailReader) -> wellhead::Result<T> + Send,
    ) -> PyResult<T> {
        let reader = &mut *lock(py, &self.reader);
        py.detach(|| call(reader)).map_err(raise)
    }
}

#[pymethods]
impl TailReader {
    fn read<'py>(
        &self,
        py: Python<'py>,
        records: usize,
        micros: u64,
    ) -> PyResult<(Chunk<'py>, Flaws<'py>)> {
        let (mut batch, time) = (Vec::new(), Duration::from_micros(micros));
        let status = self.with(py, |reader| {
            reader.read(&mut batch, Budget { records, time })
        })?;
        let new_tuple = py.get_type::<PyTuple>().getattr("__new__")?;
        let (lines, mut flaws) = (PyList::empty(py), Flaws::default());
        let mut last_path: Option<(&Arc<Path>, Bound<'py, PyString>)> = None;
        for Line {
            path,
            offset,
            text,
            is_cut,
            has_replacements,
            lacks_time,
            ..
        } in batch.iter().map(|record| &record.value)
        {
            let name = match &last_path {
                Some((last, name)) if Arc::ptr_eq(last, path) => name,
                _ => {
                    &last_path
                        .insert((path, path.as_os_str().into_pyobject(py)?))
                        .1
                }
            };
            let text = match self.is_raw {
                true => PyBytes::new(py, text).into_any(),
                false => PyString::from_bytes(py, text)?.into_any(),
            };
            let line = new_tuple.call1((&self.line, (name, offset, text)))?;
            for (flaw, has) in flaws.iter_mut().zip([is_cut, has_replacements, lacks_time]) {
                if *has {
                    flaw.get_or_insert_with(|| (0, line.clone())).0 += 1;
                }
            }
            lines.append(line)?;
        }
        let times = batch
            .iter()
            .map(|record| record.timestamp.micros())
            .collect();
        Ok((
            (
                lines,
                times,
                status == ReadStatus::More,
                status == ReadStatus::Finished,
            ),
            flaws,
        ))
    }

    fn watermark(&self, py: Python<'_>) -> PyResult<i64> {
        self.with(py, |reader| Ok(reader.watermark()?.micros()))
    }

    fn backlog(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        self.with(py, |reader| reader.backlog())
    }

    fn mark(&self, py: Python<'_>) -> PyResult<Option<Vec<u8>>> {
        self.with(py, |reader| {
            reader
                .checkpoint()?
                .mark
                .map(|mark| mark.encode())
                .transpose()
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |reader| reader.close())
    }
}
