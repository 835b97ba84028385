//! The local folder in which one writer keeps the files that it has yet to publish.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};

/// Holds the staging folders of all writers. Readers pass over a name that starts with a dot.
pub(super) const STAGING: &str = ".wellhead-staging";
/// Another writer may remove a folder at the moment when it is made, though hardly this often.
const TRIES: usize = 20;

/// A folder that no other process takes while this one lives.
pub(super) struct Staging {
    pub(super) path: PathBuf,
    /// Whether it stays even when it is empty.
    pub(super) is_kept: bool,
    lock: File,
}

/// Makes `folder` and those above it, so that they outlast a loss of power.
pub(super) fn make_folders(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|it| !it.exists()).count();
    fs::create_dir_all(folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync)
}

pub(super) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

impl Staging {
    /// `None` if a writer has it, or if it is gone.
    pub(super) fn take(path: &Path) -> io::Result<Option<Self>> {
        let lock = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        match flock(&lock, FlockOperation::NonBlockingLockExclusive).map_err(io::Error::from) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            other => other?,
        }
        let path = path.to_owned();
        Ok(Some(Self {
            path,
            is_kept: false,
            lock,
        })
        .filter(|it| is_at(&it.lock, &it.path)))
    }

    pub(super) fn create(path: &Path) -> io::Result<Self> {
        for _ in 0..TRIES {
            match make_folders(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other?,
            }
            if let Some(taken) = Self::take(path)? {
                return Ok(taken);
            }
        }
        Err(io::Error::other(
            "another job is writing there, with a copy of this job's state",
        ))
    }

    /// The folders in `parent` whose names start with `prefix`, and whose writers have ended.
    pub(super) fn left_behind(parent: &Path, prefix: &str) -> io::Result<Vec<Self>> {
        let entries = match fs::read_dir(parent) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?,
        };
        let mut found = Vec::new();
        for entry in entries {
            let entry = entry?;
            if (entry.file_name().as_encoded_bytes()).starts_with(prefix.as_bytes()) {
                match Self::take(&entry.path()) {
                    // It is another user's.
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                    taken => found.extend(taken?),
                }
            }
        }
        Ok(found)
    }

    pub(super) fn discard(self) -> io::Result<()> {
        fs::remove_dir_all(&self.path)
    }
}

/// Whether `path` still leads to `file`.
pub(super) fn is_at(file: &File, path: &Path) -> bool {
    let both = file.metadata().ok().zip(path.symlink_metadata().ok());
    both.is_some_and(|(open, there)| (open.dev(), open.ino()) == (there.dev(), there.ino()))
}

impl Drop for Staging {
    /// Only a folder that is empty goes.
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        _ = fs::remove_dir(&self.path);
        _ = (self.path.parent().filter(|it| it.ends_with(STAGING))).map(fs::remove_dir);
    }
}
