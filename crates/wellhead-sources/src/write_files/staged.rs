//! The writer of a job with state, which publishes only the files that the state has recorded.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use wellhead_core::{Error, ErrorKind, Result, Timestamp};
use wellhead_formats::encode::Encoder;

use super::folder::Folder;
use super::open_files::OpenFiles;
use super::staging::{STAGING, Staging};
use super::{Batch, StagedFile, WriteFiles, failed_before, failure};

/// Bundles [write](Self::write) to it from any thread. The session [takes](Self::take) its files,
/// records them and [publishes](Self::publish) them.
pub struct StagedWriter {
    settings: WriteFiles,
    folder: Folder,
    /// Holds the staging folders.
    parent: PathBuf,
    /// Or why it takes no rows.
    started: Mutex<Result<Started, String>>,
}

struct Started {
    encoder: Encoder,
    files: OpenFiles,
    closed_until: Option<Timestamp>,
    staging: Staging,
}

impl StagedWriter {
    /// The files for a bucket are staged in the folder `local`.
    pub fn open(settings: WriteFiles, local: &Path) -> Result<Self> {
        let folder = Folder::open(&settings)?;
        folder.check()?;
        Ok(Self {
            parent: folder.staging().unwrap_or_else(|| local.join(STAGING)),
            settings,
            folder,
            started: Mutex::new(Err("it has not started".into())),
        })
    }

    /// Its settings.
    pub fn settings(&self) -> &WriteFiles {
        &self.settings
    }

    /// Publishes a file that an earlier run has recorded, unless that run got so far.
    pub fn recover(&self, file: &StagedFile) -> Result<()> {
        let is_there = |path: &Path| path.try_exists().map_err(|error| failure(path, error));
        if is_there(&file.staged)? {
            return self.publish(std::slice::from_ref(file));
        }
        // Only publishing takes a file out of its staging folder. A reader may have moved it on.
        let staging = file.staged.parent().unwrap_or(&file.staged);
        if is_there(staging)? || self.folder.has(&file.name)? {
            return Ok(());
        }
        let message = format!(
            "the last run committed the rows of {:?}, but the folder {staging:?} that holds them is \
             gone. Put it back. To carry on without those rows, make it as an empty folder",
            self.folder.path_of(&file.name)
        );
        Err(Error::new(ErrorKind::State, message))
    }

    /// Deletes what earlier runs of the job `owner` have only staged. All that they recorded must
    /// have been [recovered](Self::recover).
    pub fn discard_leftovers(&self, owner: u64) -> Result<()> {
        let discard = || {
            let left = Staging::left_behind(&self.parent, &format!("{owner:016x}-"))?;
            left.into_iter().try_for_each(Staging::discard)
        };
        discard().map_err(|error| failure(&self.parent, error))
    }

    /// Takes rows from now on, as the writer with this `number` among those of the job `owner`. It
    /// sets aside the windows that end by `closed_until`, which an earlier run has published.
    pub fn start(&self, owner: u64, number: usize, closed_until: Option<Timestamp>) -> Result<()> {
        let path = self.parent.join(format!("{owner:016x}-{number}"));
        let staging = Staging::create(&path).map_err(|error| failure(&path, error))?;
        *self.lock() = Ok(Started {
            encoder: Encoder::new(self.settings.encoding.clone())?,
            files: OpenFiles::new(&path, &self.settings),
            closed_until,
            staging,
        });
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Result<Started, String>> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// After one failure, nothing that it holds is ever taken.
    fn with<T>(&self, call: impl FnOnce(&mut Started) -> Result<T>) -> Result<T> {
        let mut guard = self.lock();
        let started = guard.as_mut().map_err(|why| failed_before(why))?;
        call(started).inspect_err(|error| *guard = Err(error.to_string()))
    }

    /// Adds the rows to the files of their window.
    pub fn write(&self, batch: Batch) -> Result<()> {
        self.with(|it| {
            let is_closed = (batch.window).is_some_and(|own| Some(own.end) <= it.closed_until);
            let mut prepared = batch.prepare(&mut it.encoder, &self.settings)?;
            prepared.is_set_aside = is_closed;
            it.files.write(&it.encoder, &prepared)
        })
    }

    /// How long it is until its files are to be closed, if it has any.
    pub fn time_left(&self) -> Result<Option<Duration>> {
        self.with(|it| Ok(it.files.time_left(self.settings.roll_interval)))
    }

    /// The earliest end of a window that has a file.
    pub fn first_window_end(&self) -> Option<Timestamp> {
        self.lock().as_ref().ok()?.files.window_ends().min()
    }

    /// Closes and gives the files of the windows that end by `end`, or all the files.
    pub fn take(&self, end: Option<Timestamp>) -> Result<Vec<StagedFile>> {
        self.with(|it| {
            let files = it.files.take(end)?;
            it.staging.is_kept |= !files.is_empty();
            Ok(files)
        })
    }

    /// Notes that the state knows all the files that were taken as published. Until then the staging
    /// folder stays, because [`Self::recover`] needs it.
    pub fn settle(&self) {
        if let Ok(started) = &mut *self.lock() {
            started.staging.is_kept = false;
        }
    }

    /// Moves recorded files to where readers see them.
    pub fn publish(&self, files: &[StagedFile]) -> Result<()> {
        self.folder.publish(files)
    }

    /// Deletes the files that were not taken, and takes no more rows.
    pub fn close(&self) {
        let mut started = self.lock();
        if started.is_ok() {
            *started = Err("the job has ended".into());
        }
    }
}
