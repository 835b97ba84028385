//! Lists the files that a tailer has to consider.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use wellhead_core::Result;

use super::event_time::now;
use super::names::{
    LearnedNames, Rotations, folder_of, name_of, rotated_from, usually_rotated_from,
};
use super::{TailFiles, misconfigured};
use crate::files::{Glob, LocalFiles, Selected, Selection, as_path, is_absence};
use wellhead_formats::archive;

/// How many names of each subfolder a search looks at. Most subfolders hold no rotations at all.
const MOST_IN_SUBFOLDER: usize = 10_000;

/// How long ago a time in microseconds was.
pub(super) fn age(micros: i64) -> Duration {
    now().since(wellhead_core::Timestamp::from_micros(micros))
}

/// Tells a file from others under any name. The device is left out, because its number changes
/// between mounts. The time of birth is there because inodes are used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Identity {
    inode: u64,
    born: Option<u64>,
}

impl Identity {
    fn of(metadata: &Metadata) -> Self {
        let born = metadata
            .created()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            inode: metadata.ino(),
            born: born.map(|since| since.as_nanos() as u64),
        }
    }

    /// In microseconds, where the file system tells.
    pub(super) fn born(self) -> Option<i64> {
        self.born.map(|nanos| (nanos / 1000).cast_signed())
    }
}

/// Changes when a file is written. Times are microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    /// A writer may set this at will, so it is taken to be no later than `changed`.
    pub(super) modified: i64,
    pub(super) changed: i64,
    pub(super) size: u64,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let micros = |seconds: i64, nanos: i64| {
            seconds
                .saturating_mul(1_000_000)
                .saturating_add(nanos / 1000)
        };
        let changed = micros(metadata.ctime(), metadata.ctime_nsec());
        Self {
            modified: micros(metadata.mtime(), metadata.mtime_nsec()).min(changed),
            changed,
            size: metadata.len(),
        }
    }
}

/// Why a file is listed.
#[derive(Clone, Debug)]
pub(super) enum Role {
    /// The pattern asks for it.
    Asked,
    /// Its name is that of a rotation of a log which the pattern asks for.
    Rotation(Rotations),
    /// It may hold the content of a known file.
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub(super) path: Vec<u8>,
    /// Where it leads, if it is a link.
    pub(super) target: Option<Vec<u8>>,
    pub(super) role: Role,
    pub(super) identity: Identity,
    pub(super) stamp: Stamp,
    device: u64,
}

impl Candidate {
    /// The file at `path`, unless that is a pipe or the like, which could block.
    pub(super) fn at(path: &[u8], role: Role) -> io::Result<Option<Self>> {
        let (mut metadata, mut target) = (fs::symlink_metadata(as_path(path))?, None);
        if metadata.is_symlink() {
            metadata = fs::metadata(as_path(path))?;
            target = Some(spelled_like(path, as_path(path).canonicalize()?));
        }
        Ok(metadata.is_file().then(|| Self {
            path: path.to_vec(),
            target,
            role,
            identity: Identity::of(&metadata),
            stamp: Stamp::of(&metadata),
            device: metadata.dev(),
        }))
    }

    pub(super) fn is_asked(&self) -> bool {
        matches!(self.role, Role::Asked)
    }
}

/// Opens the file at `path`, if it is still the one that was listed.
pub(super) fn open(path: &[u8], identity: Option<Identity>) -> io::Result<Arc<File>> {
    let file = File::open(as_path(path))?;
    match Some(Identity::of(&file.metadata()?)) == identity {
        true => Ok(Arc::new(file)),
        false => Err(io::ErrorKind::NotFound.into()),
    }
}

/// `absolute`, from the working folder if `model` is relative and it can be.
fn spelled_like(model: &[u8], absolute: PathBuf) -> Vec<u8> {
    let base = as_path(model).is_relative().then(std::env::current_dir);
    let relative = base.and_then(|base| absolute.strip_prefix(base.ok()?).ok());
    relative
        .unwrap_or(&absolute)
        .as_os_str()
        .as_bytes()
        .to_vec()
}

/// Where an open file that was at `last` is now, by the kernel's account.
pub(super) fn path_of(file: &File, last: &[u8]) -> Option<Vec<u8>> {
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    Some(spelled_like(last, path))
}

/// Whether `error` is the system's or a race's, and not a fault of the content.
pub(super) fn may_pass(error: &io::Error) -> bool {
    is_absence(error) || error.raw_os_error().is_some()
}

