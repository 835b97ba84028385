//! Lists local folders, with no `stat` for a name that is not asked about.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use wellhead_core::Result;

use super::walk::Walk;
use super::{Coverage, FileMetadata, Glob, Lister, Scope, Visit};

/// Bounds the memory of compiled patterns and of paths that were warned about.
const REMEMBERED: usize = 4096;

/// Lists local files as Beam does: links to files count, and links to folders are not followed.
///
/// A path that is missing is no match. One that cannot be read is warned about once, and tried
/// again at each poll. Pipes, sockets and devices are no files.
#[derive(Debug, Default)]
pub struct LocalFiles {
    globs: Mutex<HashMap<Vec<u8>, Arc<Glob>>>,
    warned: Mutex<HashSet<PathBuf>>,
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(if bytes.is_empty() {
        b"."
    } else {
        bytes
    }))
}

/// A folder stands for its files, and a path that exists stands for itself, brackets and all.
pub fn resolved(pattern: &[u8]) -> Vec<u8> {
    match Path::new(OsStr::from_bytes(pattern)).metadata() {
        Ok(found) if found.is_dir() && !pattern.ends_with(b"/") => {
            [&Glob::escape(pattern), &b"/"[..]].concat()
        }
        Ok(_) if !pattern.contains(&b'*') => Glob::escape(pattern),
        _ => pattern.to_vec(),
    }
}

impl LocalFiles {
    fn glob(&self, pattern: &[u8]) -> Result<Arc<Glob>> {
        let mut globs = self.globs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(glob) = globs.get(pattern) {
            return Ok(Arc::clone(glob));
        }
        let glob = Arc::new(Glob::new(pattern)?);
        if globs.len() >= REMEMBERED {
            globs.clear();
        }
        globs.insert(pattern.to_vec(), Arc::clone(&glob));
        Ok(glob)
    }

    /// Whether `path` is to be warned of, which it is once.
    pub(crate) fn is_first_warning(&self, path: &[u8]) -> bool {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        warned.len() < REMEMBERED && warned.insert(as_path(path).to_owned())
    }
}

impl Lister for LocalFiles {
    type File = FileMetadata;

    fn exists(&self, path: &[u8]) -> Result<bool> {
        Ok(as_path(path).exists())
    }

    fn list_within(
        &self,
        pattern: &[u8],
        scope: &Scope<'_>,
        visit: &mut Visit<'_, FileMetadata>,
    ) -> Result<Coverage> {
        Walk::new(self, &*self.glob(pattern)?, scope).run(visit)
    }
}

/// A rename that replaces nothing.
pub fn rename_to_free(from: &Path, to: &Path) -> std::io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS and some others lack the flag.
        Err(Errno::INVAL) if to.symlink_metadata().is_ok() => Err(Errno::EXIST.into()),
        Err(Errno::INVAL) => std::fs::rename(from, to),
        other => Ok(other?),
    }
}
