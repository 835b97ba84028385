//! One file of Parquet that is being written.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::{Fields, Schema};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::{Packing, Rows, unfit};
use crate::values::Flaw;

pub(super) struct ParquetFile<W: Write + Send> {
    writer: ArrowWriter<W>,
    rows: u64,
}

fn failure(error: impl Into<ParquetError>) -> io::Error {
    let why = match error.into() {
        ParquetError::External(cause) => match cause.downcast::<io::Error>() {
            Ok(error) => return *error,
            Err(other) => other.to_string(),
        },
        other => other.to_string(),
    };
    io::Error::new(io::ErrorKind::InvalidData, unfit(Flaw::new(why)))
}

impl<W: Write + Send> ParquetFile<W> {
    pub(super) fn new(fields: &Fields, packing: Option<Packing>, out: W) -> io::Result<Self> {
        let properties = WriterProperties::builder().set_compression(match packing {
            Some(Packing::None) => Compression::UNCOMPRESSED,
            Some(Packing::Gzip) => Compression::GZIP(<_>::default()),
            Some(Packing::Zstd) => Compression::ZSTD(<_>::default()),
            _ => Compression::SNAPPY,
        });
        let schema = Arc::new(Schema::new(fields.clone()));
        let writer =
            ArrowWriter::try_new(out, schema, Some(properties.build())).map_err(failure)?;
        Ok(Self { writer, rows: 0 })
    }

    /// The size of a row is known only once it is encoded, so each step at most doubles the file.
    pub(super) fn write(&mut self, rows: &Rows, places: &[usize], limit: u64) -> io::Result<usize> {
        let Rows::Columns(columns) = rows else {
            return Err(io::Error::other("the rows were not prepared"));
        };
        let mut done = 0;
        while done < places.len() {
            let size = (self.writer.bytes_written() + self.writer.in_progress_size()) as u64;
            let room = match self.rows {
                0 => 1,
                rows => (limit.saturating_sub(size) / size.div_ceil(rows).max(1)).min(rows),
            };
            let step = &places[done..places.len().min(done.saturating_add(room as usize))];
            let batch = match step {
                [] => break,
                _ if step[step.len() - 1] - step[0] < step.len() => {
                    RecordBatch::from(columns.slice(step[0], step.len()))
                }
                _ => {
                    let wanted = UInt64Array::from_iter_values(step.iter().map(|&it| it as u64));
                    arrow_select::take::take_record_batch(&columns.into(), &wanted)
                        .map_err(failure)?
                }
            };
            self.writer.write(&batch).map_err(failure)?;
            (done, self.rows) = (done + step.len(), self.rows + step.len() as u64);
        }
        Ok(done)
    }

    pub(super) fn hold_at_most(&mut self, bytes: usize) -> io::Result<()> {
        match self.writer.in_progress_size() > bytes {
            true => self.writer.flush().map_err(failure),
            false => Ok(()),
        }
    }

    pub(super) fn finish(self) -> io::Result<W> {
        self.writer.into_inner().map_err(failure)
    }
}
