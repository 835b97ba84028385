//! What the state file holds when, what a commit costs, and what becomes of a file that is taken away.
#![cfg(test)]

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wellhead::driver::{Driver, ReadOptions};
use wellhead::read::*;
use wellhead::state::{self, State};
use wellhead::watch::{PollFn, Promise, RawBytes, Round, WatchSpec};
use wellhead::{Error, ErrorKind, Result, Timestamp, Timestamped};

fn folder_and_state() -> (tempfile::TempDir, State) {
    let folder = tempfile::tempdir().unwrap();
    let state = State::new(folder.path().join("db"), "job");
    (folder, state)
}

fn driver(state: &State) -> Driver {
    Driver::new().with_state(state.clone())
}

fn marks(state: &State) -> Vec<Vec<u8>> {
    let parts = state.summary().unwrap().parts.into_iter();
    parts.filter_map(|part| part.mark).collect()
}

fn stamped<T>(value: T) -> Timestamped<T> {
    let timestamp = Timestamp::from_micros(0);
    Timestamped { value, timestamp }
}

/// Each split starts at `end`, unless it has a mark, and reads the numbers below `end + 3`.
#[derive(Clone, Default)]
struct Latest {
    splits: usize,
    end: i64,
    /// How many of its readers fail at first.
    failures: Arc<Mutex<usize>>,
    next: Option<i64>,
}

impl UnboundedSource for Latest {
    type Mark = i64;
    type Reader = Self;

    fn state_id(&self) -> Option<String> {
        Some("latest".into())
    }

    fn split(&self, _: usize) -> Result<Vec<Self>> {
        Ok(vec![self.clone(); self.splits])
    }

    fn open(&self, next: Option<i64>) -> Result<Self> {
        let mut failures = self.failures.lock().unwrap();
        if *failures > 0 {
            *failures -= 1;
            return Err(Error::new(ErrorKind::Transient, "not yet"));
        }
        Ok(Self {
            next,
            ..self.clone()
        })
    }
}

impl UnboundedReader for Latest {
    type Record = i64;
    type Mark = i64;

    fn read(&mut self, batch: &mut Vec<Timestamped<i64>>, _: Budget) -> Result<ReadStatus> {
        match self.next {
            Some(next) if next >= self.end + 3 => return Ok(ReadStatus::Finished),
            Some(next) => batch.push(stamped(next)),
            None => {}
        }
        self.next = Some(self.next.map_or(self.end, |next| next + 1));
        Ok(ReadStatus::More)
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        Ok(Timestamp::MIN)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<i64>> {
        Ok(Checkpoint::new(self.next, None))
    }
}

fn latest(splits: usize, end: i64) -> Latest {
    Latest {
        splits,
        end,
        ..Latest::default()
    }
}

fn counted(records: Option<usize>) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.max_num_records = records;
    options.limits.poll_interval = Duration::from_millis(1);
    options
}

fn read(state: &State, source: Latest, options: ReadOptions) -> Result<Vec<i64>> {
    let mut values = Vec::new();
    driver(state).read(source, options, |batch| {
        values.extend(batch.records.iter().map(|record| record.value));
        Ok(())
    })?;
    values.sort_unstable();
    Ok(values)
}

#[test]
fn the_start_of_every_split_is_stored_before_the_first_record_is_handed_over() {
    for count in [None, Some(1), Some(100)] {
        let (_folder, state) = folder_and_state();
        let outcome = driver(&state).read(latest(4, 10), counted(count), |batch| {
            if batch.records.is_empty() {
                return Ok(());
            }
            assert_eq!(marks(&state), vec![10.encode()?; 4]);
            Err(Error::new(ErrorKind::UserCode, "on purpose"))
        });
        assert_eq!(outcome.unwrap_err().to_string(), "on purpose");
        let values = read(&state, latest(4, 11), counted(None)).unwrap();
        assert_eq!(values, [[10; 4], [11; 4], [12; 4], [13; 4]].concat());
    }
}

