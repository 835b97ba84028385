//! What a reader tells the user about.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::time::{Duration, Instant};

use super::mark::Key;

const REMEMBERED: usize = 4096;
/// How many warnings of one kind are logged within how long.
const RATE: (u32, Duration) = (10, Duration::from_secs(60));

/// What has happened since the reader was last asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Files that were read to their ends.
    pub files: u64,
    /// Those that were handed out.
    pub bad_rows: u64,
    /// Rows whose event time was behind the watermark.
    pub late_rows: u64,
    /// Files that went away before they were read to their ends.
    pub lost_files: u64,
}

impl Counts {
    pub(super) fn add(&mut self, more: Self) {
        self.files += more.files;
        self.bad_rows += more.bad_rows;
        self.late_rows += more.late_rows;
        self.lost_files += more.lost_files;
    }
}

#[derive(Default)]
pub(super) struct Warnings {
    pub(super) counts: Counts,
    /// For each kind, how many there were since when.
    recent: HashMap<&'static str, (u32, Instant)>,
    given: HashSet<(Key, &'static str)>,
}

impl Warnings {
    pub(super) fn warn(&mut self, kind: &'static str, path: &[u8], what: impl Display) {
        let recent = self.recent.entry(kind).or_insert((0, Instant::now()));
        if recent.1.elapsed() > RATE.1 {
            *recent = (0, Instant::now());
        }
        recent.0 = recent.0.saturating_add(1);
        let more = match recent.0.cmp(&RATE.0) {
            std::cmp::Ordering::Less => "",
            std::cmp::Ordering::Equal => " Further such warnings are left out for up to a minute.",
            std::cmp::Ordering::Greater => return,
        };
        log::warn!("{:?} {what}{more}", String::from_utf8_lossy(path));
    }

    /// For what each listing would find again.
    pub(super) fn warn_once(&mut self, kind: &'static str, path: &[u8], what: &'static str) {
        if self.given.len() < REMEMBERED && self.given.insert((Key::of(path), what)) {
            self.warn(kind, path, what);
        }
    }

    /// `lines` of it were read.
    pub(super) fn note_lost(&mut self, path: &[u8], lines: u64) {
        self.counts.lost_files += 1;
        let what = match lines {
            0 => "was gone before it could be read.".to_owned(),
            _ => format!("is gone, and only its first {lines} lines or rows were read."),
        };
        self.warn("lost", path, what);
    }
}
