//! Parquet, a row group at a time, with only the columns that the schema asks for.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescPtr;

use super::{MOST_ROWS, Stretch, Table, Wanted, guarded, lost, scanner};
use crate::decoder::{BATCH_BYTES, Scanner};
use crate::{BadRow, Decoder, Input, MAX_DEPTH, Place};

/// The columns of a row group are read side by side, so this many blocks of the file are kept.
const KEPT_BLOCKS: usize = 24;

/// The file, which the library reads in small pieces.
#[derive(Clone)]
struct Blocks {
    input: Arc<dyn Input>,
    /// The offset and the bytes of each, with the last used at the back.
    kept: Arc<Mutex<VecDeque<(u64, Bytes)>>>,
}

impl Blocks {
    /// Some bytes from `offset` on. There are none at the end of the file.
    fn from(&self, offset: u64) -> io::Result<Bytes> {
        let (size, block) = (self.input.size(), self.input.block_size() as u64);
        if offset >= size {
            return Ok(Bytes::new());
        }
        let start = offset - offset % block;
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = match kept
            .iter()
            .position(|it| it.0 == start)
            .and_then(|at| kept.remove(at))
        {
            Some((_, bytes)) => bytes,
            None => self
                .input
                .read_at(start, block.min(size - start) as usize)?,
        };
        if kept.len() == KEPT_BLOCKS {
            kept.pop_front();
        }
        kept.push_back((start, bytes.clone()));
        Ok(bytes.slice((offset - start) as usize..))
    }
}

struct Cursor(Blocks, u64);

impl Read for Cursor {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.0.from(self.1)?.as_ref().read(into)?;
        self.1 += length as u64;
        Ok(length)
    }
}

impl Length for Blocks {
    fn len(&self) -> u64 {
        self.input.size()
    }
}

impl ChunkReader for Blocks {
    type T = io::BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(io::BufReader::with_capacity(
            256,
            Cursor(self.clone(), start),
        ))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(ParquetError::EOF("it refers to bytes past its end".into()));
        }
        let mut bytes = vec![0; length];
        Cursor(self.clone(), start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// Spark's old timestamps would be read as nanoseconds, which wrap round after the year 2262.
fn in_micros<'a>(
    field: &FieldRef,
    leaves: &mut impl Iterator<Item = &'a ColumnDescPtr>,
) -> FieldRef {
    let kind = match field.data_type() {
        DataType::List(item) => DataType::List(in_micros(item, leaves)),
        DataType::LargeList(item) => DataType::LargeList(in_micros(item, leaves)),
        DataType::FixedSizeList(item, size) => {
            DataType::FixedSizeList(in_micros(item, leaves), *size)
        }
        DataType::Map(entry, is_sorted) => DataType::Map(in_micros(entry, leaves), *is_sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|it| in_micros(it, leaves)).collect())
        }
        kind => match (leaves.next().map(|leaf| leaf.physical_type()), kind) {
            (Some(Type::INT96), DataType::Timestamp(_, zone)) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            _ => kind.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}

/// A footer counts the rows twice. Old writers left the total at 0, and the library then reads none.
fn with_checked_counts(footer: ParquetMetaData) -> Result<ParquetMetaData> {
    let (file, groups) = (footer.file_metadata(), footer.row_groups());
    let add = |sum: i64, rows: i64| sum.checked_add(rows).filter(|_| rows >= 0);
    let total = groups.iter().map(|group| group.num_rows()).try_fold(0, add);
    let Some(total) = total.filter(|&total| [0, total].contains(&file.num_rows())) else {
        return Err(ParquetError::General("its counts of rows disagree".into()));
    };
    let (about, schema) = (file.key_value_metadata().cloned(), file.schema_descr_ptr());
    let writer = file.created_by().map(Into::into);
    let file = FileMetaData::new(file.version(), total, writer, about, schema, None);
    Ok(ParquetMetaData::new(
        file,
        footer.into_builder().take_row_groups(),
    ))
}

fn metadata_of(file: &Blocks) -> Result<ArrowReaderMetadata> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(file)?;
    let footer = Arc::new(with_checked_counts(footer)?);
    let leaves = footer.file_metadata().schema_descr().columns();
    // Each list adds two names to a path.
    if leaves
        .iter()
        .any(|leaf| leaf.path().parts().len() > 2 * MAX_DEPTH)
    {
        return Err(ParquetError::General(crate::json::too_deep().to_string()));
    }
    let plain = ArrowReaderMetadata::try_new(Arc::clone(&footer), ArrowReaderOptions::new())?;
    if !leaves
        .iter()
        .any(|leaf| leaf.physical_type() == Type::INT96)
    {
        return Ok(plain);
    }
    let mut leaves = leaves.iter();
    let fields = Vec::from_iter(
        plain
            .schema()
            .fields()
            .iter()
            .map(|it| in_micros(it, &mut leaves)),
    );
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(Arc::clone(&footer), options)
}

