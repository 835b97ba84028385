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
use crate::files::{Glob, Lister, LocalFiles, Selected, Selection, as_path, name_start};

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

/// The names from which a rotation may have made `path`. `node-1.1` comes of `node-1` or of `node`.
pub(super) fn rotated_from(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let plain = unpacked_name(path);
    let digits = plain
        .iter()
        .rev()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let unnumbered = plain[..plain.len() - digits]
        .strip_suffix(b".")
        .filter(|_| digits > 0);
    let mut names = vec![
        plain.to_vec(),
        unnumbered.unwrap_or(plain).to_vec(),
        family_of(path),
    ];
    names.dedup();
    names.into_iter().filter(move |name| name != path)
}

/// Whether `path`, which [comes of](rotated_from) `original`, is to be read for the sake of that. A
/// `worker-2.log` is more likely the log of another worker.
fn is_surely_rotated(path: &[u8], original: &[u8]) -> bool {
    let shared = path
        .iter()
        .zip(original)
        .take_while(|(a, b)| a == b)
        .count();
    let digits = path[shared..]
        .iter()
        .filter(|byte| byte.is_ascii_digit())
        .count();
    shared == original.len() || digits >= 8 || path[..shared].ends_with(b".")
}

struct Pattern {
    selected: Selected,
    glob: Glob,
    /// The pattern, with anything in place of its extension.
    wider: Vec<u8>,
}

impl Pattern {
    fn new(pattern: &[u8], selection: &Selection) -> Result<Self> {
        let selected = selection.over(pattern)?;
        let glob = Glob::new(&selected.listing)?;
        let text = glob.pattern();
        let letters = text
            .iter()
            .rev()
            .take_while(|byte| byte.is_ascii_alphabetic())
            .count();
        let mut wider = text[..text.len() - letters]
            .strip_suffix(b".")
            .unwrap_or(text)
            .to_vec();
        if !wider.ends_with(b"*") {
            wider.push(b'*');
        }
        Ok(Self {
            selected,
            glob,
            wider,
        })
    }

    fn asks_for(&self, path: &[u8]) -> bool {
        self.glob.matches(path) && self.selected.includes(path)
    }
}

pub(super) struct Listing {
    pub(super) files: LocalFiles,
    given: Vec<u8>,
    pattern: Pattern,
    /// What the pattern means while it is the name of a folder.
    folder: Pattern,
}

impl Listing {
    pub(super) fn new(source: &TailFiles) -> Result<Self> {
        if memchr::memmem::find(&source.pattern, b"://").is_some() {
            let pattern = String::from_utf8_lossy(&source.pattern);
            return Err(misconfigured(format!(
                "only local files can be tailed, not {pattern:?}"
            )));
        }
        Ok(Self {
            files: LocalFiles::default(),
            given: source.pattern.clone(),
            pattern: Pattern::new(&source.pattern, &source.selection)?,
            folder: Pattern::new(&[&source.pattern[..], b"/"].concat(), &source.selection)?,
        })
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
        let is_folder = as_path(&self.given).is_dir() && !self.given.ends_with(b"/");
        let pattern = if is_folder {
            &self.folder
        } else {
            &self.pattern
        };
        self.files.list(&pattern.wider, &mut |path, _| {
            let matches = pattern.asks_for(path);
            let is_rotated = || {
                rotated_from(path)
                    .any(|name| pattern.asks_for(&name) && is_surely_rotated(path, &name))
            };
            if (matches || is_rotated()) && !pattern.selected.excludes(path) {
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
        let folder = &path[..name_start(path)];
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
