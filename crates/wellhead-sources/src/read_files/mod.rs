//! Reads the rows of each file that arrives, as Arrow batches.

mod event_time;
mod in_hand;
mod listing;
mod local;
mod mark;
mod pacing;
mod reader;
mod removal;
mod rows;
mod storage;
mod warnings;

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use wellhead_core::read::UnboundedSource;
use wellhead_core::{Error, ErrorKind, Result, Timestamp};
use wellhead_formats::Decoder;

use crate::files::{Glob, Selection, Settle, pattern_id};

pub use mark::ReadFilesMark;
pub use reader::FilesReader;
#[doc(hidden)]
pub use rows::{FileRows, Row, RowReader};
#[doc(hidden)]
pub use warnings::Counts;
pub use wellhead_formats::{
    BadRow, DecimalMark, Decoding, EpochUnit, Format, RepeatedHour, arrow_array, arrow_schema,
};

/// Some rows of one file. Its event time is the earliest of theirs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileBatch {
    /// The path or the URL of the file.
    pub path: Arc<Path>,
    /// The good rows. There may be none.
    pub rows: RecordBatch,
    /// The event time of each of those.
    pub times: Vec<Timestamp>,
    /// The bad ones, if [`ReadFiles::passes_bad_rows`].
    pub bad: Vec<BadRow>,
}

/// What becomes of a file once all its rows are committed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AfterRead {
    /// It stays.
    #[default]
    Keep,
    /// It is deleted.
    Delete,
    /// It goes to this folder, under its path below the pattern's root. It replaces no file there.
    MoveTo(Vec<u8>),
}

impl AfterRead {
    /// What Python and the command mean by `text`.
    #[doc(hidden)]
    pub fn named(text: &[u8]) -> Result<Self> {
        let verbs = [
            "", "archive", "delete", "keep", "move", "none", "remove", "rm",
        ];
        match String::from_utf8_lossy(text) {
            word if word == "delete" => Ok(Self::Delete),
            word if verbs.contains(&word.trim().to_lowercase().as_str()) => {
                Err(misconfigured(format!(
                    "after_read takes \"delete\" or a folder. For a folder named {word:?}, write \"./{word}\""
                )))
            }
            _ => Ok(Self::MoveTo(text.to_vec())),
        }
    }
}

/// Listings at fixed times, as Beam's continuous reads make them.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub start: Timestamp,
    pub stop: Timestamp,
    /// Whether each listing reads all files again.
    pub repeats: bool,
}

