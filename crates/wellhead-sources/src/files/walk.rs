//! One listing of local folders, which notes all that it could not see.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::io::Errno;
use wellhead_core::watch::KeyHash;
use wellhead_core::{Result, Timestamp};

use super::lister::{COARSE_CLOCK, WHOLE_SECONDS};
use super::{Birth, Coverage, FileMetadata, Found, Glob, LocalFiles, Scope, Visit};
use super::{as_path, name_start};

/// The inode of a folder and its change time, which moves when a name in it comes or goes.
type FolderStamp = (u64, Timestamp);

pub(super) struct Walk<'a> {
    files: &'a LocalFiles,
    glob: &'a Glob,
    scope: &'a Scope<'a>,
    coverage: Coverage,
    /// In a thorough listing: each folder that was entered, and its stamp from before it was read,
    /// unless that was too recent to show a further change.
    entered: HashMap<Vec<u8>, Option<FolderStamp>>,
    /// In a thorough listing: the hashes of the paths that were visited.
    visited: HashSet<u128>,
    /// Whether a name that was read had gone by the time that it was looked at.
    raced: bool,
    /// The latest change of a file that was described, leaving out those in the future.
    latest_change: Timestamp,
}

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::from_micros(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn changed(metadata: &Metadata) -> Timestamp {
    let seconds = metadata.ctime().saturating_mul(1_000_000);
    Timestamp::from_micros(seconds.saturating_add(metadata.ctime_nsec() / 1000))
}

/// The gap of a listing that met no failure.
const MOVING: &str = "its files were being moved while they were listed";

/// The gap of a listing, if a failure has caused it.
pub(crate) fn failure_in(gap: Option<&String>) -> Option<String> {
    gap.filter(|why| *why != MOVING).cloned()
}

/// Whether `error` proves that a path leads to nothing.
pub(crate) fn is_absence(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    ) || Errno::from_io_error(error) == Some(Errno::LOOP)
}

pub(crate) fn found(path: &[u8], metadata: &Metadata) -> Found<FileMetadata> {
    let modified_seconds = metadata.mtime() as f64 + metadata.mtime_nsec() as f64 * 1e-9;
    let born = metadata.created().ok().filter(|&time| time > UNIX_EPOCH);
    Found {
        file: FileMetadata::new(as_path(path).to_owned(), metadata.len(), modified_seconds),
        size: metadata.len(),
        modified: Timestamp::from_micros((modified_seconds * 1e6).round_ties_even() as i64),
        changed: Some(changed(metadata)),
        etag: None,
        birth: born.map(|time| Birth {
            inode: metadata.ino(),
            time: timestamp(time),
        }),
    }
}

impl<'a> Walk<'a> {
    pub(super) fn new(files: &'a LocalFiles, glob: &'a Glob, scope: &'a Scope<'a>) -> Self {
        Self {
            files,
            glob,
            scope,
            coverage: Coverage::default(),
            entered: HashMap::new(),
            visited: HashSet::new(),
            raced: false,
            latest_change: Timestamp::MIN,
        }
    }

    pub(super) fn run(mut self, visit: &mut Visit<'_, FileMetadata>) -> Result<Coverage> {
        let pattern = self.glob.pattern();
        if let Some(root) = self.glob.root() {
            self.read_trees(vec![root.to_vec()], visit)?;
            self.read_changed_folders_again(visit)?;
        } else if let Some(found) = self.describe(pattern, true) {
            visit(pattern, &mut || Ok(Some(found.clone())))?;
        } else if let Err(error) = fs::metadata(as_path(&pattern[..name_start(pattern)])) {
            self.miss_root(&pattern[..name_start(pattern)], &error);
        }
        if self.scope.tells_versions_apart {
            // Until the kernel's clock has moved on, a file that replaces one of these could get
            // the same times, and the same inode.
            let now = timestamp(SystemTime::now());
            let wait = (self.latest_change + COARSE_CLOCK).since(now);
            std::thread::sleep(wait.min(COARSE_CLOCK));
        }
        Ok(self.coverage)
    }

    /// A root that had files and is missing may be unmounted or being swapped, and come back with
    /// them.
    fn miss_root(&mut self, root: &[u8], error: &io::Error) {
        if self.scope.had_files {
            self.fail(root, error);
        }
    }

