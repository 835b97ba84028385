//! Avro's container files, a block at a time.
//!
//! The library decodes the records. Its own reader of blocks cannot resume or pass over a damaged
//! block, unpacks without a limit, and takes a file that is cut short for a whole one.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::{DecoderMode, ReaderBuilder, read_header_info};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use arrow_schema::ArrowError;

use super::{MOST_ROWS, Stretch, Table, Wanted, guarded, lost, scanner};
use crate::archive::Packing;
use crate::decoder::{BATCH_BYTES, Scanner};
use crate::input::Onward;
use crate::{BadRow, Decoder, Input, Place};

/// A block may be this large, unpacked, or as large as a row may be.
const LARGEST_BLOCK: usize = 128 << 20;
/// Only records with no content could outnumber the bytes of their block.
const MOST_EMPTY_RECORDS: u64 = 1 << 20;

struct Blocks {
    file: Onward,
    schema: AvroSchema,
    codec: Option<CompressionCodec>,
    sync: [u8; 16],
    records: arrow_avro::reader::Decoder,
    limit: usize,
    /// That of the next row.
    place: Place,
    /// The block in hand, if one is: its bytes, how many of them were decoded, and its rows.
    block: Option<(Vec<u8>, usize, u64)>,
}

fn decoder_of(schema: &AvroSchema) -> Result<arrow_avro::reader::Decoder, ArrowError> {
    let (mut store, id) = (
        SchemaStore::new_with_type(FingerprintAlgorithm::Id),
        Fingerprint::Id(0),
    );
    store.set(id, schema.clone())?;
    ReaderBuilder::new()
        .with_writer_schema_store(store)
        .with_active_fingerprint(id)
        .with_decoder_mode(DecoderMode::UnframedDatum)
        .with_batch_size(MOST_ROWS)
        .build_decoder()
}

pub(crate) fn open(
    decoder: &Decoder,
    path: &[u8],
    input: &Arc<dyn Input>,
    mut from: Place,
) -> Result<Box<dyn Scanner>, BadRow> {
    let damaged = |why| {
        BadRow::of_file(format_args!(
            "it is no Avro file, or is damaged or cut short: {why}"
        ))
    };
    let mut file = Onward::new(input, 0);
    let header =
        guarded(|| read_header_info(file.by_ref().take(LARGEST_BLOCK as u64))).map_err(damaged)?;
    let schema = guarded(|| header.writer_schema()).map_err(damaged)?;
    let codec = guarded(|| header.compression()).map_err(damaged)?;
    let records = guarded(|| decoder_of(&schema)).map_err(|why| {
        BadRow::of_file(format_args!(
            "its schema cannot be read. It has to be a record that does not hold itself: {why}"
        ))
    })?;
    let wanted = Wanted::new(decoder, path, &records.schema())?;
    from.offset = from.offset.max(header.header_len());
    if from.offset != file.position() {
        file = Onward::new(input, from.offset);
    }
    let blocks = Blocks {
        file,
        schema,
        codec,
        sync: header.sync(),
        records,
        limit: wanted.limit.saturating_add(1 << 20).max(LARGEST_BLOCK),
        place: from,
        block: None,
    };
    Ok(scanner(blocks, wanted, from))
}

impl Blocks {
    /// The number of records in the next block, and its packed bytes.
    fn read_block(&mut self) -> io::Result<(u64, Vec<u8>)> {
        let (count, size) = (length(&mut self.file)?, length(&mut self.file)?);
        if size > self.limit as u64 || count > self.limit as u64 {
            return Err(too_large(self.limit));
        }
        let (mut packed, mut sync) = (Vec::new(), [0; 16]);
        self.file.by_ref().take(size).read_to_end(&mut packed)?;
        self.file.read_exact(&mut sync)?;
        match sync == self.sync {
            true => Ok((count, packed)),
            false => Err(io::Error::other(
                "a block does not end with the file's marker",
            )),
        }
    }

