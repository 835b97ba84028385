//! Has a reader in Python say where it starts before it gives a record, as one in Rust can.

use pyo3::prelude::*;
use wellhead_core::read::{Budget, Checkpoint, ReadStatus, UnboundedReader, UnboundedSource};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

use super::source::{PythonReader, PythonSource};

type Records = Vec<Timestamped<Py<PyAny>>>;

/// Goes before a mark that was given before `start()`, when its reader may not have known its place.
/// State files hold it.
const PROVISIONAL: &[u8] = b"\xffwellhead: before start()\x00";

#[derive(Clone)]
pub(crate) struct Starting {
    pub(crate) source: PythonSource,
    /// Without it the source is read as it is.
    pub(crate) keeps_starts: bool,
}

impl UnboundedSource for Starting {
    type Mark = Vec<u8>;
    type Reader = StartingReader;

    fn open(&self, mark: Option<Vec<u8>>) -> Result<StartingReader> {
        if let Some(start) = &mark
            && let Some(own) = start.strip_prefix(PROVISIONAL)
        {
            self.source.warn_of_provisional_mark()?;
            let (source, start) = (self.clone(), start.clone());
            return match self.source.open(Some(own.to_vec())) {
                Ok(reader) => Ok(StartingReader {
                    reader,
                    phase: Phase::Trying { source, start },
                }),
                Err(error) => self.open_without_start(error),
            };
        }
        let phase = match mark {
            None if self.keeps_starts => Phase::Unread,
            _ => Phase::Reading,
        };
        let reader = self.source.open(mark)?;
        Ok(StartingReader { reader, phase })
    }

    fn record_id(&self, record: &Py<PyAny>) -> Option<Vec<u8>> {
        self.source.record_id(record)
    }
}

impl Starting {
    /// `error` came of a provisional mark. One that will pass says nothing against the mark.
    fn open_without_start(&self, error: Error) -> Result<StartingReader> {
        if error.kind() == ErrorKind::Transient {
            return Err(error);
        }
        self.source.warn_of_no_start(error)?;
        self.open(None)
    }
}

enum Phase {
    Unread,
    /// It was opened at the provisional mark `start`, and has not been read.
    Trying {
        source: Starting,
        start: Vec<u8>,
    },
    /// The first read gave `records`. They wait until the mark before them has been asked for.
    Holding {
        start: Vec<u8>,
        records: Records,
        status: ReadStatus,
    },
    Reading,
}

pub(crate) struct StartingReader {
    reader: PythonReader,
    phase: Phase,
}

impl UnboundedReader for StartingReader {
    type Record = Py<PyAny>;
    type Mark = Vec<u8>;

    fn read(&mut self, batch: &mut Records, budget: Budget) -> Result<ReadStatus> {
        let start = match std::mem::replace(&mut self.phase, Phase::Reading) {
            Phase::Unread => self.reader.mark_before_start(),
            Phase::Reading => None,
            Phase::Trying { source, .. } => {
                return match self.reader.read(batch, budget) {
                    Err(error) if batch.is_empty() && !self.reader.has_moved() => {
                        let mut failed = std::mem::replace(self, source.open_without_start(error)?);
                        failed.close()?;
                        self.read(batch, budget)
                    }
                    outcome => outcome,
                };
            }
            Phase::Holding {
                records, status, ..
            } => {
                batch.extend(records);
                return Ok(status);
            }
        };
        let Some(start) = start else {
            return self.reader.read(batch, budget);
        };
        let (mut records, time) = (Vec::new(), budget.time);
        let status = (self.reader).read(&mut records, Budget { records: 1, time })?;
        // With no record in the way, the mark that follows `start()` is the better one.
        if records.is_empty() {
            return Ok(status);
        }
        self.phase = Phase::Holding {
            start: [PROVISIONAL, &start].concat(),
            records,
            status,
        };
        Ok(ReadStatus::More)
    }

    fn bytes_in(records: &[Timestamped<Py<PyAny>>]) -> usize {
        super::sizes::bytes_in(records)
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        match self.phase {
            Phase::Holding { .. } => Ok(Timestamp::MIN),
            _ => self.reader.watermark(),
        }
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        match self.phase {
            // The call could change a record that the reader has lent.
            Phase::Holding { .. } if self.reader.has_lent() => Ok(None),
            _ => self.reader.backlog(),
        }
    }

    fn gap(&mut self) -> Option<String> {
        self.reader.gap()
    }

    fn has_lent(&self) -> bool {
        matches!(self.phase, Phase::Reading) && self.reader.has_lent()
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<Vec<u8>>> {
        match &self.phase {
            Phase::Holding { start, .. } | Phase::Trying { start, .. } => {
                Ok(Checkpoint::at(start.clone()))
            }
            Phase::Unread | Phase::Reading => self.reader.checkpoint(),
        }
    }

    fn close(&mut self) -> Result<()> {
        self.reader.close()
    }
}