    /// A file that is renamed while its folders are read can be missed under both of its names.
    fn read_changed_folders_again(&mut self, visit: &mut Visit<'_, FileMetadata>) -> Result<()> {
        let entered = std::mem::take(&mut self.entered);
        let changed = entered
            .iter()
            .filter(|(folder, before)| before.is_none() || **before != self.stamp(folder));
        let changed = changed.map(|(folder, _)| folder.clone()).collect();
        (self.entered, self.raced) = (entered, false);
        self.read_trees(changed, visit)?;
        if self.raced {
            self.coverage.gap.get_or_insert_with(|| MOVING.to_owned());
        }
        Ok(())
    }

    fn stamp(&mut self, folder: &[u8]) -> Option<FolderStamp> {
        let metadata = fs::metadata(as_path(folder)).ok()?;
        if metadata.ctime_nsec() == 0 {
            self.coverage.resolution = WHOLE_SECONDS;
        }
        let time = changed(&metadata);
        let is_past = time + self.coverage.resolution < timestamp(SystemTime::now());
        is_past.then_some((metadata.ino(), time))
    }

    fn read_trees(
        &mut self,
        mut folders: Vec<Vec<u8>>,
        visit: &mut Visit<'_, FileMetadata>,
    ) -> Result<()> {
        while let Some(mut path) = folders.pop() {
            if self.scope.thorough {
                let stamp = self.stamp(&path);
                self.entered.insert(path.clone(), stamp);
            }
            let folder = path.len();
            let entries = self.or_note(&path, fs::read_dir(as_path(&path)));
            for entry in entries.into_iter().flatten() {
                path.truncate(folder);
                let Some(entry) = self.or_note(&path, entry) else {
                    break;
                };
                path.extend_from_slice(entry.file_name().as_bytes());
                let Some(kind) = self.or_note(&path, entry.file_type()) else {
                    continue;
                };
                if kind.is_dir() {
                    path.push(b'/');
                    if self.glob.may_match_below(&path)
                        && (self.scope.enters)(&path)
                        && !self.entered.contains_key(&path)
                    {
                        folders.push(path.clone());
                    }
                } else if self.glob.matches(&path) {
                    self.visit_once(&path, kind.is_symlink(), visit)?;
                }
            }
        }
        Ok(())
    }

    fn visit_once(
        &mut self,
        path: &[u8],
        is_link: bool,
        visit: &mut Visit<'_, FileMetadata>,
    ) -> Result<()> {
        let hash = self.scope.thorough.then(|| KeyHash::Murmur3.of(path));
        if hash.is_some_and(|hash| !self.visited.insert(hash)) {
            return Ok(());
        }
        visit(path, &mut || {
            let found = self.describe(path, false);
            if found.is_none() {
                // A link may lead nowhere for good.
                self.raced |= !is_link && !as_path(path).exists();
                hash.inspect(|hash| _ = self.visited.remove(hash));
            }
            Ok(found)
        })
    }

    fn describe(&mut self, path: &[u8], folders_too: bool) -> Option<Found<FileMetadata>> {
        let metadata = match fs::metadata(as_path(path)) {
            Ok(metadata) => metadata,
            Err(error) if is_absence(&error) => return None,
            Err(error) => {
                self.fail(path, &error);
                return None;
            }
        };
        if metadata.is_dir() {
            return folders_too.then(|| found(path, &metadata));
        }
        if !metadata.is_file() {
            if self.files.is_first_warning(path) {
                let path = as_path(path);
                log::warn!("{path:?} is a pipe, a socket or a device, so it is passed over.");
            }
            return None;
        }
        let time = changed(&metadata);
        if time > self.latest_change && time <= timestamp(SystemTime::now()) {
            self.latest_change = time;
        }
        Some(found(path, &metadata))
    }

    /// `result` is of a path that was listed, or of the root.
    fn or_note<T>(&mut self, path: &[u8], result: io::Result<T>) -> Option<T> {
        match &result {
            Ok(_) => {}
            Err(error) if !is_absence(error) => self.fail(path, error),
            Err(error) if self.glob.root() == Some(path) => self.miss_root(path, error),
            Err(_) => self.raced = true,
        }
        result.ok()
    }

    fn fail(&mut self, path: &[u8], error: &io::Error) {
        let shown = as_path(path);
        let gap = || format!("cannot read {shown:?}: {error}");
        self.coverage.gap.get_or_insert_with(gap);
        if self.files.is_first_warning(path) {
            let meanwhile = match self.scope.thorough {
                true => {
                    ". Meanwhile no file is forgotten, and a timestamp cursor and its watermark \
                     stand still. Exclude it if it is not needed."
                }
                false => "",
            };
            log::warn!(
                "Cannot read {shown:?}, so it is left out until it can be: {error}{meanwhile}"
            );
        }
    }
}