#[test]
fn a_split_that_opens_late_in_a_counted_read_stores_its_start_before_its_records() {
    let (_folder, state) = folder_and_state();
    let source = latest(2, 10);
    *source.failures.lock().unwrap() = 1;
    let mut firsts = 0;
    let handle = |batch: wellhead::driver::Batch<i64>| {
        firsts += batch.records.iter().filter(|r| r.value == 10).count();
        assert!(marks(&state).len() >= firsts);
        Ok(())
    };
    driver(&state)
        .read(source, counted(Some(100)), handle)
        .unwrap();
    assert_eq!(firsts, 2);
}

#[test]
fn a_read_of_no_records_stores_where_the_next_one_starts() {
    let (_folder, state) = folder_and_state();
    for end in [10, 11] {
        assert!(
            read(&state, latest(2, end), counted(Some(0)))
                .unwrap()
                .is_empty()
        );
    }
    let values = read(&state, latest(2, 9), counted(None)).unwrap();
    assert_eq!(values, [10, 10, 11, 11]);
}

#[test]
fn a_file_that_is_taken_away_fails_the_run_with_what_happened() {
    type Event = fn(&Path, &Path);
    let events: [(Event, &str); 4] = [
        (
            |db, _| std::fs::remove_file(db).unwrap(),
            "deleted or moved",
        ),
        (
            |db, copy| std::fs::rename(db, copy).unwrap(),
            "deleted or moved",
        ),
        (
            |db, copy| std::fs::rename(copy, db).unwrap(),
            "replaced by another file",
        ),
        (
            |db, copy| std::fs::copy(copy, db).map(drop).unwrap(),
            "overwritten with a copy",
        ),
    ];
    for (event, words) in events {
        let (folder, state) = folder_and_state();
        let (copy, mut options) = (folder.path().join("copy"), counted(None));
        options.limits.max_records = 1;
        let outcome = driver(&state).read(latest(1, 0), options, |batch| {
            match batch.records.first().map(|record| record.value) {
                Some(0) => std::fs::copy(state.path(), &copy).map(drop).unwrap(),
                Some(1) => event(state.path(), &copy),
                other => assert_eq!(other, None),
            }
            Ok(())
        });
        let error = outcome.unwrap_err().to_string();
        let path = state.path().to_str().unwrap();
        assert!(error.contains(words) && error.contains(path), "{error}");
        assert!(!error.contains("intact"), "{error}");
    }
}

/// Gives one record for each of these marks, and then that mark.
#[derive(Clone)]
struct Marks(Arc<Vec<Vec<u8>>>, usize);

impl UnboundedSource for Marks {
    type Mark = Vec<u8>;
    type Reader = Self;

    fn state_id(&self) -> Option<String> {
        Some("marks".into())
    }

    fn open(&self, mark: Option<Vec<u8>>) -> Result<Self> {
        let place = |mark| self.0.iter().position(|own| *own == mark).unwrap() + 1;
        Ok(Self(Arc::clone(&self.0), mark.map_or(0, place)))
    }
}

impl UnboundedReader for Marks {
    type Record = usize;
    type Mark = Vec<u8>;

