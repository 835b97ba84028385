//! A file gives the same rows wherever reading is resumed, and damage to it never panics.

#![cfg(test)]

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use wellhead_formats::arrow_array::{Array, StructArray};
use wellhead_formats::arrow_schema::{DataType, Field, Schema, TimeUnit};
use wellhead_formats::{BadRow, Cell, Decoder, Decoding, Input, Place, decimal_field, print_json};

struct InMemory(Bytes, usize);

impl Input for InMemory {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        Ok(self.0.slice(offset as usize..offset as usize + length))
    }

    fn block_size(&self) -> usize {
        self.1
    }
}

fn decoder() -> Decoder {
    let mut decoding = Decoding::default();
    decoding.max_row_bytes = 200;
    decoding.schema = Some(Arc::new(Schema::new(vec![
        Field::new("n", DataType::Int64, false),
        Field::new("text", DataType::Utf8, true),
        Field::new("at", DataType::Timestamp(TimeUnit::Microsecond, None), true),
        decimal_field("price", true),
    ])));
    Decoder::new(&decoding).unwrap()
}

/// The good rows as JSON, and the bad. With `rng`, the file is opened anew for each batch.
fn decode(
    name: &str,
    file: &[u8],
    mut rng: Option<&mut fastrand::Rng>,
) -> (Vec<String>, Vec<BadRow>) {
    let block = rng.as_mut().map_or(1 << 20, |rng| rng.usize(16..300));
    let input: Arc<dyn Input> = Arc::new(InMemory(Bytes::copy_from_slice(file), block));
    let (decoder, mut place, mut open) = (decoder(), Place::default(), None);
    let (mut good, mut bad) = (Vec::new(), Vec::new());
    loop {
        let mut file = match open
            .take()
            .map_or_else(|| decoder.open(name.as_bytes(), &input, place), Ok)
        {
            Ok(file) => file,
            Err(row) => return (good, [bad, vec![row]].concat()),
        };
        let decoded = file.next(rng.as_mut().map_or(1000, |rng| rng.usize(1..9)), true);
        let columns = StructArray::from(decoded.rows);
        for row in 0..columns.len() {
            let mut text = Vec::new();
            print_json(&mut text, Cell::Row(&columns, row));
            good.push(String::from_utf8(text).unwrap());
        }
        bad.extend(decoded.bad);
        if decoded.is_last {
            return (good, bad);
        }
        (place, open) = (file.place(), rng.is_none().then_some(file));
    }
}

fn long(value: i64) -> Vec<u8> {
    let (mut rest, mut bytes) = (((value << 1) ^ (value >> 63)) as u64, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [bytes, vec![rest as u8]].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&long(bytes.len() as i64), bytes].concat()
}

/// Five blocks of twelve rows.
fn avro() -> Vec<u8> {
    let schema = r#"{"type": "record", "name": "R", "fields": [
        {"name": "n", "type": "long"}, {"name": "text", "type": ["null", "string"]},
        {"name": "more", "type": {"type": "array", "items": "long"}}]}"#;
    let entry = [sized(b"avro.schema"), sized(schema.as_bytes())].concat();
    let mut file = [&b"Obj\x01"[..], &long(1), &entry, &long(0), &[7; 16]].concat();
    for block in 0..5 {
        let row = |n| {
            [
                long(12 * block + n),
                long(1),
                sized(b"text"),
                long(1),
                long(n),
                long(0),
            ]
            .concat()
        };
        file.extend(
            [
                long(12),
                sized(&Vec::from_iter((0..12).flat_map(row))),
                vec![7; 16],
            ]
            .concat(),
        );
    }
    file
}

#[cfg(feature = "parquet")]
fn parquet() -> Vec<u8> {
    use wellhead_formats::arrow_array::{Int64Array, RecordBatch, StringArray};
    let mut writer = None;
    for group in 0..5 {
        let numbers = Arc::new(Int64Array::from_iter_values(12 * group..12 * group + 12));
        let texts = Arc::new(StringArray::from(vec!["text"; 12]));
        let rows = RecordBatch::try_from_iter([("n", numbers as _), ("text", texts as _)]).unwrap();
        let new = || parquet::arrow::ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
        let writer = writer.get_or_insert_with(new);
        writer.write(&rows).and_then(|()| writer.flush()).unwrap();
    }
    writer.unwrap().into_inner().unwrap()
}

/// Each has 60 good rows.
fn files(rng: &mut fastrand::Rng) -> Vec<(&'static str, Vec<u8>)> {
    let (mut csv, mut json) = ("A title\r\nPrice;N;text;at\r\n".to_owned(), String::new());
    for n in 0..60 {
        let (ending, too_long) = (
            ["\n", "\r\n", "\r", "\n\n"][rng.usize(..4)],
            "x".repeat(300),
        );
        csv += &format!("1,50;{n};\"é{ending}\"\"\";31.12.2026 10:00{ending}");
        json += &format!(r#"{{"n": {n}, "at": 1700000000, "price": 1e-2, "x": [{{}}]}}{ending}"#);
        if n % 9 == 4 {
            csv += &format!(";x;;{ending};1;{too_long};{ending}");
            json += &format!("{{{ending}{too_long}{ending}");
        }
    }
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(json.as_bytes()).unwrap();
    let wide = format!("\u{feff}{csv}");
    let mut files = vec![
        (
            "utf-16.csv",
            wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        ("a.csv", csv.into_bytes()),
        ("a.jsonl.gz", packer.finish().unwrap()),
        ("a.jsonl", json.into_bytes()),
    ];
    files.extend(cfg!(feature = "avro").then(|| ("a.avro", avro())));
    #[cfg(feature = "parquet")]
    files.push(("a.parquet", parquet()));
    files
}

fn seeds() -> impl Iterator<Item = fastrand::Rng> {
    let count = std::env::var("WELLHEAD_SEEDS").map_or(10, |text| text.parse().unwrap());
    (0..count).map(fastrand::Rng::with_seed)
}

#[test]
fn the_id_of_places_stays() {
    assert_eq!(decoder().id_of_places(b"a.csv"), 14499344578734647988);
}

#[test]
fn resuming_anywhere_gives_the_same_rows_and_bad_lines() {
    for mut rng in seeds() {
        for (name, file) in files(&mut rng) {
            let whole = decode(name, &file, None);
            assert_eq!(whole.0.len(), 60, "{name}: {whole:?}");
            assert_eq!(decode(name, &file, Some(&mut rng)), whole, "{name}");
        }
    }
}

#[test]
fn a_damaged_file_ends_and_a_cut_one_that_shows_it_is_reported() {
    for mut rng in seeds() {
        for (name, file) in files(&mut rng) {
            for _ in 0..10 {
                let mut damaged = file.clone();
                for _ in 0..rng.usize(1..4) {
                    damaged[rng.usize(..file.len())] = [0, 0xff, b'"', rng.u8(..)][rng.usize(..4)];
                }
                let (good, bad) = decode(name, &damaged, None);
                assert!(!good.is_empty() || !bad.is_empty(), "{name}");
            }
            if !name.ends_with("csv") && !name.ends_with("jsonl") {
                let (_, bad) = decode(name, &file[..file.len() - rng.usize(1..20)], None);
                assert!(
                    bad.last().unwrap().error.contains("cut short"),
                    "{name}: {bad:?}"
                );
            }
        }
    }
}
