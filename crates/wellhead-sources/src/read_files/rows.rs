//! The same read with a record for each row, for Python and the command. Their limits count rows.

use std::path::Path;
use std::sync::Arc;

use wellhead_core::read::{Budget, Checkpoint, ReadStatus, UnboundedReader, UnboundedSource};
use wellhead_core::{Result, Timestamp, Timestamped};
use wellhead_formats::Cell;
use wellhead_formats::arrow_array::{Array, StructArray};

use super::{BadRow, Counts, Decoding, FilesReader, ReadFiles, ReadFilesMark};

struct Shared {
    path: Arc<Path>,
    columns: StructArray,
    is_bare: bool,
    bad: Vec<BadRow>,
    bytes_per_row: usize,
}

/// A good or a bad row of a batch.
pub struct Row {
    batch: Arc<Shared>,
    /// The bad ones follow the good.
    index: usize,
}

impl Row {
    /// That of its file.
    pub fn path(&self) -> &Arc<Path> {
        &self.batch.path
    }

    /// All the good rows of its batch, if it is the first of them.
    pub fn starts(&self) -> Option<&StructArray> {
        (self.index == 0 && !self.batch.columns.is_empty()).then_some(&self.batch.columns)
    }

    /// What is wrong with it, if it is bad.
    #[inline]
    pub fn flaw(&self) -> Option<&BadRow> {
        (self.batch.bad).get(self.index.checked_sub(self.batch.columns.len())?)
    }

    /// Its value, if it is good.
    #[inline]
    pub fn get(&self) -> Result<Cell<'_>, &BadRow> {
        let batch = &*self.batch;
        match self.index.checked_sub(batch.columns.len()) {
            None => Ok(Cell::of_row(&batch.columns, self.index, batch.is_bare)),
            Some(index) => Err(&batch.bad[index]),
        }
    }
}

/// Reads [`Row`]s.
#[derive(Clone)]
pub struct FileRows(pub ReadFiles);

impl UnboundedSource for FileRows {
    type Mark = ReadFilesMark;
    type Reader = RowReader;

    fn validate(&self) -> Result<()> {
        self.0.validate()
    }

    fn split(&self, desired: usize) -> Result<Vec<Self>> {
        Ok(self.0.split(desired)?.into_iter().map(Self).collect())
    }

    fn open(&self, mark: Option<ReadFilesMark>) -> Result<RowReader> {
        Ok(RowReader(self.0.open(mark)?, self.0.decoding.clone()))
    }

    fn state_id(&self) -> Option<String> {
        self.0.state_id()
    }
}

/// The reader of a [`FileRows`].
pub struct RowReader(FilesReader, Decoding);

impl RowReader {
    /// What has happened since the last call.
    pub fn take_counts(&self) -> Counts {
        self.0.take_counts()
    }
}

impl UnboundedReader for RowReader {
    type Record = Row;
    type Mark = ReadFilesMark;

    fn read(&mut self, rows: &mut Vec<Timestamped<Row>>, budget: Budget) -> Result<ReadStatus> {
        self.0.fill(
            budget,
            |left| left,
            |batch, time_of_bad| {
                let count = batch.times.len() + batch.bad.len();
                let shared = Arc::new(Shared {
                    bytes_per_row: batch.bytes() / count.max(1),
                    is_bare: self.1.is_bare(batch.path.as_os_str().as_encoded_bytes()),
                    path: batch.path,
                    columns: batch.rows.into(),
                    bad: batch.bad,
                });
                let times = batch
                    .times
                    .into_iter()
                    .chain(std::iter::repeat(time_of_bad));
                rows.extend((0..count).zip(times).map(|(index, timestamp)| Timestamped {
                    value: Row {
                        batch: Arc::clone(&shared),
                        index,
                    },
                    timestamp,
                }));
                count
            },
        )
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        self.0.watermark()
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<ReadFilesMark>> {
        self.0.checkpoint()
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        self.0.backlog()
    }

    fn gap(&mut self) -> Option<String> {
        self.0.gap()
    }

    fn bytes_in(rows: &[Timestamped<Row>]) -> usize {
        size_of_val(rows)
            + rows
                .iter()
                .map(|row| row.value.batch.bytes_per_row)
                .sum::<usize>()
    }
}