/// Lists the files that match a pattern again and again, and reads each new one once.
///
/// ```
/// use std::sync::Arc;
/// use std::time::Duration;
/// use wellhead_core::read::{Budget, ReadStatus, UnboundedReader, UnboundedSource};
/// use wellhead_sources::read_files::ReadFiles;
/// use wellhead_sources::read_files::arrow_schema::{DataType, Field, Schema};
///
/// let folder = tempfile::tempdir()?;
/// std::fs::write(folder.path().join("orders.csv"), "User;Amount\nann;3\nbob;4\n")?;
///
/// let mut source = ReadFiles::new(folder.path().as_os_str().as_encoded_bytes());
/// let amount = Field::new("amount", DataType::Int64, false);
/// source.decoding.schema = Some(Arc::new(Schema::new(vec![amount])));
/// source.follow = false;
///
/// let (mut reader, mut batches) = (source.open(None)?, Vec::new());
/// let budget = Budget { records: 9, time: Duration::from_secs(1) };
/// while reader.read(&mut batches, budget)? != ReadStatus::Finished {}
/// assert_eq!(batches[0].value.rows.num_rows(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
// It has no `Debug`, which would show the secrets.
#[derive(Clone)]
#[non_exhaustive]
pub struct ReadFiles {
    /// A pattern of local files, or of a store whose feature is on. A local folder stands for its
    /// files.
    pub pattern: Vec<u8>,
    /// Which of them count. By default, hidden and temporary ones do not.
    pub selection: Selection,
    /// What shows that a file is complete.
    pub settle: Settle,
    /// How bytes become rows.
    pub decoding: Decoding,
    /// Whether a bad row or an unreadable file is handed out. Otherwise it fails the read.
    pub passes_bad_rows: bool,
    /// With `false` the read ends after the files that are there.
    pub follow: bool,
    /// The time between listings. By default it is 1 s, 10 s for an object store, and more where
    /// a listing is slow.
    pub interval: Option<Duration>,
    /// Whether a file that has changed is read again, from its start (`true`).
    pub match_updated_files: bool,
    /// Whether a file is forgotten once it is no longer listed (`true`).
    pub forgets_unlisted: bool,
    /// How much older a row's event time may be than the newest in the files of earlier listings.
    pub out_of_orderness: Duration,
    /// After this long without a file, the watermark follows the clock.
    pub idle_timeout: Option<Duration>,
    /// What becomes of a file that has been read.
    pub after_read: AfterRead,
    /// How many splits share the files (1).
    pub splits: NonZero<u16>,
    /// How to reach S3.
    #[cfg(feature = "s3")]
    pub s3: crate::files::s3::S3Settings,
    /// How to reach Azure.
    #[cfg(feature = "azure")]
    pub azure: crate::files::azure::AzureSettings,
    #[doc(hidden)]
    pub schedule: Option<Schedule>,
    /// Which of the splits this is.
    #[doc(hidden)]
    pub split: Option<u16>,
}

fn misconfigured(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Configuration, message)
}

impl ReadFiles {
    /// Follows `pattern`, and takes each file's format from its suffix.
    pub fn new(pattern: impl Into<Vec<u8>>) -> Self {
        let selection = Selection {
            skip_temporary: true,
            ..Selection::default()
        };
        Self {
            pattern: pattern.into(),
            selection,
            settle: Settle::AtOnce,
            decoding: Decoding::default(),
            passes_bad_rows: false,
            follow: true,
            interval: None,
            match_updated_files: true,
            forgets_unlisted: true,
            out_of_orderness: Duration::ZERO,
            idle_timeout: None,
            after_read: AfterRead::Keep,
            splits: NonZero::<u16>::MIN,
            #[cfg(feature = "s3")]
            s3: Default::default(),
            #[cfg(feature = "azure")]
            azure: Default::default(),
            schedule: None,
            split: None,
        }
    }

    fn decoder(&self) -> Result<Decoder> {
        let decoder = Decoder::new(&self.decoding)?;
        Format::of_path(&self.pattern)
            .filter(|_| self.decoding.format.is_none())
            .map_or(Ok(()), |format| decoder.check(format))?;
        Ok(decoder)
    }
}

impl UnboundedSource for ReadFiles {
    type Mark = ReadFilesMark;
    type Reader = FilesReader;

    fn validate(&self) -> Result<()> {
        Glob::new(&self.pattern)?;
        self.selection.validate()?;
        crate::files::storage::check_pattern(&self.pattern)?;
        removal::check_folder(self)?;
        self.decoder().map(drop)
    }

    fn state_id(&self) -> Option<String> {
        let whole = format!("rows of {}", pattern_id(&self.pattern));
        Some(match self.split {
            Some(index) => format!("{whole} {}/{}", u32::from(index) + 1, self.splits),
            None => whole,
        })
    }

    /// It makes as many as [`Self::splits`] says: each has to find its mark in the next run.
    fn split(&self, _desired: usize) -> Result<Vec<Self>> {
        let split = |index| Self {
            split: Some(index),
            ..self.clone()
        };
        Ok(match self.splits.get() {
            1 => Vec::new(),
            count => (0..count).map(split).collect(),
        })
    }

    fn open(&self, mark: Option<ReadFilesMark>) -> Result<FilesReader> {
        self.validate()?;
        FilesReader::open(self, mark)
    }
}