    fn read(&mut self, batch: &mut Vec<Timestamped<usize>>, _: Budget) -> Result<ReadStatus> {
        if self.1 == self.0.len() {
            return Ok(ReadStatus::Finished);
        }
        batch.push(stamped(self.1));
        self.1 += 1;
        Ok(ReadStatus::More)
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        Ok(Timestamp::MIN)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<Vec<u8>>> {
        Ok(Checkpoint::at(self.0[self.1 - 1].clone()))
    }
}

/// Commits each mark that is not stored yet, and first calls `before` with its place.
fn commit_each(state: &State, marks: &[Vec<u8>], mut before: impl FnMut(usize)) -> Result<()> {
    let mut options = counted(None);
    options.limits.max_records = 1;
    driver(state).read(Marks(Arc::new(marks.to_vec()), 0), options, |batch| {
        batch.records.iter().for_each(|record| before(record.value));
        Ok(())
    })
}

/// Like the marks of a tailer: in each one file moves on, one comes and one goes.
fn marks_of_files(files: usize, commits: usize) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(13);
    let file = |rng: &mut fastrand::Rng| {
        let name = format!("/var/log/pods/service-{}/0.log", rng.u32(..));
        (name, rng.u64(..1000), rng.u128(..), rng.u64(..))
    };
    let mut all: Vec<_> = (0..files).map(|_| file(&mut rng)).collect();
    let next = |_| {
        all[files / 2].1 += rng.u64(..100_000);
        all.insert(rng.usize(..files), file(&mut rng));
        all.remove(rng.usize(..files));
        wellhead_core::state::seal(&all).unwrap()
    };
    (0..commits).map(next).collect()
}

/// The bytes that this thread, which makes the commits, has read and written.
fn traffic() -> [usize; 2] {
    let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    ["rchar: ", "wchar: "].map(|name| {
        let count = counts.lines().find_map(|line| line.strip_prefix(name));
        count.unwrap().parse().unwrap()
    })
}

#[test]
fn a_commit_of_a_large_mark_writes_what_changed() {
    for files in [10_000, 40_000] {
        let (_folder, state) = folder_and_state();
        let (all, mut counts) = (marks_of_files(files, 12), Vec::new());
        commit_each(&state, &all[..11], |_| counts.push(traffic())).unwrap();
        let [read, written] = [0, 1].map(|which| (counts[10][which] - counts[1][which]) / 9);
        println!("{} bytes: {read} read, {written} written", all[0].len());
        assert!(all[0].len() > 60 * files);
        assert!(read < 50_000 && written < 150_000, "{read}, {written}");
        assert!(marks(&state) == all[10..11]);

        let mut places = Vec::new();
        commit_each(&state, &all, |place| places.push(place)).unwrap();
        assert_eq!(places, [11]);
        assert!(marks(&state) == all[11..]);
    }
}

fn sql(path: &Path) -> rusqlite::Connection {
    rusqlite::Connection::open(path).unwrap()
}

fn number(path: &Path, query: &str) -> i64 {
    sql(path).query_row(query, [], |row| row.get(0)).unwrap()
}

#[test]
fn marks_of_any_size_and_content_come_back_and_leave_no_pieces_behind() {
    let (_folder, state) = folder_and_state();
    let mut rng = fastrand::Rng::with_seed(2);
    let mut random = |size| Vec::from_iter(std::iter::repeat_with(|| rng.u8(..)).take(size));
    let repeated = random(700).repeat(300);
    let mut all = vec![random(3000), random(3001), vec![0; 50_000], repeated];
    all.extend([random(2_000_000), Vec::new(), random(9000), vec![1]]);
    let pieces = || number(state.path(), "SELECT count(*) FROM pieces");
    let check = |place: usize| assert!(marks(&state) == all[place.saturating_sub(1)..place]);
    commit_each(&state, &all, check).unwrap();
    assert_eq!((marks(&state), pieces()), (vec![vec![1]], 0));

    all.push(random(9000));
    commit_each(&state, &all, drop).unwrap();
    assert!(pieces() > 0);
    state.reset().unwrap();
    assert_eq!(pieces(), 0);
}

#[test]
fn a_piece_that_is_changed_or_missing_is_refused() {
    for damage in [
        "UPDATE pieces SET bytes = zeroblob(length(bytes)) WHERE id = 2",
        "DELETE FROM pieces WHERE id = 2",
    ] {
        let ((_folder, state), all) = (folder_and_state(), marks_of_files(200, 2));
        commit_each(&state, &all[..1], drop).unwrap();
        sql(state.path()).execute_batch(damage).unwrap();
        let error = commit_each(&state, &all, drop).unwrap_err();
        assert!(error.to_string().contains("pieces of a mark"), "{error}");
    }
}

/// Lists a hundred keys, and is complete.
struct Export;

