//! Two logs with numbered lines, and a tailer that is stopped and killed as it reads them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use wellhead_core::read::{Budget, CheckpointMark, ReadStatus, UnboundedReader, UnboundedSource};
use wellhead_sources::tail::{TailFiles, TailMark, TailReader};

pub const NAMES: [&str; 2] = ["a.log", "web-01.log"];

/// `WELLHEAD_SEEDS` is a count, or a range such as `7..8`.
pub fn seeds(by_default: u64) -> Range<u64> {
    let given = std::env::var("WELLHEAD_SEEDS").unwrap_or(by_default.to_string());
    let (first, end) = given.split_once("..").unwrap_or(("0", &given));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Shows the tailer's warnings with a test that fails.
struct Printed;

impl log::Log for Printed {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        println!("{}", record.args());
    }

    fn flush(&self) {}
}

pub struct World {
    pub rng: Rng,
    pub pattern: &'static str,
    pub history: Vec<String>,
    folder: tempfile::TempDir,
    source: TailFiles,
    reader: Option<TailReader>,
    mark: Vec<u8>,
    lines: usize,
    /// Lines that were destroyed, and so may or may not come.
    excused: BTreeSet<usize>,
    repeatable: BTreeSet<usize>,
    delivered: BTreeSet<usize>,
    /// What was delivered before the mark. A kill forgets the rest.
    committed: BTreeSet<usize>,
    /// Whether a file was truncated or deleted with no copy.
    has_destroyed: bool,
    /// The rest of each log's unfinished line.
    unfinished: [Vec<u8>; 2],
}

fn number(line: &[u8]) -> usize {
    let text = str::from_utf8(line).unwrap();
    assert!(text.ends_with('$'), "{text:?} is a fragment");
    let digits = text.strip_prefix('#').unwrap().split(' ').next();
    digits.unwrap().parse().unwrap()
}

fn numbers(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let lines = bytes.split(|&byte| byte == b'\n');
    lines.filter(|line| !line.is_empty()).map(number)
}

impl World {
    pub fn new(seed: u64, patterns: &[&'static str]) -> Self {
        let (mut rng, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        if log::set_logger(&Printed).is_ok() {
            log::set_max_level(log::LevelFilter::Warn);
        }
        let pattern = *rng.choice(patterns).unwrap();
        let source = TailFiles::new(
            folder
                .path()
                .join(pattern)
                .into_os_string()
                .into_encoded_bytes(),
        );
        let mut world = Self {
            rng,
            pattern,
            history: vec![format!("seed {seed}, {pattern}")],
            folder,
            reader: Some(source.open(None).unwrap()),
            source,
            mark: Vec::new(),
            lines: 0,
            excused: BTreeSet::new(),
            repeatable: BTreeSet::new(),
            delivered: BTreeSet::new(),
            committed: BTreeSet::new(),
            has_destroyed: false,
            unfinished: Default::default(),
        };
        world.commit();
        world
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, log: usize, suffix: &str) -> PathBuf {
        self.folder().join(format!("{}{suffix}", NAMES[log]))
    }

    fn append(&self, log: usize, bytes: &[u8]) {
        let file = File::options()
            .append(true)
            .create(true)
            .open(self.path(log, ""));
        file.unwrap().write_all(bytes).unwrap();
    }

    pub fn finish_line(&mut self, log: usize) {
        let rest = std::mem::take(&mut self.unfinished[log]);
        self.append(log, &rest);
    }

    pub fn new_lines(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for _ in 0..self.rng.usize(1..6) {
            let padding = "x".repeat(self.rng.choice([0, 3, 40, 700, 700, 70_000]).unwrap());
            writeln!(bytes, "#{} {padding}$", self.lines).unwrap();
            self.lines += 1;
        }
        bytes
    }

    pub fn short_lines(&mut self, count: usize) -> Vec<String> {
        self.lines += count;
        Vec::from_iter((self.lines - count..self.lines).map(|line| format!("#{line} $\n")))
    }

    pub fn write(&mut self, log: usize) {
        self.finish_line(log);
        let mut bytes = self.new_lines();
        if self.rng.u8(..4) == 0 {
            self.unfinished[log] = bytes.split_off(bytes.len() - self.rng.usize(1..4));
        }
        self.append(log, &bytes);
        self.history
            .push(format!("wrote {log} up to {}", self.lines));
    }

    /// Has a run see some content of `log`, and perhaps read none. Then writes more.
    pub fn show_and_write_on(&mut self, log: usize) {
        self.write(log);
        self.stop_or_start();
        if self.reader.is_none() {
            self.stop_or_start();
        }
        self.commit();
        self.maybe_look();
        self.write(log);
        self.finish_line(log);
    }

    /// Gives whether there may be more.
    pub fn read(&mut self) -> bool {
        let Some(reader) = &mut self.reader else {
            return false;
        };
        let (mut batch, records, time) = (Vec::new(), self.rng.usize(1..9), Duration::from_secs(9));
        let status = reader.read(&mut batch, Budget { records, time }).unwrap();
        for record in &batch {
            let (line, path) = (number(&record.value.text), &record.value.path);
            assert!(
                self.delivered.insert(line) || self.repeatable.contains(&line),
                "{line} came again from {path:?}: {:?}",
                self.history
            );
        }
        status == ReadStatus::More
    }

    /// The tailer may look between any two steps of a rotation.
    pub fn maybe_look(&mut self) {
        let action = self.rng.u8(..14);
        self.history.extend(
            ["read", "read", "drain", "drain", "commit"]
                .get(usize::from(action))
                .map(|&what| what.into()),
        );
        match action {
            0 | 1 => drop(self.read()),
            2 | 3 => while self.read() {},
            4 => self.commit(),
            5 | 6 => self.stop_or_start(),
            7 => {
                self.history.push("kill".into());
                self.reader = None;
                self.delivered.clone_from(&self.committed);
            }
            _ => {}
        }
    }

    fn commit(&mut self) {
        if let Some(reader) = &mut self.reader {
            self.mark = reader.checkpoint().unwrap().mark.unwrap().encode().unwrap();
            self.committed.clone_from(&self.delivered);
            let is_sound = self.has_destroyed || reader.take_losses() == (0, 0);
            assert!(is_sound, "a loss was reported: {:?}", self.history);
        }
    }

    fn stop_or_start(&mut self) {
        self.commit();
        self.reader = match self.reader {
            Some(_) => None,
            None => Some(
                self.source
                    .open(Some(TailMark::decode(&self.mark).unwrap()))
                    .unwrap(),
            ),
        };
        self.history.push(
            if self.reader.is_some() {
                "start"
            } else {
                "stop"
            }
            .into(),
        );
    }

    pub fn excuse(&mut self, bytes: &[u8]) {
        self.excused.extend(numbers(bytes));
        self.has_destroyed = true;
    }

    pub fn allow_repeats(&mut self, bytes: &[u8]) {
        self.repeatable.extend(numbers(bytes));
    }

    /// Reads what is left, also after one more restart, and checks that nothing is missing.
    pub fn check(mut self) {
        self.finish_line(0);
        self.finish_line(1);
        for _ in 0..4 {
            for _ in 0..2 {
                while self.read() {}
            }
            self.stop_or_start();
        }
        let is_lost = |line: &usize| !self.delivered.contains(line) && !self.excused.contains(line);
        let lost: Vec<_> = (0..self.lines).filter(is_lost).collect();
        assert!(lost.is_empty(), "{lost:?} were lost: {:?}", self.history);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.folder.disable_cleanup(std::thread::panicking());
    }
}
