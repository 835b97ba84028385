//! Lists local folders, with no `stat` for a name that is not asked about.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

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