/// What `accept` gives for the first log that `path` is named like a rotation of. An archive may have
/// any ending, as logrotate's `compressext` gives it.
fn find_log<T>(path: &[u8], accept: impl Fn(Vec<u8>) -> Option<T>) -> Option<T> {
    let is_archive = || {
        let (file, mut head) = (Candidate::at(path, Role::Other).ok()??, Vec::new());
        (&*open(path, Some(file.identity)).ok()?)
            .take(16)
            .read_to_end(&mut head)
            .ok()?;
        Some(archive::begins_one(&head))
    };
    let with_any_ending = rotated_from(path).into_iter().find_map(&accept)?;
    let usual = usually_rotated_from(path).into_iter().find_map(&accept);
    usual.or_else(|| is_archive()?.then_some(with_any_ending))
}

struct Pattern {
    selected: Selected,
    glob: Glob,
}

impl Pattern {
    fn new(pattern: &[u8], selection: &Selection) -> Result<Self> {
        let selected = selection.over(pattern)?;
        let glob = Glob::new(&selected.listing)?;
        Ok(Self { selected, glob })
    }

    fn asks_for(&self, path: &[u8]) -> bool {
        self.glob.matches(path) && self.selected.includes(path) && !self.selected.excludes(path)
    }

    fn root(&self) -> &[u8] {
        self.glob.root().unwrap_or(folder_of(self.glob.pattern()))
    }

    /// Outside the pattern's folder, only a file's name counts.
    fn excludes(&self, path: &[u8]) -> bool {
        match path
            .strip_prefix(self.root())
            .is_some_and(|below| !below.starts_with(b"/"))
        {
            true => self.selected.excludes(path),
            false => self
                .selected
                .excludes(&[self.root(), name_of(path)].concat()),
        }
    }

    fn enters(&self, folder: &[u8]) -> bool {
        self.glob.root().is_some()
            && self.glob.may_match_below(folder)
            && !self.selected.excludes_folder(folder)
    }

    fn role_of(&self, path: &[u8], learned: Option<&LearnedNames>) -> Option<Role> {
        if self.asks_for(path) {
            return Some(Role::Asked);
        }
        let of_log = |log: Vec<u8>| match self.asks_for(&log) {
            true => Some(Rotations {
                origin: log,
                since: i64::MIN,
            }),
            false => learned?.of_log(name_of(&log)).cloned(),
        };
        let rotations =
            find_log(path, of_log).or_else(|| learned?.of_form(name_of(path)).cloned())?;
        (!self.excludes(path)).then_some(Role::Rotation(rotations))
    }
}

/// What one listing found.
#[derive(Default)]
pub(super) struct Listed {
    /// Each file once, however many links it has. Those that the pattern asks for come first.
    pub(super) files: Vec<Candidate>,
    /// The folders that were listed.
    pub(super) folders: BTreeSet<Vec<u8>>,
    /// How many names they had.
    pub(super) names: usize,
    pub(super) root: Option<Identity>,
}

impl Listed {
    /// Whether the pattern asks for a file at `path`.
    pub(super) fn is_asked(&self, path: &[u8]) -> bool {
        let order = |file: &Candidate| (!file.is_asked(), &file.path[..]).cmp(&(false, path));
        self.files.binary_search_by(order).is_ok()
    }
}

pub(super) struct Listing {
    given: Vec<u8>,
    pattern: Pattern,
    /// What the pattern means while it is the name of a folder.
    folder: Pattern,
    /// Leaves out only the files that the job itself writes.
    all: Selected,
    warned: LocalFiles,
    /// Counts the failures that may pass, such as a lack of descriptors. A look during which this
    /// has grown proves nothing.
    pub(super) failures: u64,
    /// The first file or folder that is asked for and could not be read since the last scan began,
    /// and why.
    pub(super) gap: Option<String>,
}

impl Listing {
    pub(super) fn new(source: &TailFiles) -> Result<Self> {
        if memchr::memmem::find(&source.pattern, b"://").is_some() {
            let pattern = String::from_utf8_lossy(&source.pattern);
            return Err(misconfigured(format!(
                "only local files can be tailed, not {pattern:?}"
            )));
        }
        let own = Selection {
            own_files: source.selection.own_files.clone(),
            ..Selection::default()
        };
        Ok(Self {
            given: source.pattern.clone(),
            pattern: Pattern::new(&source.pattern, &source.selection)?,
            folder: Pattern::new(&[&source.pattern[..], b"/"].concat(), &source.selection)?,
            all: own.over(b"*")?,
            warned: LocalFiles::default(),
            failures: 0,
            gap: None,
        })
    }

