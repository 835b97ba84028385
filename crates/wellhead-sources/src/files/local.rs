//! Lists local folders, with no `stat` for a name that is not asked about.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use wellhead_core::{Result, Timestamp};

use super::{FileMetadata, Found, Glob, Lister, Visit};

/// Bounds the memory of compiled patterns and of paths that were warned about.
const REMEMBERED: usize = 4096;

/// Lists local files as Beam does: links to files count, and links to folders are not followed.
///
/// A path that is missing is no match. One that cannot be read is warned about once, and tried
/// again at each poll.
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

    /// Warns of a failure once for each path, unless that is only missing.
    pub(crate) fn or_skip<T>(&self, path: &[u8], result: io::Result<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        if error.kind() != io::ErrorKind::NotFound {
            let path = as_path(path);
            let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
            let first = warned.len() < REMEMBERED && warned.insert(path.to_owned());
            drop(warned);
            if first {
                log::warn!("Cannot read {path:?}, so it is left out until it can be: {error}");
            }
        }
        None
    }

    fn describe(&self, path: &[u8], folders_too: bool) -> Option<Found<FileMetadata>> {
        let metadata = self.or_skip(path, fs::metadata(as_path(path)))?;
        if metadata.is_dir() && !folders_too {
            return None;
        }
        let (seconds, nanos) = (metadata.mtime(), metadata.mtime_nsec());
        let file = FileMetadata {
            path: as_path(path).to_owned(),
            size: metadata.len(),
            modified_seconds: seconds as f64 + nanos as f64 * 1e-9,
        };
        let micros = (file.modified_seconds * 1e6).round_ties_even() as i64;
        let changed = metadata
            .ctime()
            .saturating_mul(1_000_000)
            .saturating_add(metadata.ctime_nsec() / 1000);
        Some(Found {
            size: file.size,
            file,
            modified: Timestamp::from_micros(micros),
            changed: Some(Timestamp::from_micros(changed)),
        })
    }
}

impl Lister for LocalFiles {
    type File = FileMetadata;

    fn exists(&self, path: &[u8]) -> Result<bool> {
        Ok(as_path(path).exists())
    }

    fn list(&self, pattern: &[u8], visit: &mut Visit<'_, FileMetadata>) -> Result<()> {
        let glob = self.glob(pattern)?;
        let Some(root) = glob.root() else {
            let mut found = self.describe(glob.pattern(), true);
            return match found {
                Some(_) => visit(glob.pattern(), &mut || Ok(found.take())),
                None => Ok(()),
            };
        };
        let mut folders = vec![root.to_vec()];
        while let Some(mut path) = folders.pop() {
            let folder = path.len();
            for entry in self
                .or_skip(&path, fs::read_dir(as_path(&path)))
                .into_iter()
                .flatten()
            {
                path.truncate(folder);
                let Some(entry) = self.or_skip(&path, entry) else {
                    break;
                };
                path.extend_from_slice(entry.file_name().as_bytes());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    path.push(b'/');
                    if glob.reaches_into(&path) {
                        folders.push(path.clone());
                    }
                } else if glob.matches(&path) {
                    visit(&path, &mut || Ok(self.describe(&path, false)))?;
                }
            }
        }
        Ok(())
    }
}
