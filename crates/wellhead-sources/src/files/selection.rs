//! Narrows or widens what a pattern matches.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use wellhead_core::Result;

use super::{Glob, as_path};

const TEMPORARY_STARTS: [&str; 3] = [".", "_", "beam-temp-"];
const TEMPORARY_ENDS: [&str; 8] = [
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".crdownload",
    ".swp",
    "._COPYING_",
    "~",
];

/// Which files count. The default takes all that the pattern matches, as Beam does.
///
/// The rules look at the part of a path below the pattern's *root*, the folder before its first
/// wildcard. One with a slash is matched against all of that part, and one without against a name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// If there are any, a file has to match one.
    pub include: Vec<Vec<u8>>,
    /// A file is left out if it, or a folder that it is in, matches one.
    pub exclude: Vec<Vec<u8>>,
    /// Whether the last part of the pattern also matches in subfolders, at any depth.
    pub recursive: bool,
    /// Whether to leave out hidden and temporary files, and all within such folders: names that
    /// start with `.`, `_` or `beam-temp-`, or end with `.tmp`, `.temp`, `.part`, `.partial`,
    /// `.crdownload`, `.swp`, `._COPYING_` or `~`.
    pub skip_temporary: bool,
    /// Files that the job itself writes, such as its state. They are left out, with their journals
    /// and locks.
    pub own_files: Vec<PathBuf>,
}

/// A pattern under a [`Selection`].
#[derive(Debug)]
pub(crate) struct Selected {
    /// The pattern to list.
    pub(crate) listing: Vec<u8>,
    /// What a name has to match, where the listing is wider than the pattern.
    name: Option<Glob>,
    /// The length of the root.
    pub(crate) root: usize,
    include: Vec<Glob>,
    exclude: Vec<Glob>,
    skip_temporary: bool,
    own_files: Vec<PathBuf>,
}

/// Where the last part of `path` starts.
pub(crate) fn name_start(path: &[u8]) -> usize {
    memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)
}

pub(crate) fn is_temporary(name: &[u8]) -> bool {
    TEMPORARY_STARTS
        .iter()
        .any(|start| name.starts_with(start.as_bytes()))
        || TEMPORARY_ENDS
            .iter()
            .any(|end| name.ends_with(end.as_bytes()))
}

fn belongs_to(path: &Path, own: &Path) -> Option<bool> {
    let suffix = path
        .file_name()?
        .as_bytes()
        .strip_prefix(own.file_name()?.as_bytes())?;
    let is_lock = suffix.starts_with(b"-") && suffix.ends_with(b".lock");
    let folder = |path| {
        std::path::absolute(path)
            .ok()?
            .parent()?
            .canonicalize()
            .ok()
    };
    Some((is_lock || matches!(suffix, b"" | b"-journal")) && folder(path)? == folder(own)?)
}

impl Selection {
    /// Fails if one of the rules is no valid pattern.
    pub fn validate(&self) -> Result<()> {
        self.over(b"*").map(drop)
    }

    /// Like [`Self::over`], but a pattern that itself spells out a temporary name gets such files.
    pub(crate) fn over_named(&self, pattern: &[u8]) -> Result<Selected> {
        let mut selected = self.over(pattern)?;
        let mut names = pattern[selected.root..].split(|&byte| byte == b'/');
        selected.skip_temporary &= !names.any(is_temporary);
        Ok(selected)
    }

    pub(crate) fn over(&self, pattern: &[u8]) -> Result<Selected> {
        let (folder, name) = pattern.split_at(name_start(pattern));
        let wildcard = folder.iter().position(|byte| b"*?[".contains(byte));
        // A rule such as `old/` means that folder.
        let compile = |rule: &Vec<u8>| Glob::new(rule.strip_suffix(b"/").unwrap_or(rule));
        Ok(Selected {
            listing: if self.recursive {
                [folder, b"**"].concat()
            } else {
                pattern.to_vec()
            },
            name: (self.recursive && !name.is_empty())
                .then(|| Glob::new(name))
                .transpose()?,
            root: name_start(&folder[..wildcard.unwrap_or(folder.len())]),
            include: self.include.iter().map(compile).collect::<Result<_>>()?,
            exclude: self.exclude.iter().map(compile).collect::<Result<_>>()?,
            skip_temporary: self.skip_temporary,
            own_files: self.own_files.clone(),
        })
    }
}

/// `below` is a file or a folder below the root.
fn rule_matches(rule: &Glob, below: &[u8]) -> bool {
    let whole = rule.pattern().contains(&b'/');
    rule.matches(if whole {
        below
    } else {
        &below[name_start(below)..]
    })
}

impl Selected {
    /// Whether a listed path is asked for.
    pub(crate) fn includes(&self, path: &[u8]) -> bool {
        let below = path.get(self.root..).unwrap_or(path);
        self.name
            .as_ref()
            .is_none_or(|name| name.matches(&path[name_start(path)..]))
            && (self.include.is_empty()
                || self.include.iter().any(|rule| rule_matches(rule, below)))
    }

    /// Whether a path is left out, whatever asks for it.
    pub(crate) fn excludes(&self, path: &[u8]) -> bool {
        self.has_rule_against(path)
            || (self.own_files.iter()).any(|own| belongs_to(as_path(path), own) == Some(true))
    }

    /// Whether all that is below `folder` is left out. It is below the root, and ends in a slash.
    pub(crate) fn excludes_folder(&self, folder: &[u8]) -> bool {
        let below = folder.get(self.root..).unwrap_or(folder);
        // As `old/*` and `**/tmp/**` do.
        let takes_any_name = |rule: &Glob| rule.pattern().ends_with(b"*") && rule.matches(below);
        self.has_rule_against(folder.strip_suffix(b"/").unwrap_or(folder))
            || (self.exclude.iter())
                .any(|rule| rule.pattern().contains(&b'/') && takes_any_name(rule))
    }

    fn has_rule_against(&self, path: &[u8]) -> bool {
        let below = path.get(self.root..).unwrap_or(path);
        let folders = || memchr::memchr_iter(b'/', below).map(|slash| &below[..slash]);
        (self.exclude.iter()).any(|rule| {
            folders()
                .chain([below])
                .any(|part| rule_matches(rule, part))
        }) || (self.skip_temporary && below.split(|&byte| byte == b'/').any(is_temporary))
    }
}