impl PollFn for Export {
    type Input = String;
    type Output = Vec<u8>;

    fn state_id(&self) -> Option<String> {
        Some("export".into())
    }

    fn poll(&self, _: &String, round: &mut Round<'_, Vec<u8>>) -> Result<Promise> {
        for key in 0..100 {
            round.offer(&[key], round.time(), Vec::new);
        }
        Ok(Promise::Complete)
    }
}

/// How many outputs these inputs give.
fn export(state: &State, inputs: std::ops::Range<usize>) -> Result<usize> {
    let inputs: Vec<_> = inputs.map(|input| input.to_string()).collect();
    let (spec, mut outputs) = (WatchSpec::every(Duration::ZERO), 0);
    driver(state).watch(&Export, &inputs, &spec, &RawBytes, |found| {
        outputs += found.outputs().len();
        Ok(())
    })?;
    Ok(outputs)
}

#[test]
fn finished_inputs_are_forgotten_only_on_request_and_after_their_time() {
    let (_folder, kept) = folder_and_state();
    let after = |seconds| (kept.clone()).forget_finished_after(Duration::from_secs(seconds));
    let labels = || Vec::from_iter(kept.summary().unwrap().parts.into_iter().map(|p| p.label));
    assert_eq!(export(&after(3600), 0..3).unwrap(), 300);
    assert_eq!(export(&after(3600), 0..3).unwrap(), 0);
    // An input that comes again under the default is kept for good.
    assert_eq!(export(&kept, 0..1).unwrap(), 0);
    assert_eq!(labels().len(), 3);
    assert_eq!(export(&after(0), 1..2).unwrap(), 0);
    assert_eq!(labels(), ["0"]);
    assert_eq!(export(&kept, 0..3).unwrap(), 200);
}

#[test]
fn a_file_that_forgets_does_not_grow_with_its_inputs() {
    let (_folder, state) = folder_and_state();
    let state = state.forget_finished_after(Duration::ZERO);
    let size_after = |inputs| {
        export(&state, inputs).unwrap();
        state.path().metadata().unwrap().len()
    };
    assert_eq!(size_after(0..5), size_after(5..60));
}

fn first_format(folder: &Path) -> PathBuf {
    let path = folder.join("db");
    std::fs::write(&path, include_bytes!("../../../tests/fixtures/state-v1.db")).unwrap();
    path
}

#[test]
fn the_first_write_migrates_a_file_and_keeps_its_other_names() {
    let (folder, state) = folder_and_state();
    let path = first_format(folder.path());
    let (bytes, before) = (std::fs::read(&path).unwrap(), state::list(&path).unwrap());
    export(&State::new(&path, "held"), 0..1).unwrap_err();
    assert!(std::fs::read(&path).unwrap() == bytes);

    commit_each(&state, &marks_of_files(200, 2), drop).unwrap();
    assert_eq!(number(&path, "PRAGMA user_version"), 3);
    state.reset().unwrap();
    assert_eq!(state::list(&path).unwrap(), before);
}

#[test]
fn a_migration_whose_write_fails_leaves_the_first_format() {
    let (folder, state) = folder_and_state();
    let path = first_format(folder.path());
    let trap = "CREATE TRIGGER trap BEFORE INSERT ON jobs BEGIN SELECT RAISE(ABORT, 'no'); END";
    sql(&path).execute_batch(trap).unwrap();
    let before = std::fs::read(&path).unwrap();
    export(&state, 0..1).unwrap_err();
    assert!(std::fs::read(&path).unwrap() == before);
}

#[test]
fn a_run_that_is_refused_for_its_splits_leaves_the_file_as_it_was() {
    let (_folder, state) = folder_and_state();
    read(&state, latest(2, 0), counted(None)).unwrap();
    let before = std::fs::read(state.path()).unwrap();
    read(&state, latest(3, 0), counted(None)).unwrap_err();
    assert!(std::fs::read(state.path()).unwrap() == before);
}
