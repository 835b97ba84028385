//! Makes rows of Kafka's values, and of the lines of logs.

use std::path::Path;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use wellhead::Result;
use wellhead::tail::Head;
use wellhead_formats::arrow_array::{RecordBatch, StructArray};
use wellhead_formats::{Cell, Decoder};
use wellhead_python::boundary::raise;

use super::{Maker, RowSettings};
use crate::batches::of_reads;

/// What holds one row.
pub(crate) trait Message: Sync {
    /// Without any, its row is `None`.
    fn bytes(&self) -> Option<&[u8]>;

    /// What is wrong with it, whatever it holds.
    fn flaw(&self) -> Option<&'static str>;

    /// The `path` and the `line` of its `BadRecord`, and what an error calls it.
    fn place(&self) -> (String, Option<i64>, String);

    /// The first lines and the path of its file, and its offset, if its format has a header.
    fn below(&self) -> Option<(&Arc<Head>, &Path, u64)> {
        None
    }
}

enum Outcome {
    Row,
    Null,
    /// It is empty, or a header.
    NoRow,
    Bad(String),
}

pub(crate) struct Messages {
    settings: RowSettings,
    decoder: Decoder,
    is_bare: bool,
}

impl Messages {
    pub(crate) fn new(settings: RowSettings) -> PyResult<Self> {
        let decoding = settings.decoding()?;
        let decoder = Decoder::new(&decoding).map_err(raise)?;
        if !decoder.needs_header() {
            decoder.messages().map_err(raise)?;
        }
        let is_bare = decoding.is_bare(b"");
        Ok(Self {
            settings,
            decoder,
            is_bare,
        })
    }

    pub(crate) fn needs_header(&self) -> bool {
        self.decoder.needs_header()
    }

    pub(crate) fn with_path(&self) -> bool {
        self.settings.with_path
    }

    /// `run` are messages with one header, or with none.
    fn decode(&self, run: &[impl Message]) -> Result<(Vec<Outcome>, StructArray)> {
        let no_rows = |each: &dyn Fn() -> Outcome| {
            Ok((
                run.iter().map(|_| each()).collect(),
                StructArray::new_empty_fields(0, None),
            ))
        };
        let (mut decoder, rows_from) = match run.first().and_then(Message::below) {
            None => (self.decoder.messages()?, 0),
            Some((head, path, _)) => {
                match (self.decoder).messages_below(path.as_os_str().as_encoded_bytes(), &head.text)
                {
                    Ok(Some((decoder, lines))) => (decoder, head.end_of(lines)),
                    Ok(None) if head.is_all => return no_rows(&|| Outcome::NoRow),
                    Ok(None) => return no_rows(&|| Outcome::Bad("its file has no header".into())),
                    Err(row) => {
                        return no_rows(&|| {
                            Outcome::Bad(format!("in its file's header, {}", row.error))
                        });
                    }
                }
            }
        };
        let outcomes = run
            .iter()
            .map(|message| match (message.flaw(), message.bytes()) {
                _ if message
                    .below()
                    .is_some_and(|(.., offset)| offset < rows_from) =>
                {
                    Outcome::NoRow
                }
                (Some(flaw), _) => Outcome::Bad(flaw.into()),
                (None, None) => Outcome::Null,
                (None, Some(bytes)) => match decoder.push(bytes) {
                    Ok(true) => Outcome::Row,
                    Ok(false) => Outcome::NoRow,
                    Err(why) => Outcome::Bad(why),
                },
            });
        Ok((outcomes.collect(), decoder.finish()?.into()))
    }

    /// Decodes each run of messages that have one header.
    fn decode_all<M: Message>(
        &self,
        py: Python<'_>,
        messages: &[M],
    ) -> PyResult<Vec<(Vec<Outcome>, StructArray)>> {
        let head = |message: &M| message.below().map(|below| Arc::as_ptr(below.0));
        let runs = || messages.chunk_by(|one, next| head(one) == head(next));
        py.detach(|| runs().map(|run| self.decode(run)).collect::<Result<_>>())
            .map_err(raise)
    }

