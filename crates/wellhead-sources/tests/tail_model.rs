//! The tailer against a simple model, under seeded runs of writes, rotations and restarts: no line
//! comes twice, and each comes unless it was destroyed before it could be read.
#![cfg(test)]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use wellhead_core::read::{Budget, CheckpointMark, ReadStatus, UnboundedReader, UnboundedSource};
use wellhead_sources::tail::{TailFiles, TailMark, TailReader};

const NAMES: [&str; 2] = ["a.log", "b-1.log"];

struct World {
    rng: Rng,
    folder: tempfile::TempDir,
    source: TailFiles,
    reader: Option<TailReader>,
    mark: Vec<u8>,
    lines: usize,
    /// Lines that were destroyed, and so may or may not come.
    excused: BTreeSet<usize>,
    delivered: BTreeSet<usize>,
    /// The rest of each log's unfinished line.
    unfinished: [Vec<u8>; 2],
    history: Vec<String>,
}

fn number(line: &[u8]) -> usize {
    let text = str::from_utf8(line).unwrap();
    assert!(text.ends_with('$'), "{text:?} is a fragment");
    text.strip_prefix('#')
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rng, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let pattern = folder.path().join(rng.choice(["*.log", "*"]).unwrap());
        let source = TailFiles::new(pattern.into_os_string().into_encoded_bytes());
        Self {
            rng,
            folder,
            reader: Some(source.open(None).unwrap()),
            source,
            mark: Vec::new(),
            lines: 0,
            excused: BTreeSet::new(),
            delivered: BTreeSet::new(),
            unfinished: Default::default(),
            history: Vec::new(),
        }
    }

    fn path(&self, log: usize, suffix: &str) -> PathBuf {
        self.folder.path().join(format!("{}{suffix}", NAMES[log]))
    }

    fn append(&self, log: usize, bytes: &[u8]) {
        let file = File::options()
            .append(true)
            .create(true)
            .open(self.path(log, ""));
        file.unwrap().write_all(bytes).unwrap();
    }

    fn finish_line(&mut self, log: usize) {
        let rest = std::mem::take(&mut self.unfinished[log]);
        self.append(log, &rest);
    }

    fn write(&mut self, log: usize) {
        self.finish_line(log);
        let mut bytes = Vec::new();
        for _ in 0..self.rng.usize(1..6) {
            let padding = "x".repeat(self.rng.choice([0, 3, 40, 700, 700, 70_000]).unwrap());
            writeln!(bytes, "#{} {padding}$", self.lines).unwrap();
            self.lines += 1;
        }
        if self.rng.u8(..4) == 0 {
            self.unfinished[log] = bytes.split_off(bytes.len() - self.rng.usize(1..4));
        }
        self.append(log, &bytes);
    }

    /// Gives whether there may be more.
    fn read(&mut self) -> bool {
        let Some(reader) = &mut self.reader else {
            return false;
        };
        let (mut batch, records, time) = (Vec::new(), self.rng.usize(1..9), Duration::from_secs(9));
        let status = reader.read(&mut batch, Budget { records, time }).unwrap();
        for line in batch.iter().map(|record| number(&record.value.text)) {
            assert!(
                self.delivered.insert(line),
                "{line} came twice: {:?}",
                self.history
            );
        }
        status == ReadStatus::More
    }

    /// The tailer may look between any two steps of a rotation.
    fn maybe_look(&mut self) {
        match self.rng.u8(..6) {
            0 => drop(self.read()),
            1 => while self.read() {},
            2 => self.stop_or_start(),
            _ => {}
        }
    }

    fn stop_or_start(&mut self) {
        self.history.push(
            if self.reader.is_some() {
                "stop"
            } else {
                "start"
            }
            .into(),
        );
        match self.reader.take() {
            Some(mut reader) => {
                self.mark = reader.checkpoint().unwrap().mark.unwrap().encode().unwrap()
            }
            None => {
                self.reader = Some(
                    self.source
                        .open(Some(TailMark::decode(&self.mark).unwrap()))
                        .unwrap(),
                )
            }
        }
    }

    fn excuse(&mut self, bytes: &[u8]) {
        let lines = bytes
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.is_empty());
        self.excused.extend(lines.map(number));
    }

    fn make_room(&mut self, log: usize) {
        for generation in (1..40).rev() {
            for ending in ["", ".gz"] {
                let [from, to] =
                    [0, 1].map(|n| self.path(log, &format!(".{}{ending}", generation + n)));
                if fs::rename(from, to).is_ok() && self.rng.u8(..4) == 0 {
                    self.maybe_look();
                }
            }
        }
    }

    /// Writes a copy in two steps.
    fn copy(&mut self, bytes: &[u8], to: PathBuf) {
        let (first, second) = bytes.split_at(self.rng.usize(..=bytes.len()));
        let mut file = File::create(to).unwrap();
        for part in [first, second] {
            file.write_all(part).unwrap();
            self.maybe_look();
        }
    }

    fn step(&mut self) {
        let (log, action) = (self.rng.usize(..2), self.rng.u8(..16));
        let (live, rotated) = (self.path(log, ""), self.path(log, ".1"));
        self.history.push(format!("{action} on {log}"));
        if action < 6 {
            self.finish_line(log);
        }
        match action {
            0 | 1 => {
                self.make_room(log);
                fs::rename(live, rotated).unwrap();
            }
            2 | 3 => {
                self.make_room(log);
                let copied = fs::read(&live).unwrap();
                self.copy(&copied, rotated);
                if self.rng.bool() {
                    // What is written between the copy and the truncation is in neither file.
                    self.write(log);
                    self.finish_line(log);
                    self.excuse(&fs::read(&live).unwrap()[copied.len()..]);
                    self.maybe_look();
                }
                File::create(live).unwrap();
            }
            4 | 5 => {
                self.excuse(&fs::read(&live).unwrap());
                match action {
                    4 => drop(File::create(live).unwrap()),
                    _ => fs::remove_file(live).unwrap(),
                }
            }
            6 | 7 if rotated.exists() => {
                let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
                packed.write_all(&fs::read(&rotated).unwrap()).unwrap();
                self.copy(&packed.finish().unwrap(), self.path(log, ".1.gz"));
                fs::remove_file(rotated).unwrap();
            }
            _ => self.write(log),
        }
        self.maybe_look();
    }
}

#[test]
fn every_line_that_was_not_destroyed_comes_once() {
    let seeds = std::env::var("WELLHEAD_SEEDS").map_or(100, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut world = World::new(seed);
        world.history.push(format!("seed {seed}"));
        for _ in 0..35 {
            world.step();
        }
        world.finish_line(0);
        world.finish_line(1);
        if world.reader.is_none() {
            world.stop_or_start();
        }
        for _ in 0..2 {
            while world.read() {}
        }
        let is_lost =
            |line: &usize| !world.delivered.contains(line) && !world.excused.contains(line);
        let lost: Vec<_> = (0..world.lines).filter(is_lost).collect();
        assert!(lost.is_empty(), "{lost:?} were lost: {:?}", world.history);
    }
}
