//! What a name suggests about a file.
//!
//! A file that the tailer has looked into is known by its content. But a log can be made, filled and
//! rotated between two looks, and then only its name ties it to the pattern.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::files::name_start;

pub(super) fn name_of(path: &[u8]) -> &[u8] {
    &path[name_start(path)..]
}

pub(super) fn folder_of(path: &[u8]) -> &[u8] {
    &path[..name_start(path)]
}

/// The name at the end of `path`, without its last extension.
pub(super) fn stem_of(path: &[u8]) -> &[u8] {
    let name = name_of(path);
    &name[..memchr::memrchr(b'.', name)
        .filter(|&dot| dot > 0)
        .unwrap_or(name.len())]
}

/// `web-10.log` does not have the stem of `web-1.log`.
pub(super) fn has_stem_of(path: &[u8], log: &[u8]) -> bool {
    let (name, stem) = (name_of(path), stem_of(log));
    let ends_in_number = stem.last().is_some_and(u8::is_ascii_digit);
    let goes_on =
        |at: usize| ends_in_number && name.get(at + stem.len()).is_some_and(u8::is_ascii_digit);
    !memchr::memmem::find_iter(name, stem).all(goes_on)
}

pub(super) fn contains(name: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(name, part).is_some()
}

fn without_archive_ending(path: &[u8]) -> &[u8] {
    let mut endings = [".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip", ".Z"].into_iter();
    endings
        .find_map(|ending| path.strip_suffix(ending.as_bytes()))
        .unwrap_or(path)
}

/// What may follow a rotation's number or date, beside the log's own extension.
fn is_usual_ending(ending: &[u8]) -> bool {
    let ending = ending.strip_suffix(b".tmp").unwrap_or(ending);
    matches!(without_archive_ending(ending), b"" | b".old")
}

/// The paths of which the usual rotations make `path`: `app.log` for `app.log.1`, `app.log.gz`,
/// `app.log-20240131.xz`, `app.log.old` and `app.1.log`. An `app-2.log` is more likely the log of
/// another worker, and an `app.log.1.sha256` is no log.
pub(super) fn usually_rotated_from(path: &[u8]) -> Vec<Vec<u8>> {
    logs_of(path, is_usual_ending)
}

/// The same with any ending, for a file whose content speaks for it too.
pub(super) fn rotated_from(path: &[u8]) -> Vec<Vec<u8>> {
    logs_of(path, |_| true)
}

fn logs_of(path: &[u8], may_end: fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
    #[expect(clippy::unwrap_used, reason = "the expression is constant")]
    static ADDED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\A[._-](\d[\d._:T-]*?|old)((?:\.[A-Za-z][A-Za-z\d]*)*)\z").unwrap()
    });
    let plain = without_archive_ending(path);
    let mut logs = Vec::from_iter((plain != path).then(|| plain.to_vec()));
    for cut in (name_start(plain) + 1..plain.len()).rev() {
        let (log, added) = plain.split_at(cut);
        let Some(parts) = (added
            .get(1)
            .filter(|&&next| next.is_ascii_digit() || next == b'o'))
        .and_then(|_| ADDED.captures(added)) else {
            continue;
        };
        let digits = parts[1].iter().filter(|byte| byte.is_ascii_digit()).count();
        let extensions = &parts[2];
        if extensions.is_empty() || added[0] == b'.' || digits >= 8 {
            let ends = memchr::memchr_iter(b'.', extensions).chain([extensions.len()]);
            let ends = ends.rev().filter(|&end| may_end(&extensions[end..]));
            logs.extend(ends.map(|end| [log, &extensions[..end]].concat()));
        }
    }
    logs
}

/// Whether `path` has a name that a rotation of `log` may have made, in whichever folder.
pub(super) fn is_named_after(path: &[u8], log: &[u8]) -> bool {
    let (name, log) = (name_of(path), name_of(log));
    rotated_from(name).iter().any(|from| from == log)
}

fn numbers_in(name: &[u8]) -> usize {
    let runs = name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.filter(|run| run[0].is_ascii_digit()).count()
}

/// `name` with a slash for each of its numbers, but for those in the places `kept`.
fn form_of(name: &[u8], kept: &Range<usize>) -> Vec<u8> {
    let (mut form, mut place) = (Vec::new(), 0);
    let name = without_archive_ending(name);
    for run in name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let is_number = run[0].is_ascii_digit();
        form.extend_from_slice(if is_number && !kept.contains(&place) {
            b"/"
        } else {
            run
        });
        place += usize::from(is_number);
    }
    form
}

/// The log whose rotations get some name.
#[derive(Clone, Debug)]
pub(super) struct Rotations {
    /// The path by which the pattern asks for it.
    pub(super) origin: Vec<u8>,
    /// Those that were last written before this time, in microseconds, are older than the job.
    pub(super) since: i64,
}

/// The names that rotations in one folder are known to get, by where content has turned up.
#[derive(Default)]
pub(super) struct LearnedNames {
    by_log: HashMap<Vec<u8>, Rotations>,
    by_form: HashMap<Vec<u8>, Rotations>,
    /// The places of the numbers that belong to a log's own name, as in `web-01`.
    kept: HashSet<Range<usize>>,
}

fn keep_earliest(known: &mut HashMap<Vec<u8>, Rotations>, key: Vec<u8>, new: &Rotations) {
    let rotations = known.entry(key).or_insert_with(|| new.clone());
    rotations.since = rotations.since.min(new.since);
}

impl LearnedNames {
    /// Notes that the usual rotations of `log` come into this folder.
    pub(super) fn add_log(&mut self, log: &[u8], rotations: &Rotations) {
        keep_earliest(&mut self.by_log, name_of(log).to_vec(), rotations);
    }

    /// Notes that `log` was rotated to `name`, so that its other rotations differ only in numbers.
    pub(super) fn add_form(&mut self, name: &[u8], log: &[u8], rotations: &Rotations) {
        let kept = memchr::memmem::find(name, stem_of(log)).map_or(0..0, |at| {
            let before = numbers_in(&name[..at]);
            before..before + numbers_in(stem_of(log))
        });
        keep_earliest(&mut self.by_form, form_of(name, &kept), rotations);
        self.kept.insert(kept);
    }

    pub(super) fn of_log(&self, name: &[u8]) -> Option<&Rotations> {
        self.by_log.get(name)
    }

    pub(super) fn of_form(&self, name: &[u8]) -> Option<&Rotations> {
        self.kept
            .iter()
            .find_map(|kept| self.by_form.get(&form_of(name, kept)))
    }
}
