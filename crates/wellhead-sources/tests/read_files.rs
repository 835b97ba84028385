//! The batches, the watermark and the acknowledgements of `ReadFiles`, turn by turn.

#![cfg(test)]

use std::fs;
use std::num::NonZero;
use std::path::Path;
use std::time::Duration;

use wellhead_core::Timestamp;
use wellhead_core::read::{Budget, ReadStatus, UnboundedReader, UnboundedSource};
use wellhead_sources::files::Settle;
use wellhead_sources::read_files::{AfterRead, FilesReader, ReadFiles};

const START: i64 = 1_700_000_000;
const ONE: Budget = Budget {
    records: 1,
    time: Duration::from_secs(9),
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_micros((START + second) * 1_000_000)
}

fn write(path: &Path, second: i64) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("at\n{}\n", START + second)).unwrap();
}

fn source(folder: &Path) -> ReadFiles {
    let mut source = ReadFiles::new(folder.as_os_str().as_encoded_bytes());
    (source.interval, source.selection.recursive) = (Some(Duration::ZERO), true);
    source.decoding.event_time = Some("at".into());
    source
}

/// The time of each batch that is there, and the watermark just after it.
fn drain(reader: &mut FilesReader) -> Vec<(Timestamp, Timestamp)> {
    let mut found = Vec::new();
    loop {
        let mut batches = Vec::new();
        let status = reader.read(&mut batches, ONE).unwrap();
        found.extend(
            batches
                .iter()
                .map(|it| (it.timestamp, reader.watermark().unwrap())),
        );
        reader.checkpoint().unwrap();
        if status != ReadStatus::More {
            return found;
        }
    }
}

#[test]
fn the_watermark_moves_only_between_listings_also_across_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder.path().join("a.csv"), 50);
    write(&folder.path().join("b.csv"), 10);
    let source = source(folder.path());
    let (mut reader, mut first) = (source.open(None).unwrap(), Vec::new());
    while first.is_empty() {
        reader.read(&mut first, ONE).unwrap();
    }
    assert_eq!(
        (first[0].value.rows.num_rows(), first[0].timestamp),
        (1, at(50))
    );

    let mut reader = source.open(reader.checkpoint().unwrap().mark).unwrap();
    assert_eq!(drain(&mut reader), [(at(10), Timestamp::MIN)]);
    assert_eq!(reader.watermark().unwrap(), at(50));
}

#[test]
fn a_file_that_is_not_complete_holds_the_watermark_of_those_found_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let complete = |name: &str| fs::write(folder.path().join(name).join("_SUCCESS"), "").unwrap();
    let mut source = source(folder.path());
    source.settle = Settle::Marker(b"_SUCCESS".into());
    let mut reader = source.open(None).unwrap();
    write(&folder.path().join("early/a.csv"), 50);
    write(&folder.path().join("slow/a.csv"), 10);
    complete("early");
    assert_eq!(drain(&mut reader).len(), 1);

    write(&folder.path().join("later/a.csv"), 70);
    complete("slow");
    assert_eq!(drain(&mut reader), [(at(10), Timestamp::MIN)]);
    assert_eq!(reader.watermark().unwrap(), at(50));
}

#[test]
fn a_time_in_the_future_does_not_carry_the_watermark_there() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder.path().join("a.csv"), 1_500_000_000);
    let mut reader = source(folder.path()).open(None).unwrap();
    assert_eq!(drain(&mut reader)[0].0, at(1_500_000_000));
    assert!((at(0)..at(1_000_000_000)).contains(&reader.watermark().unwrap()));
}

#[test]
fn a_split_without_files_follows_the_others() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder.path().join("a.csv"), 50);
    let mut source = source(folder.path());
    source.splits = NonZero::new(4).unwrap();
    let mut batches = 0;
    for split in source.split(20).unwrap() {
        let mut reader = split.open(None).unwrap();
        batches += drain(&mut reader).len();
        assert_eq!(reader.watermark().unwrap(), at(50));
    }
    assert_eq!(batches, 1);
}

#[test]
fn an_acknowledgement_removes_the_files_before_its_checkpoint_and_no_later_one() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["a.csv", "b.csv", "c.csv"].map(|name| folder.path().join(name));
    let mut source = source(folder.path());
    source.after_read = AfterRead::Delete;
    let mut reader = source.open(None).unwrap();
    let [_dropped, second, third] = paths.each_ref().map(|path| {
        write(path, 0);
        assert_eq!(drain(&mut reader).len(), 1);
        reader.checkpoint().unwrap()
    });
    second.acknowledgement.unwrap()().unwrap();
    assert_eq!(
        paths.each_ref().map(|path| path.exists()),
        [false, false, true]
    );

    // A crash comes between the commit and its acknowledgement.
    let mut reader = source.open(third.mark).unwrap();
    assert_eq!(drain(&mut reader), []);
    let writer = fs::File::options().append(true).open(&paths[2]).unwrap();
    assert!(reader.checkpoint().unwrap().acknowledgement.unwrap()().is_err());
    drop(writer);
    let mut reader = source.open(reader.checkpoint().unwrap().mark).unwrap();
    drain(&mut reader);
    reader.checkpoint().unwrap().acknowledgement.unwrap()().unwrap();
    assert!(!paths[2].exists());
}
