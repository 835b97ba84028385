//! The files that a tailer has to consider: those that match, and their rotated forms.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};
use std::time::{SystemTime, UNIX_EPOCH};

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use wellhead_core::Result;

use super::{TailFiles, misconfigured};
use crate::files::{Glob, Lister, LocalFiles, Selected, as_path};

/// Tells a file from others under any name. The device is left out, because its number changes
/// between mounts. The time of birth is there because inodes are used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
}

/// Changes when a file is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    pub(super) modified: SystemTime,
    pub(super) size: u64,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self {
            modified: metadata.modified().unwrap_or(UNIX_EPOCH),
            size: metadata.len(),
        }
    }
}

#[derive(Debug)]
pub(super) struct Candidate {
    pub(super) path: Vec<u8>,
    /// Whether the pattern asks for it, and not only for the file that it was rotated from.
    pub(super) matches: bool,
    pub(super) identity: Identity,
    pub(super) stamp: Stamp,
}

/// Opens the file at `path`, if it is still the one that was listed.
pub(super) fn open(path: &[u8], identity: Option<Identity>) -> io::Result<Arc<File>> {
    let file = File::open(as_path(path))?;
    match Some(Identity::of(&file.metadata()?)) == identity {
        true => Ok(Arc::new(file)),
        false => Err(io::ErrorKind::NotFound.into()),
    }
}

/// `path` without the ending of an archive.
pub(super) fn unpacked_name(path: &[u8]) -> &[u8] {
    let mut endings = [".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip"].into_iter();
    endings
        .find_map(|ending| path.strip_suffix(ending.as_bytes()))
        .unwrap_or(path)
}

/// The name that a rotation would have changed into `path`: `app.log` for `app.log.1`,
/// `app.log-20240131.gz`, `app.log.old` and `app.1.log`.
pub(super) fn family_of(path: &[u8]) -> Vec<u8> {
    #[expect(clippy::unwrap_used, reason = "the expression is constant")]
    static NUMBERED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)[._-](?:\d[\d._:T-]*?|old)(\.[A-Za-z]+)?$").unwrap());
    NUMBERED.replace(unpacked_name(path), b"$1").into_owned()
}

pub(super) struct Listing {
    pub(super) files: LocalFiles,
    selected: Selected,
    glob: Glob,
    /// The pattern, with any ending.
    wider: Vec<u8>,
}

impl Listing {
    pub(super) fn new(source: &TailFiles) -> Result<Self> {
        if memchr::memmem::find(&source.pattern, b"://").is_some() {
            let pattern = String::from_utf8_lossy(&source.pattern);
            return Err(misconfigured(format!(
                "only local files can be tailed, not {pattern:?}"
            )));
        }
        let selected = source.selection.over(&source.pattern)?;
        let glob = Glob::new(&selected.listing)?;
        let mut wider = glob.pattern().to_vec();
        if !wider.ends_with(b"*") {
            wider.push(b'*');
        }
        Ok(Self {
            files: LocalFiles::default(),
            selected,
            glob,
            wider,
        })
    }

    fn asks_for(&self, path: &[u8]) -> bool {
        self.glob.matches(path) && self.selected.includes(path)
    }

    /// The file at `path`, with its device, unless it is a pipe or the like, which could block.
    fn describe(&self, path: &[u8], matches: bool) -> Option<(Candidate, u64)> {
        let metadata = self.files.or_skip(path, fs::metadata(as_path(path)))?;
        let candidate = Candidate {
            path: path.to_vec(),
            matches,
            identity: Identity::of(&metadata),
            stamp: Stamp::of(&metadata),
        };
        metadata.is_file().then_some((candidate, metadata.dev()))
    }

    /// Each file once, however many links it has, in the order of their paths.
    pub(super) fn list(&self) -> Result<Vec<Candidate>> {
        let mut found = Vec::new();
        self.files.list(&self.wider, &mut |path, _| {
            let matches = self.asks_for(path);
            if (matches || self.asks_for(&family_of(path))) && !self.selected.excludes(path) {
                found.extend(self.describe(path, matches));
            }
            Ok(())
        })?;
        found.sort_by(|(a, _), (b, _)| (!a.matches, &a.path).cmp(&(!b.matches, &b.path)));
        let mut known = std::collections::HashSet::new();
        found.retain(|(file, device)| known.insert((*device, file.identity)));
        Ok(found.into_iter().map(|(file, _)| file).collect())
    }

    /// The file that was at `path` and is no longer listed: still there, or if `search` is set
    /// under any other name in that folder.
    pub(super) fn find(&self, path: &[u8], identity: Identity, search: bool) -> Option<Candidate> {
        use std::os::unix::fs::DirEntryExt;
        let is_it = |path: &[u8]| {
            Some(self.describe(path, false)?.0).filter(|file| file.identity == identity)
        };
        let folder = &path[..memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)];
        is_it(path).or_else(|| {
            let entries = search
                .then(|| fs::read_dir(as_path(folder)))?
                .ok()?
                .flatten();
            let mut same = entries.filter(|entry| entry.ino() == identity.inode);
            same.find_map(|entry| is_it(&[folder, entry.file_name().as_encoded_bytes()].concat()))
        })
    }
}