struct RowGroups {
    file: Blocks,
    metadata: ArrowReaderMetadata,
    mask: ProjectionMask,
    limit: usize,
    /// That of the next row.
    place: Place,
    reader: Option<ParquetRecordBatchReader>,
}

pub(crate) fn open(
    decoder: &Decoder,
    path: &[u8],
    input: &Arc<dyn Input>,
    from: Place,
) -> Result<Box<dyn Scanner>, BadRow> {
    let file = Blocks {
        input: Arc::clone(input),
        kept: Arc::default(),
    };
    let metadata = guarded(|| metadata_of(&file)).map_err(|why| {
        BadRow::of_file(format_args!(
            "it is no Parquet file, or is damaged or cut short: {why}"
        ))
    })?;
    let (mut wanted, mut mask) = (
        Wanted::new(decoder, path, metadata.schema())?,
        ProjectionMask::all(),
    );
    if wanted.is_typed {
        let mut read: Vec<_> = wanted.columns.iter().flatten().copied().collect();
        read.sort_unstable();
        for column in wanted.columns.iter_mut().flatten() {
            *column = read.partition_point(|other| other < column);
        }
        mask = ProjectionMask::roots(metadata.parquet_schema(), read);
    }
    let groups = RowGroups {
        file,
        metadata,
        mask,
        limit: wanted.limit,
        place: from,
        reader: None,
    };
    Ok(scanner(groups, wanted, from))
}

impl RowGroups {
    /// The next rows of the group at `index`, which has `rows` in all.
    fn read(&mut self, index: usize, rows: u64) -> Result<arrow_array::RecordBatch, String> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => {
                let chunks = self
                    .metadata
                    .metadata()
                    .row_group(index)
                    .columns()
                    .iter()
                    .enumerate();
                let sizes = chunks
                    .filter(|(leaf, _)| self.mask.leaf_included(*leaf))
                    .map(|(_, chunk)| {
                        let unencoded = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
                        unencoded.max(chunk.uncompressed_size()).unsigned_abs()
                    });
                let row_size = (sizes.fold(0, u64::saturating_add) / rows) as usize;
                // The rest is room for the headers of pages.
                if row_size > self.limit.saturating_add(1 << 20) {
                    return Err(BadRow::too_large(0, &[], self.limit).error);
                }
                let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
                    self.file.clone(),
                    self.metadata.clone(),
                )
                .with_projection(self.mask.clone())
                .with_row_groups(vec![index])
                .with_batch_size((BATCH_BYTES / row_size.max(1)).clamp(1, MOST_ROWS / 4));
                let builder = match self.place.within as usize {
                    0 => builder,
                    read => builder.with_offset(read),
                };
                self.reader
                    .insert(builder.build().map_err(|error| error.to_string())?)
            }
        };
        match reader.next() {
            Some(Ok(batch)) if batch.num_rows() > 0 => Ok(batch),
            Some(Err(error)) => Err(error.to_string()),
            _ => Err("they are missing".into()),
        }
    }

    /// Whether the group in hand goes on, although its `rows` have been read.
    fn has_more_than(&mut self, rows: u64) -> bool {
        let next = |reader: &mut ParquetRecordBatchReader| guarded(|| reader.next().transpose());
        self.place.within > rows || !matches!(self.reader.as_mut().map(next), None | Some(Ok(None)))
    }
}

impl Table for RowGroups {
    fn next(&mut self) -> Result<Stretch, BadRow> {
        loop {
            let (at, index) = (self.place, self.place.offset as usize);
            let Some(group) = self.metadata.metadata().row_groups().get(index) else {
                return Ok(Stretch::End);
            };
            let rows = group.num_rows().unsigned_abs();
            let left = rows.saturating_sub(at.within);
            let failure = match (left > 0).then(|| guarded(|| self.read(index, rows))) {
                Some(Ok(batch)) => {
                    self.place.line += batch.num_rows() as u64;
                    self.place.within += batch.num_rows() as u64;
                    return Ok(Stretch::Rows(batch, at));
                }
                Some(Err(why)) => Some(why),
                None if self.has_more_than(rows) => Some("they are more than the file says".into()),
                None => None,
            };
            self.reader = None;
            self.place = Place {
                offset: at.offset + 1,
                line: at.line.saturating_add(left).min(i64::MAX as u64),
                within: 0,
            };
            if let Some(why) = failure {
                return Ok(Stretch::Lost(
                    lost(at.line + 1, self.place.line.max(at.line + 1), why),
                    self.place,
                ));
            }
        }
    }
}
