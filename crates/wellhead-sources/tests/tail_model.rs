//! The tailer against a simple model, under seeded runs of writes, rotations, stops and kills: each
//! line comes unless it was destroyed before it could be read, none comes again once it is committed,
//! and no loss is reported where there was none.
#![cfg(test)]

mod tail_world;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use tail_world::{NAMES, World, seeds};

/// Rotations that are made here, step by step, so that the tailer can look between any two.
struct Rotator {
    world: World,
    /// Whether rotations get numbers, or names that tell nothing.
    is_numbered: bool,
    /// Each log's last rotation.
    rotated: [PathBuf; 2],
}

fn pack(bytes: &[u8], kind: usize) -> (Vec<u8>, &'static str) {
    fn all(mut packer: impl std::io::Read) -> Vec<u8> {
        let mut packed = Vec::new();
        packer.read_to_end(&mut packed).unwrap();
        packed
    }
    match kind {
        0 => (
            all(flate2::read::GzEncoder::new(
                bytes,
                flate2::Compression::fast(),
            )),
            ".gz",
        ),
        1 => (zstd::encode_all(bytes, 1).unwrap(), ".zst"),
        2 => (all(liblzma::read::XzEncoder::new(bytes, 0)), ".xz"),
        _ => (
            all(bzip2::read::BzEncoder::new(
                bytes,
                bzip2::Compression::fast(),
            )),
            ".bz2",
        ),
    }
}

impl Rotator {
    fn random_path(&mut self) -> PathBuf {
        let name: String = (0..12).map(|_| self.world.rng.alphanumeric()).collect();
        self.world.folder().join(name)
    }

    /// Gives the path that `log` is to be rotated to.
    fn make_room(&mut self, log: usize) -> PathBuf {
        if !self.is_numbered {
            if self.world.pattern != "*" {
                // Neither its name nor its content could tie a file to a log that was never seen.
                self.world.show_and_write_on(log);
            }
            self.rotated[log] = self.random_path();
            return self.rotated[log].clone();
        }
        for generation in (1..40).rev() {
            for ending in ["", ".gz", ".zst", ".xz", ".bz2"] {
                let [from, to] = [0, 1].map(|n| {
                    self.world
                        .path(log, &format!(".{}{ending}", generation + n))
                });
                if fs::rename(from, to).is_ok() && self.world.rng.u8(..4) == 0 {
                    self.world.maybe_look();
                }
            }
        }
        self.rotated[log] = self.world.path(log, ".1");
        self.rotated[log].clone()
    }

    /// Writes a copy in two steps.
    fn copy(&mut self, bytes: &[u8], to: &Path) {
        let (first, second) = bytes.split_at(self.world.rng.usize(..=bytes.len()));
        let mut file = File::create(to).unwrap();
        for part in [first, second] {
            file.write_all(part).unwrap();
            self.world.maybe_look();
        }
    }

    fn copy_and_truncate(&mut self, log: usize) {
        let (rotated, live) = (self.make_room(log), self.world.path(log, ""));
        let copied = fs::read(&live).unwrap();
        self.copy(&copied, &rotated);
        if self.world.rng.bool() {
            // What is written between the copy and the truncation is in neither file.
            self.world.write(log);
            self.world.finish_line(log);
            self.world.excuse(&fs::read(&live).unwrap()[copied.len()..]);
            self.world.maybe_look();
            if self.world.history.last().is_some_and(|what| what == "read") {
                // It may have read past the end of a copy that it has not seen.
                self.world.allow_repeats(&copied);
            }
        }
        File::create(live).unwrap();
    }

    fn pack_rotated(&mut self, log: usize) {
        let rotated = self.rotated[log].clone();
        let (packed, ending) = pack(&fs::read(&rotated).unwrap(), self.world.rng.usize(..4));
        let to = match self.is_numbered {
            true => self.world.path(log, &format!(".1{ending}")),
            false => self.random_path(),
        };
        if self.world.rng.bool() {
            self.copy(&packed, &to);
        } else {
            // As the kubelet does.
            let draft = PathBuf::from(format!("{}.tmp", to.display()));
            self.copy(&packed, &draft);
            fs::rename(draft, to).unwrap();
            self.world.maybe_look();
        }
        fs::remove_file(rotated).unwrap();
    }

    /// As rsync does.
    fn replace_with_longer_copy(&mut self, log: usize) {
        let live = self.world.path(log, "");
        let draft = self
            .random_path()
            .with_extension(format!("{}.new", NAMES[log]));
        // Of a log that was empty when it was last seen, nothing shows what has become of it.
        self.world.show_and_write_on(log);
        let longer = [fs::read(&live).unwrap(), self.world.new_lines()].concat();
        self.copy(&longer, &draft);
        fs::rename(draft, live).unwrap();
    }

    fn step(&mut self) {
        let (log, action) = (self.world.rng.usize(..2), self.world.rng.u8(..17));
        let live = self.world.path(log, "");
        self.world.history.push(format!("{action} on {log}"));
        if action < 7 {
            self.world.finish_line(log);
        }
        match action {
            0 | 1 => fs::rename(live, self.make_room(log)).unwrap(),
            2 | 3 => self.copy_and_truncate(log),
            4 | 5 => {
                self.world.excuse(&fs::read(&live).unwrap());
                match action {
                    4 => drop(File::create(live).unwrap()),
                    _ => fs::remove_file(live).unwrap(),
                }
            }
            6 => self.replace_with_longer_copy(log),
            7 | 8 if self.rotated[log].exists() => self.pack_rotated(log),
            _ => self.world.write(log),
        }
        if action < 7 && !self.is_numbered && self.world.pattern == "*" {
            // A log that is gone for good, and a short file like it that the pattern asks for, may be
            // two logs. That one is then read in full.
            self.world.finish_line(log);
        }
        self.world.maybe_look();
    }
}