    fn unpack(&self, packed: Vec<u8>) -> io::Result<Vec<u8>> {
        let unpacker: Box<dyn Read> = match self.codec {
            None => return Ok(packed),
            Some(CompressionCodec::Snappy) => {
                let (packed, sum) = packed
                    .split_last_chunk()
                    .ok_or(io::ErrorKind::UnexpectedEof)?;
                if snap::raw::decompress_len(packed)? > self.limit {
                    return Err(too_large(self.limit));
                }
                let bytes = snap::raw::Decoder::new().decompress_vec(packed)?;
                return match crc32fast::hash(&bytes) == u32::from_be_bytes(*sum) {
                    true => Ok(bytes),
                    false => Err(io::Error::other("their checksum is wrong")),
                };
            }
            Some(CompressionCodec::Deflate) => Box::new(flate2::bufread::DeflateDecoder::new(
                io::Cursor::new(packed),
            )),
            Some(CompressionCodec::ZStandard) => Packing::Zstd.unpack(io::Cursor::new(packed))?,
            Some(CompressionCodec::Bzip2) => Packing::Bzip2.unpack(io::Cursor::new(packed))?,
            Some(CompressionCodec::Xz) => Packing::Xz.unpack(io::Cursor::new(packed))?,
        };
        let mut bytes = Vec::new();
        match unpacker
            .take(self.limit as u64 + 1)
            .read_to_end(&mut bytes)?
            > self.limit
        {
            true => Err(too_large(self.limit)),
            false => Ok(bytes),
        }
    }

    /// Decodes up to `most` records of the block in hand, of which `left` remain.
    fn decode(&mut self, most: u64, left: u64) -> Result<arrow_array::RecordBatch, String> {
        let Some((bytes, read, _)) = &mut self.block else {
            return Err("no block is in hand".into());
        };
        let (start, mut count) = (*read, 0);
        while count < most.min(MOST_ROWS as u64) && *read - start < BATCH_BYTES {
            *read += self
                .records
                .decode(&bytes[*read..])
                .map_err(|error| error.to_string())?;
            count += 1;
        }
        if count == left && *read < bytes.len() {
            return Err("their block holds more than it says".into());
        }
        let batch = self.records.flush().map_err(|error| error.to_string())?;
        batch.ok_or_else(|| "they are missing".into())
    }

    /// The next rows of a block of `count`, which has to be unpacked first if it is given.
    fn rows(
        &mut self,
        count: u64,
        packed: Option<Vec<u8>>,
    ) -> Result<arrow_array::RecordBatch, String> {
        if let Some(packed) = packed {
            let bytes = self.unpack(packed).map_err(|error| error.to_string())?;
            if count > MOST_EMPTY_RECORDS.max(bytes.len() as u64) {
                return Err("their block holds less than it says".into());
            }
            self.block = Some((bytes, 0, count));
            let mut passed = 0;
            while passed < self.place.within {
                passed += self
                    .decode(self.place.within - passed, count - passed)?
                    .num_rows() as u64;
            }
        }
        self.decode(count - self.place.within, count - self.place.within)
    }
}

impl Table for Blocks {
    fn next(&mut self) -> Result<Stretch, BadRow> {
        loop {
            let at = self.place;
            let broken = |error: io::Error| BadRow {
                line: Some(at.line + 1),
                ..BadRow::of_file(format_args!("it is damaged or cut short: {error}"))
            };
            let (count, packed) = match &self.block {
                Some((_, _, count)) => (*count, None),
                None if self.file.fill_buf().map_err(broken)?.is_empty() => {
                    return Ok(Stretch::End);
                }
                None => self
                    .read_block()
                    .map(|(count, packed)| (count, Some(packed)))
                    .map_err(broken)?,
            };
            let left = count.saturating_sub(at.within);
            let failure = match (left > 0).then(|| guarded(|| self.rows(count, packed))) {
                Some(Ok(batch)) => {
                    self.place.line += batch.num_rows() as u64;
                    self.place.within += batch.num_rows() as u64;
                    return Ok(Stretch::Rows(batch, at));
                }
                outcome => outcome.and_then(Result::err),
            };
            self.block = None;
            self.place = Place {
                offset: self.file.position(),
                line: at.line + left,
                within: 0,
            };
            if let Some(why) = failure {
                // It may hold half a record.
                self.records = decoder_of(&self.schema).map_err(BadRow::of_file)?;
                return Ok(Stretch::Lost(
                    lost(at.line + 1, self.place.line, why),
                    self.place,
                ));
            }
        }
    }
}

fn too_large(limit: usize) -> io::Error {
    io::Error::other(format!(
        "a block is larger than {limit} bytes. A higher max_row_bytes raises that limit"
    ))
}

/// A number that may not be negative, in Avro's zigzag form.
fn length(file: &mut impl Read) -> io::Result<u64> {
    let (mut zigzag, mut byte) = (0, [0]);
    for shift in (0..64).step_by(7) {
        file.read_exact(&mut byte)?;
        zigzag |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 && zigzag % 2 == 0 {
            return Ok(zigzag / 2);
        } else if byte[0] < 0x80 {
            break;
        }
    }
    Err(io::Error::other("a block has no valid length"))
}
