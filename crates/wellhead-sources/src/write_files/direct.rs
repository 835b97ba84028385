//! The writer of a job without state, whose rows must be safe by the end of each bundle.
//!
//! A file that stays open for later bundles would be lost in a crash. So the rows of each bundle are
//! also saved as whole small files, the *backups*. They are deleted once the open files are
//! published. After a crash, the next writer to that folder publishes them instead.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use wellhead_core::Result;
use wellhead_formats::encode::Encoder;

use super::backups::{Backups, OWN};
use super::folder::Folder;
use super::open_files::OpenFiles;
use super::staging::Staging;
use super::{Batch, WriteFiles, failed_before, failure, names};

/// How often it looks for the backups of writers that have died.
const RECOVERY_INTERVAL: Duration = Duration::from_secs(30);

/// Several bundles may share it. Once a call has failed, all later ones do.
pub struct DirectWriter {
    settings: WriteFiles,
    folder: Folder,
    /// Holds the staging folders.
    parent: PathBuf,
    encoder: Encoder,
    /// Or why it takes no rows.
    open: Result<Option<Open>, String>,
    recovered_at: Option<Instant>,
}

/// The rows since it last published.
struct Open {
    files: OpenFiles,
    unsaved: OpenFiles,
    /// Whether each of those rows is in `unsaved` or in `backups`.
    is_backed_up: bool,
    backups: Backups,
    staging: Staging,
}

impl DirectWriter {
    /// Fails if a bucket cannot be reached.
    pub fn open(settings: WriteFiles) -> Result<Self> {
        let folder = Folder::open(&settings)?;
        folder.check()?;
        Ok(Self {
            parent: folder.staging().unwrap_or_else(std::env::temp_dir),
            encoder: Encoder::new(settings.encoding.clone())?,
            settings,
            folder,
            open: Ok(None),
            recovered_at: None,
        })
    }

    /// Whether a call has failed.
    pub fn has_failed(&self) -> bool {
        self.open.is_err()
    }

    /// A failure leaves the backups to the next writer.
    fn with<T>(
        &mut self,
        call: impl FnOnce(&mut Self, &mut Option<Open>) -> Result<T>,
    ) -> Result<T> {
        let mut open = self.open.as_mut().map_err(|why| failed_before(why))?.take();
        let result = call(self, &mut open);
        self.open = result.as_ref().map(|_| open).map_err(ToString::to_string);
        result
    }

    fn begin(&self) -> Result<Open> {
        let path = self.parent.join(format!("{OWN}{}", names::fresh_id()));
        Ok(Open {
            staging: Staging::create(&path).map_err(|error| failure(&path, error))?,
            files: OpenFiles::new(&path, &self.settings),
            unsaved: OpenFiles::new(&path, &self.settings),
            is_backed_up: true,
            backups: Backups::new(self.settings.roll_interval),
        })
    }

    /// Adds the rows to the files of their window. Without `may_stay_open`, those are published at
    /// the end of this bundle.
    pub fn write(&mut self, batch: Batch, may_stay_open: bool) -> Result<()> {
        self.with(|own, open| {
            let prepared = batch.prepare(&mut own.encoder, &own.settings)?;
            let open = match open {
                Some(open) => open,
                None => open.insert(own.begin()?),
            };
            open.is_backed_up &= may_stay_open;
            open.files.write(&own.encoder, &prepared)?;
            match open.is_backed_up {
                true => open.unsaved.write(&own.encoder, &prepared),
                false => Ok(()),
            }
        })
    }

    /// Makes all rows so far safe, and gives the paths of the files that it has published.
    /// `next_bundle` says how soon another bundle is sure to come.
    pub fn finish_bundle(&mut self, next_bundle: Option<Duration>) -> Result<Vec<String>> {
        self.with(|own, slot| {
            let (folder, mut names) = (&own.folder, Vec::new());
            if (own.recovered_at).is_none_or(|it| it.elapsed() > RECOVERY_INTERVAL) {
                own.recovered_at = Some(Instant::now());
                names = Backups::recover(folder, &own.parent)?;
            }
            if let Some(mut open) = slot.take() {
                let left = open.files.time_left(own.settings.roll_interval);
                if open.is_backed_up && next_bundle.is_some_and(|next| Some(next) < left) {
                    (open.backups).save(folder, &open.staging, open.unsaved.take(None)?)?;
                    *slot = Some(open);
                } else {
                    let files = open.files.take(None)?;
                    folder.publish(&files)?;
                    names.extend(files.into_iter().map(|file| file.name));
                    open.unsaved.clear();
                    open.backups.delete(folder, open.staging)?;
                }
            }
            Ok(names.iter().map(|name| folder.path_of(name)).collect())
        })
    }
}
