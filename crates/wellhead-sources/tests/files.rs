//! Patterns, local listing, and polls of files that move meanwhile.
#![cfg(test)]

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tempfile::TempDir;
use wellhead_core::watch::{Dedup, OutputCodec, PollFn, Polled, Polling, Round, WatchSpec};
use wellhead_core::{ErrorKind, Result, Ticket, Timestamp};
use wellhead_sources::files::*;

/// The matches of `pattern` below `root`, without the root.
fn listed(root: &Path, pattern: &str) -> Vec<Vec<u8>> {
    let skip = root.as_os_str().len() + 1;
    let mut paths = Vec::new();
    let pattern = root.join(pattern);
    LocalFiles::default()
        .list(pattern.as_os_str().as_bytes(), &mut |path, describe| {
            paths.extend(describe()?.map(|_| path[skip..].to_vec()));
            Ok(())
        })
        .unwrap();
    paths.sort();
    paths
}

#[test]
fn patterns_follow_beams_rules() {
    for (pattern, path, expected) in [
        ("*.txt", ".hidden.txt", true),
        ("*.txt", "a/b.txt", false),
        ("**.txt", "a/b/c.txt", true),
        ("a/**/c", "a/c", false),
        ("a?c", "a/c", true),
        ("?", "é", true),
        ("[a-c]x", "bx", true),
        ("[!a-c]x", "bx", false),
        ("[]a]", "]", true),
        ("[^a]", "^", true),
        ("[a-]", "-", true),
        ("[ab", "[ab", true),
        ("{a,b}", "a", false),
        ("logs/", "logs/a\nb", true),
    ] {
        let glob = Glob::new(pattern.as_bytes()).unwrap();
        assert_eq!(glob.matches(path.as_bytes()), expected, "{pattern} {path}");
    }
}

#[test]
fn a_pattern_that_can_match_nothing_is_refused() {
    for pattern in ["", "a\0", "[z-a]"] {
        let error = Glob::new(pattern.as_bytes()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Configuration, "{pattern:?}");
    }
}

#[test]
fn links_to_files_count_and_other_links_do_not() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    fs::write(root.join("file"), "").unwrap();
    symlink(root.join("file"), root.join("link")).unwrap();
    symlink(root, root.join("folder-link")).unwrap();
    symlink(root.join("gone"), root.join("broken")).unwrap();
    symlink(root.join("loop"), root.join("loop")).unwrap();
    assert_eq!(listed(root, "**"), [b"file", b"link"]);
}

#[test]
fn a_missing_folder_matches_nothing() {
    let root = tempfile::tempdir().unwrap();
    assert!(listed(root.path(), "later/*").is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_byte_that_is_not_utf8_is_one_character() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join(OsStr::from_bytes(b"a\xe9b")), "").unwrap();
    assert_eq!(listed(root.path(), "a?b"), [b"a\xe9b"]);
    assert!(listed(root.path(), "a??b").is_empty());
}

/// Lists local files, and calls `meanwhile` with each as soon as the poll has taken it.
struct Disturbed<F>(LocalFiles, F);

impl<F: Fn(&Path)> Lister for Disturbed<F> {
    type File = FileMetadata;

    fn list_within(
        &self,
        pattern: &[u8],
        scope: &Scope<'_>,
        visit: &mut Visit<'_, FileMetadata>,
    ) -> Result<Coverage> {
        self.0.list_within(pattern, scope, &mut |path, describe| {
            visit(path, describe)?;
            self.1(Path::new(OsStr::from_bytes(path)));
            Ok(())
        })
    }

    fn exists(&self, path: &[u8]) -> Result<bool> {
        self.0.exists(path)
    }
}

struct NothingHeld;

impl OutputCodec<FileMetadata> for NothingHeld {
    fn encode(&self, _: &FileMetadata) -> Result<Vec<u8>> {
        panic!("there is no cap")
    }

    fn decode(&self, _: &[u8]) -> Result<FileMetadata> {
        panic!("there is no cap")
    }
}

const CURSOR: Dedup = Dedup::TimestampCursor {
    lateness: Duration::ZERO,
};

fn now() -> Timestamp {
    Timestamp::from_micros(0) + UNIX_EPOCH.elapsed().unwrap()
}

fn put(path: &Path, modified: SystemTime) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = fs::File::create(path).unwrap();
    file.set_modified(modified).unwrap();
}

fn second(second: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(second)
}

/// A watch over all that is in a folder.
struct Job {
    root: TempDir,
    spec: WatchSpec<Vec<u8>>,
    settle: Settle,
    polling: Polling,
}