    pub(super) fn asks_for(&self, path: &[u8]) -> bool {
        // A plain name may be that of a folder which is missing for now.
        let may_be_folder = self.pattern.glob.root().is_none() || self.is_folder();
        self.pattern.asks_for(path) || (may_be_folder && self.folder.asks_for(path))
    }

    pub(super) fn excludes(&self, path: &[u8]) -> bool {
        self.pattern(self.is_folder()).excludes(path)
    }

    pub(super) fn note_missing_root(&mut self) {
        let root = as_path(self.pattern(self.is_folder()).root());
        let why = format!("the folder {root:?} has had files, and is missing");
        self.gap.get_or_insert(why);
    }

    fn is_folder(&self) -> bool {
        as_path(&self.given).is_dir() && !self.given.ends_with(b"/")
    }

    fn pattern(&self, is_folder: bool) -> &Pattern {
        if is_folder {
            &self.folder
        } else {
            &self.pattern
        }
    }

    /// Whether nothing has been said of `path` yet.
    pub(super) fn may_warn_of(&self, path: &[u8]) -> bool {
        self.warned.is_first_warning(path)
    }

    /// Counts a failure that may pass.
    pub(super) fn or_count<T>(&mut self, result: io::Result<T>) -> Option<T> {
        let counts = |error: &io::Error| {
            error.raw_os_error().is_some()
                && !is_absence(error)
                && error.kind() != io::ErrorKind::PermissionDenied
        };
        self.failures += u64::from(result.as_ref().is_err_and(counts));
        result.ok()
    }

    fn note_gap<T>(&mut self, path: &[u8], result: &io::Result<T>) {
        if let Err(error) = result
            && !is_absence(error)
        {
            let why = || format!("cannot read {:?}: {error}", as_path(path));
            self.gap.get_or_insert_with(why);
        }
    }

    /// Also warns of a failure once for each path, unless that is only missing.
    pub(super) fn or_warn<T>(&mut self, path: &[u8], result: io::Result<T>) -> Option<T> {
        if result.is_err() && !path.ends_with(b"/") && self.asks_for(path) {
            self.note_gap(path, &result);
        }
        if let Err(error) = &result
            && error.kind() != io::ErrorKind::NotFound
            && self.may_warn_of(path)
        {
            let path = as_path(path);
            log::warn!("Cannot read {path:?}, so it is left out until it can be: {error}");
        }
        self.or_count(result)
    }

    /// The files that the pattern asks for, and those that are named like their rotations.
    pub(super) fn list(&mut self, learned: &HashMap<Vec<u8>, LearnedNames>) -> Listed {
        let is_folder = self.is_folder();
        let pattern = self.pattern(is_folder);
        let root = pattern.root().to_vec();
        let mut listed = Listed {
            root: fs::metadata(as_path(&root))
                .ok()
                .map(|root| Identity::of(&root)),
            ..Listed::default()
        };
        // A plain path may be open to us in a folder that cannot be listed.
        let plain = pattern.glob.pattern();
        let plain = (pattern.glob.root().is_none() && pattern.asks_for(plain)).then_some(plain);
        let mut wanted = Vec::from_iter(plain.map(|path| (path.to_vec(), Role::Asked)));
        let is_plain = plain.is_some();
        let mut folders = Vec::from_iter(learned.keys().map(|folder| (folder.clone(), false)));
        folders.push((root, true));
        while let Some((folder, is_reached)) = folders.pop() {
            if !listed.folders.insert(folder.clone()) {
                continue;
            }
            let entries = entries_of(&folder, usize::MAX);
            if is_reached && !is_plain {
                self.note_gap(&folder, &entries);
            }
            let entries = self.or_warn(&folder, entries);
            let pattern = self.pattern(is_folder);
            for (path, is_folder) in entries.into_iter().flatten() {
                listed.names += 1;
                if !is_folder {
                    let role = pattern.role_of(&path, learned.get(&folder));
                    wanted.extend(role.map(|role| (path, role)));
                } else if is_reached && pattern.enters(&path) {
                    folders.push((path, true));
                }
            }
        }
        for (path, role) in wanted {
            let file = self.or_warn(&path, Candidate::at(&path, role));
            listed.files.extend(file.flatten());
        }
        (listed.files)
            .sort_unstable_by(|a, b| (!a.is_asked(), &a.path).cmp(&(!b.is_asked(), &b.path)));
        let mut known = HashSet::with_capacity(listed.files.len());
        (listed.files).retain(|file| known.insert((file.device, file.identity)));
        listed
    }