    /// Like [`Self::convert`], but it makes the records of batches. `extend` gets each batch, and the
    /// places of the messages that are to have a row in it.
    pub(crate) fn convert_to_batches<'py>(
        &self,
        py: Python<'py>,
        messages: &[impl Message],
        times: &mut Vec<[u8; 8]>,
        extend: impl Fn(RecordBatch, &[usize]) -> PyResult<RecordBatch>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (maker, mut records) = (Maker::new(py, &self.settings)?, Vec::new());
        let (mut places, all_times, mut bad) = (0.., std::mem::take(times), 0);
        for (outcomes, columns) in self.decode_all(py, messages)? {
            let mut kept = Vec::with_capacity(outcomes.len());
            for (outcome, place) in outcomes.iter().zip(&mut places) {
                match outcome {
                    Outcome::NoRow => {}
                    Outcome::Row | Outcome::Null => kept.push(place),
                    Outcome::Bad(why) => {
                        bad += 1;
                        records.push(self.bad_record(&maker, &messages[place], why)?);
                        times.push(all_times[place]);
                    }
                }
            }
            if !kept.is_empty() {
                records.extend(of_reads::records_of(py, extend(columns.into(), &kept)?)?);
                times.extend(kept.iter().map(|&place| all_times[place]));
            }
        }
        count_bad_rows(py, bad)?;
        PyList::new(py, records)
    }

    /// The rows and bad records of `messages`, whose `times` it thins out to match. With `beside`,
    /// each row is paired with the object in its message's place.
    pub(crate) fn convert<'py, M: Message>(
        &self,
        py: Python<'py>,
        messages: &[M],
        times: &mut Vec<[u8; 8]>,
        beside: Option<Bound<'py, PyList>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (decoded, elements) = (self.decode_all(py, messages)?, PyList::empty(py));
        let (mut places, all_times, mut bad) = (0.., std::mem::take(times), 0);
        Maker::new(py, &self.settings)?.run(|maker| {
            for (outcomes, columns) in &decoded {
                let mut rows = (0..).map(|row| Cell::of_row(columns, row, self.is_bare));
                for (outcome, place) in outcomes.iter().zip(&mut places) {
                    let element = match outcome {
                        Outcome::NoRow => continue,
                        Outcome::Bad(why) => {
                            bad += 1;
                            self.bad_record(maker, &messages[place], why)?
                        }
                        Outcome::Row | Outcome::Null => {
                            let cell = matches!(outcome, Outcome::Row)
                                .then(|| rows.next())
                                .flatten();
                            let row = maker.row(cell.unwrap_or(Cell::Null))?;
                            match &beside {
                                Some(beside) => {
                                    (beside.get_item(place)?, row).into_bound_py_any(py)?
                                }
                                None => row,
                            }
                        }
                    };
                    elements.append(element)?;
                    times.push(all_times[place]);
                }
            }
            PyResult::Ok(())
        })?;
        count_bad_rows(py, bad)?;
        Ok(elements)
    }

    fn bad_record<'py>(
        &self,
        maker: &Maker<'py>,
        message: &impl Message,
        why: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        let ((path, line, words), data) = (message.place(), message.bytes().unwrap_or_default());
        match (self.settings.passes_bad_rows, line) {
            (false, _) => Err(PyValueError::new_err(format!("cannot read {words}: {why}"))),
            (true, None) => maker.bad(&path, line, data, &format!("{words}: {why}")),
            (true, Some(_)) => maker.bad(&path, line, data, why),
        }
    }
}

fn count_bad_rows(py: Python<'_>, count: usize) -> PyResult<()> {
    if count > 0 {
        py.import("wellhead._beam.metrics")?
            .call_method1("report", ([("bad_rows", count)],))?;
    }
    Ok(())
}