impl Job {
    fn new(dedup: Dedup) -> Self {
        let spec = WatchSpec {
            dedup,
            ..WatchSpec::every(Duration::ZERO)
        };
        let polling = spec.initial(&Vec::new(), Timestamp::MIN, now().into(), Ticket(0));
        Self {
            root: tempfile::tempdir().unwrap(),
            spec,
            settle: Settle::AtOnce,
            polling: polling.unwrap(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("in").join(name)
    }

    fn round(&self, time: Timestamp, meanwhile: impl Fn(&Path)) -> Polled<FileMetadata> {
        let mut files = MatchFiles::new(Disturbed(LocalFiles::default(), meanwhile));
        files.settle = self.settle.clone();
        if self.spec.dedup == CURSOR {
            files.novelty = Novelty::ModificationTime;
        }
        let pattern = self.path("**").into_os_string().into_encoded_bytes();
        let poll = |round: &mut Round<'_, _>| files.poll(&pattern, round);
        let clocks = || Ok(time.into());
        let polled = (self.spec).round(&self.polling, &NothingHeld, clocks, Ticket(0), poll);
        polled.unwrap()
    }

    /// The names of the new files.
    fn poll(&mut self, time: Timestamp, meanwhile: impl Fn(&Path)) -> Vec<String> {
        let polled = self.round(time, meanwhile);
        assert_eq!((polled.late, polled.skipped), (0, 0));
        self.polling = polled.residual.unwrap();
        let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        let mut names: Vec<_> = polled.outputs.iter().map(|o| name(&o.value.path)).collect();
        names.sort();
        names
    }
}

#[test]
fn the_cursor_does_not_pass_a_file_that_is_moved_to_a_folder_that_was_read_already() {
    let mut job = Job::new(CURSOR);
    let (first, inner) = (job.path("first"), job.path("sub/moved"));
    let outer = job.path("moved");
    put(&first, second(200));
    put(&inner, second(100));
    let move_once = |_: &Path| drop(fs::rename(&inner, &outer));
    let found = [job.poll(now(), move_once), job.poll(now(), |_| {})];
    assert_eq!(found.concat(), ["first", "moved"]);
}

#[test]
fn the_cursor_does_not_pass_files_that_are_renamed_faster_than_they_are_listed() {
    let mut job = Job::new(CURSOR);
    put(&job.path("newest"), second(200));
    put(&job.path("0/moving"), second(100));
    let (root, moves) = (job.path(""), Cell::new(0));
    // Each reading of the root finds a further file, and the folder gone before it is entered.
    let move_on = |_: &Path| {
        let count = moves.replace(moves.get() + 1);
        let folder = |count: i32| root.join(count.to_string());
        fs::rename(folder(count), folder(count + 1)).unwrap();
        put(&root.join(format!("further-{count}")), second(200));
    };
    let found = [job.poll(now(), move_on), job.poll(now(), |_| {})].concat();
    assert!(found.contains(&"moving".to_owned()), "{found:?}");
}

#[test]
fn a_folder_that_is_away_for_a_part_of_the_listing_is_not_forgotten() {
    let mut job = Job::new(Dedup::WhileListed);
    let (there, away) = (job.path("a"), job.root.path().join("away"));
    put(&job.path("a/seen"), second(1));
    put(&job.path("b/other"), second(1));
    assert_eq!(job.poll(now(), |_| {}), ["other", "seen"]);
    fs::rename(&there, &away).unwrap();
    let bring_back = |_: &Path| drop(fs::rename(&away, &there));
    let found = [job.poll(now(), bring_back), job.poll(now(), |_| {})];
    assert!(found.concat().is_empty());
}

#[test]
fn a_file_that_is_dated_just_before_the_poll_that_missed_it_is_neither_skipped_nor_late() {
    let mut job = Job::new(CURSOR);
    let began = Timestamp::from_micros(1_000_000_000);
    put(&job.path("seen"), second(1001));
    assert_eq!(job.poll(began, |_| {}), ["seen"]);
    put(
        &job.path("missed"),
        second(1000) - Duration::from_millis(10),
    );
    assert_eq!(job.poll(began + Duration::from_secs(5), |_| {}), ["missed"]);
}

#[test]
fn settling_goes_on_through_a_failed_listing_and_a_round_that_is_put_back() {
    let mut job = Job::new(Dedup::AllKeys);
    job.settle = Settle::After(Duration::from_secs(10));
    put(&job.path("a"), second(1));
    // The storage's clock is far ahead, so only what the polls remember can settle the file.
    let at = |second: i64| Timestamp::from_micros(second * 1_000_000);
    let first = job.round(at(100), |_| {});
    let put_back = (job.spec).only(&job.polling, &first, &[], at(100).into(), Ticket(0));
    job.polling = put_back.unwrap().residual.unwrap();
    let away = job.root.path().join("away");
    fs::rename(job.path(""), &away).unwrap();
    assert!(job.poll(at(105), |_| {}).is_empty());
    fs::rename(&away, job.path("")).unwrap();
    assert_eq!(job.poll(at(110), |_| {}), ["a"]);
}
