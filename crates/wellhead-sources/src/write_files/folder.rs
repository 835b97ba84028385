//! The folder that readers see.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
#[cfg(feature = "objects")]
use std::{sync::Arc, time::Duration};

use wellhead_core::{Error, ErrorKind, Result};

use super::staging::{STAGING, make_folders, sync};
use super::{StagedFile, WriteFiles, failure};
#[cfg(feature = "objects")]
use crate::files::objects::Bucket;
use crate::files::storage::Storage;
use crate::files::{Lister, rename_to_free};

pub(super) struct Folder {
    /// It ends in a slash.
    pub(super) url: String,
    pub(super) storage: Storage,
    #[cfg(feature = "objects")]
    retry: Duration,
}

impl Folder {
    pub(super) fn open(settings: &WriteFiles) -> Result<Self> {
        settings.validate()?;
        Ok(Self {
            url: settings.folder.clone(),
            storage: Storage::of(settings.folder.as_bytes(), &settings.stores)?,
            #[cfg(feature = "objects")]
            retry: settings.retry,
        })
    }

    pub(super) fn path_of(&self, name: &str) -> String {
        format!("{}{name}", self.url)
    }

    /// Where files are staged, if the folder is local. A rename cannot leave its file system.
    pub(super) fn staging(&self) -> Option<PathBuf> {
        (self.storage.is_local()).then(|| Path::new(&self.url).join(STAGING))
    }

    /// Fails if the folder is in a bucket that cannot be reached, before any row depends on it.
    pub(super) fn check(&self) -> Result<()> {
        self.has(STAGING).map(drop)
    }

    pub(super) fn has(&self, name: &str) -> Result<bool> {
        let path = self.path_of(name);
        match &self.storage {
            Storage::Local(files) => files.exists(path.as_bytes()),
            #[cfg(feature = "objects")]
            Storage::Objects(bucket) => self.retried(|| bucket.exists(path.as_bytes())),
        }
    }

    /// Moves each of `files` from where it is staged to its name. They stay there through a loss of
    /// power once this has returned.
    pub(super) fn publish(&self, files: &[StagedFile]) -> Result<()> {
        let mut changed = BTreeSet::new();
        for file in files {
            let path = PathBuf::from(self.path_of(&file.name));
            let size = file.staged.metadata().map(|it| it.len());
            if size.map_err(|error| failure(&file.staged, error))? != file.size {
                let message = format!(
                    "{:?} has changed since it was written, so it is not published as {path:?}. \
                     Restore it, or delete it to carry on without its rows",
                    file.staged
                );
                return Err(Error::new(ErrorKind::State, message));
            }
            match &self.storage {
                Storage::Local(_) => {
                    rename(&file.staged, &path).map_err(|error| failure(&path, error))?;
                    changed.extend(path.parent().map(Path::to_owned));
                }
                #[cfg(feature = "objects")]
                Storage::Objects(bucket) => self.upload(bucket, file)?,
            }
            changed.extend(file.staged.parent().map(Path::to_owned));
        }
        (changed.iter()).try_for_each(|folder| sync(folder).map_err(|it| failure(folder, it)))
    }

    #[cfg(feature = "objects")]
    fn upload(&self, bucket: &Arc<dyn Bucket>, file: &StagedFile) -> Result<()> {
        let local = |error| failure(&file.staged, error);
        let bytes = bytes::Bytes::from(std::fs::read(&file.staged).map_err(local)?);
        let path = self.path_of(&file.name);
        self.retried(|| bucket.create(path.as_bytes(), bytes.clone()))?;
        std::fs::remove_file(&file.staged).map_err(local)
    }

    #[cfg(feature = "objects")]
    pub(super) fn retried<T>(&self, ask: impl Fn() -> Result<T>) -> Result<T> {
        let mut failing = None;
        loop {
            let error = match ask() {
                Err(error) => error,
                done => return done,
            };
            let now = crate::now();
            let jitter = wellhead_core::Ticket(now.micros().cast_unsigned());
            let Some((run, due)) =
                wellhead_core::retry::Failing::after(failing, &error, self.retry, now, jitter)
            else {
                return Err(error);
            };
            if failing.replace(run).is_none() {
                log::warn!(
                    "Writing to {} failed, and is tried again: {error}",
                    self.url
                );
            }
            std::thread::sleep(due.since(now));
        }
    }
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), make_folders)?;
    rename_to_free(from, to).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::Error::other(Error::new(
            ErrorKind::Configuration,
            format!("another file has the name {to:?}, and is not replaced. Move it away"),
        )),
        _ => error,
    })
}