    /// The files in the direct subfolders of `folder` that are named like rotations of its listed
    /// logs, and not of a log beside them.
    pub(super) fn rotations_below(
        &mut self,
        folder: &[u8],
        listed: &Listed,
        since: i64,
    ) -> Vec<Candidate> {
        let (mut found, is_folder) = (Vec::new(), self.is_folder());
        let entries = self
            .or_count(entries_of(folder, usize::MAX))
            .into_iter()
            .flatten();
        for (subfolder, _) in
            entries.filter(|(path, is_folder)| *is_folder && !listed.folders.contains(path))
        {
            if self
                .pattern(is_folder)
                .excludes(&subfolder[..subfolder.len() - 1])
            {
                continue;
            }
            let entries = self
                .or_count(entries_of(&subfolder, MOST_IN_SUBFOLDER))
                .unwrap_or_default();
            let names: HashSet<_> = entries.iter().map(|(path, _)| name_of(path)).collect();
            for (path, _) in &entries {
                let above = |log: Vec<u8>| {
                    let origin = [folder, name_of(&log)].concat();
                    (!names.contains(name_of(&log)) && listed.is_asked(&origin)).then_some(origin)
                };
                if let Some(origin) = find_log(path, above)
                    && !self.pattern(is_folder).excludes(path)
                {
                    let file = Candidate::at(path, Role::Rotation(Rotations { origin, since }));
                    found.extend(
                        self.or_count(file)
                            .flatten()
                            .filter(|file| file.stamp.modified >= since),
                    );
                }
            }
        }
        found
    }

    /// Every file, whatever it is called, in the folders `near` and their subfolders and in those
    /// that were `listed`, but for the files that were. Also gives those of `near` that are unreadable.
    pub(super) fn search(
        &mut self,
        near: &BTreeSet<Vec<u8>>,
        listed: &Listed,
    ) -> (Vec<Candidate>, HashSet<Vec<u8>>) {
        if near.is_empty() {
            return Default::default();
        }
        let paths: HashSet<_> = listed.files.iter().map(|file| &file.path).collect();
        let mut known: HashSet<_> = (listed.files.iter())
            .map(|file| (file.device, file.identity))
            .collect();
        let all = near | &listed.folders;
        let mut folders = Vec::from_iter(all.iter().map(|folder| (folder.clone(), usize::MAX)));
        let (mut found, mut unreadable, is_folder) = (Vec::new(), HashSet::new(), self.is_folder());
        while let Some((folder, most)) = folders.pop() {
            let (entries, is_near) = (entries_of(&folder, most), near.contains(&folder));
            if is_near && entries.as_ref().is_err_and(|error| !is_absence(error)) {
                unreadable.insert(folder);
            }
            for (path, is_subfolder) in self.or_count(entries).into_iter().flatten() {
                if is_subfolder {
                    let pattern = self.pattern(is_folder);
                    if is_near && !all.contains(&path) && !pattern.excludes(&path[..path.len() - 1])
                    {
                        folders.push((path, MOST_IN_SUBFOLDER));
                    }
                } else if !paths.contains(&path) && !self.all.excludes(&path) {
                    let file = self.or_count(Candidate::at(&path, Role::Other)).flatten();
                    found.extend(file.filter(|file| known.insert((file.device, file.identity))));
                }
            }
        }
        let locked = locked_by_this_process();
        found.retain(|file| !locked.contains(&file.identity.inode));
        (found, unreadable)
    }
}

/// The inodes on which this process has a POSIX lock, as SQLite takes them. To open and close such a
/// file would release the lock.
fn locked_by_this_process() -> HashSet<u64> {
    let (locks, own) = (
        fs::read_to_string("/proc/locks").unwrap_or_default(),
        std::process::id().to_string(),
    );
    let inode_of = |line: &str| match *line.split_whitespace().collect::<Vec<_>>() {
        [_, "POSIX", _, _, process, file, ..] if process == own => {
            file.rsplit(':').next()?.parse().ok()
        }
        _ => None,
    };
    locks.lines().filter_map(inode_of).collect()
}

/// The first `most` paths in `folder`, and whether each is a folder's, which then ends in a slash.
pub(super) fn entries_of(folder: &[u8], most: usize) -> io::Result<Vec<(Vec<u8>, bool)>> {
    let describe = |entry: DirEntry| {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        let slash: &[u8] = if is_folder { b"/" } else { b"" };
        (
            [folder, entry.file_name().as_bytes(), slash].concat(),
            is_folder,
        )
    };
    let entries = fs::read_dir(as_path(folder))?.take(most);
    entries.map(|entry| entry.map(describe)).collect()
}
