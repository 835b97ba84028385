//! Whole small files that hold the rows of an open file, in case its writer dies.
//!
//! Each lies under the name that it would be published with, and a suffix that no reader looks for.
//! A local writer is known to be dead by its lock. One that writes to a bucket puts the time by which
//! it will have published into the path of its backups.

use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

use wellhead_core::Result;

use super::folder::Folder;
use super::staging::{Staging, make_folders, sync};
use super::{StagedFile, failure};
use crate::files::storage::Storage;

/// What the name of a staging folder starts with, if its job has no state.
pub(super) const OWN: &str = ".wellhead-open-";
const SUFFIX: &str = ".backup";

#[cfg_attr(not(feature = "objects"), expect(dead_code))]
pub(super) struct Backups {
    /// In seconds since 1970.
    deadline: u64,
    /// The paths of those in a bucket.
    uploaded: Vec<String>,
}

impl Backups {
    /// For files that are opened now.
    pub(super) fn new(roll_interval: Duration) -> Self {
        // A writer that is later than this has its rows published twice.
        let patience = roll_interval.as_secs().saturating_add(120);
        Self {
            deadline: seconds_now().saturating_add(patience),
            uploaded: Vec::new(),
        }
    }

    pub(super) fn save(
        &mut self,
        folder: &Folder,
        staging: &Staging,
        files: Vec<StagedFile>,
    ) -> Result<()> {
        for file in files {
            let name = format!("{}{SUFFIX}", file.name);
            match &folder.storage {
                Storage::Local(_) => {
                    let path = staging.path.join(name);
                    let parent = path.parent().unwrap_or(&path);
                    let saved = make_folders(parent)
                        .and_then(|()| fs::rename(&file.staged, &path))
                        .and_then(|()| sync(parent));
                    saved.map_err(|error| failure(&path, error))?;
                }
                #[cfg(feature = "objects")]
                Storage::Objects(_) => {
                    let name = format!("{}{}/{name}", in_bucket::PREFIX, self.deadline);
                    self.uploaded.push(folder.path_of(&name));
                    folder.publish(&[StagedFile { name, ..file }])?;
                }
            }
        }
        Ok(())
    }

    /// Their rows have been published.
    #[cfg_attr(not(feature = "objects"), expect(unused_variables))]
    pub(super) fn delete(self, folder: &Folder, staging: Staging) -> Result<()> {
        #[cfg(feature = "objects")]
        if let Storage::Objects(bucket) = &folder.storage {
            for path in &self.uploaded {
                folder.retried(|| bucket.remove(path.as_bytes()))?;
            }
        }
        let path = staging.path.clone();
        staging.discard().map_err(|error| failure(&path, error))
    }

    /// Publishes those of writers that have died, and gives their names. `parent` holds the staging
    /// folders.
    pub(super) fn recover(folder: &Folder, parent: &Path) -> Result<Vec<String>> {
        let (mut names, local) = (Vec::new(), |error| failure(parent, error));
        for staging in Staging::left_behind(parent, OWN).map_err(local)? {
            if folder.storage.is_local() {
                let mut files = Vec::new();
                find(&staging.path, "", &mut files).map_err(local)?;
                folder.publish(&files)?;
                names.extend(files.into_iter().map(|file| file.name));
                staging.discard().map_err(local)?;
            } else {
                // The temporary folder is shared with other users.
                _ = staging.discard();
            }
        }
        #[cfg(feature = "objects")]
        if let Storage::Objects(bucket) = &folder.storage {
            names.extend(in_bucket::recover(folder, &**bucket)?);
        }
        if !names.is_empty() {
            log::warn!(
                "A writer to {} died before it had published {} file(s). They are published now, \
                 and may repeat rows.",
                folder.url,
                names.len()
            );
        }
        Ok(names)
    }
}

fn seconds_now() -> u64 {
    crate::now().micros().unsigned_abs() / 1_000_000
}

fn find(staging: &Path, below: &str, files: &mut Vec<StagedFile>) -> io::Result<()> {
    for entry in fs::read_dir(staging.join(below))? {
        let entry = entry?;
        let name = format!("{below}{}", entry.file_name().to_string_lossy());
        if entry.file_type()?.is_dir() {
            find(staging, &format!("{name}/"), files)?;
        } else if let Some(name) = name.strip_suffix(SUFFIX) {
            files.push(StagedFile {
                staged: entry.path(),
                name: name.to_owned(),
                size: entry.metadata()?.len(),
            });
        }
    }
    Ok(())
}

#[cfg(feature = "objects")]
mod in_bucket {
    use wellhead_core::Result;

    use super::{Folder, SUFFIX, seconds_now};
    use crate::files::objects::Bucket;

    pub(super) const PREFIX: &str = ".wellhead-staging/until-";

    pub(super) fn recover(folder: &Folder, bucket: &dyn Bucket) -> Result<Vec<String>> {
        let (prefix, mut names) = (folder.path_of(PREFIX), Vec::new());
        for path in folder.retried(|| bucket.paths_from(prefix.as_bytes()))? {
            let parts = path.strip_prefix(&prefix).and_then(|it| it.split_once('/'));
            let Some(name) = parts
                .filter(|it| it.0.parse().is_ok_and(|until: u64| until < seconds_now()))
                .and_then(|it| it.1.strip_suffix(SUFFIX))
            else {
                continue;
            };
            if let Some(bytes) = folder.retried(|| bucket.fetch(path.as_bytes()))? {
                let target = folder.path_of(name);
                folder.retried(|| bucket.create(target.as_bytes(), bytes.clone()))?;
                folder.retried(|| bucket.remove(path.as_bytes()))?;
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }
}