#[test]
fn every_line_that_was_not_destroyed_comes_once() {
    for seed in seeds(200) {
        let mut rotator = Rotator {
            world: World::new(seed, &["*.log", "*"]),
            is_numbered: seed % 2 == 0,
            rotated: Default::default(),
        };
        for _ in 0..35 {
            rotator.step();
        }
        rotator.world.check();
    }
}

#[test]
fn a_short_log_that_is_replaced_by_a_longer_copy_and_then_rotated_comes_once() {
    let mut world = World::new(0, &["*"]);
    let (live, draft) = (world.path(0, ""), world.folder().join("draft"));
    let lines = world.short_lines(4);
    fs::write(&live, lines[..2].concat()).unwrap();
    for _ in 0..2 {
        while world.read() {}
    }
    fs::write(&draft, lines[..3].concat()).unwrap();
    // An equal time would be a sign by itself.
    let later = SystemTime::now() + Duration::from_secs(1);
    File::open(&draft).unwrap().set_modified(later).unwrap();
    fs::rename(draft, &live).unwrap();
    fs::rename(&live, world.folder().join("rotated")).unwrap();
    fs::write(live, &lines[3]).unwrap();
    world.check();
}

/// One of each group of the directives that move or pack a file. A `#` stands for a rising number.
const DIRECTIVES: [&[&str]; 5] = [
    &[
        "create",
        "nocreate",
        "copytruncate",
        "renamecopy\ncreate",
        "copy",
    ],
    &["", "", "olddir old\ncreateolddir"],
    &["", "compress", "compress\ndelaycompress"],
    &[
        "",
        "compresscmd zstd\ncompressoptions -q\ncompressext .zst",
        "compresscmd xz\ncompressoptions -0\ncompressext .xz",
        "compresscmd bzip2\ncompressext .packed",
    ],
    &[
        "",
        "start 0",
        "extension .log",
        "addextension .old",
        "addextension .log",
        "dateext\ndateformat -%Y%m%d#",
        "dateext\ndateyesterday\ndateformat .%Y-%m-%d_#\nextension .log",
        "dateext\ndatehourago\ndateformat _week%V_no#",
    ],
];

/// The command that runs the real logrotate, unless it or a packer is not installed.
fn logrotate() -> Option<Command> {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let is_installed =
        |name: &str| std::env::split_paths(&path).any(|folder| folder.join(name).exists());
    let missing = ["logrotate", "zstd", "xz", "bzip2"]
        .into_iter()
        .find(|name| !is_installed(name));
    if let Some(name) = missing {
        assert!(std::env::var("CI").is_err(), "`{name}` is not on the PATH");
        eprintln!("The logrotate model is left out: `{name}` is not on the PATH");
        return None;
    }
    let mut command = Command::new("logrotate");
    command
        .env("PATH", path)
        .args(["--force", "--state=status", "conf"]);
    Some(command)
}

#[test]
fn every_line_comes_once_under_each_directive_of_logrotate() {
    let settings = tempfile::tempdir().unwrap();
    let Some(mut logrotate) = logrotate() else {
        return;
    };
    logrotate.current_dir(&settings);
    let mut unused: Vec<_> = DIRECTIVES.concat();
    for seed in seeds(100) {
        let mut world = World::new(seed, &["*.log", "*", "**"]);
        let mut chosen = DIRECTIVES.map(|group| *world.rng.choice(group).unwrap());
        if chosen[0] == "copy" && chosen[4].contains("week") {
            // With the original still there, only a usual name tells a copy from another log.
            chosen[4] = "";
        }
        unused.retain(|directive| !chosen.contains(directive));
        let directives = chosen.join("\n");
        world.history.push(directives.clone());
        let logs = NAMES
            .map(|name| world.folder().join(name).display().to_string())
            .join(" ");
        // The first rotation that is found by its content shows where the others go.
        for log in 0..2 {
            // A short copy counts as a log of its own once the original has changed.
            while chosen[0] == "copy"
                && fs::read(world.path(log, "")).map_or(0, |bytes| bytes.len()) < 1024
            {
                world.write(log);
            }
            world.show_and_write_on(log);
        }
        for round in 0..6 {
            for log in 0..2 {
                for _ in 0..world.rng.usize(..3) {
                    world.write(log);
                    world.maybe_look();
                }
                world.finish_line(log);
            }
            let directives = directives.replace('#', &format!("{round:02}"));
            fs::write(
                settings.path().join("conf"),
                format!("{logs} {{\nrotate 99\n{directives}\n}}\n"),
            )
            .unwrap();
            world.history.push("logrotate".into());
            let (mut rotation, is_watched) = (logrotate.spawn().unwrap(), world.rng.bool());
            while is_watched && rotation.try_wait().unwrap().is_none() {
                world.read();
            }
            assert!(rotation.wait().unwrap().success(), "{directives}");
            world.maybe_look();
        }
        world.check();
    }
    assert!(
        unused.is_empty() || std::env::var("WELLHEAD_SEEDS").is_ok(),
        "{unused:?}"
    );
}
