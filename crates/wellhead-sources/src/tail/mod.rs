//! Follows log files through their rotations, and reads each line once.

mod container;
mod content;
mod copies;
mod event_time;
mod fit;
mod head;
mod listing;
mod losses;
mod mark;
mod names;
mod newcomers;
mod reader;
mod records;
mod scan;
mod seek;
mod text;
mod track;
mod visit;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use wellhead_core::read::UnboundedSource;
use wellhead_core::{Error, ErrorKind, Result};

use crate::files::Selection;

pub use bytes::Bytes;
pub use event_time::LineTime;
#[doc(hidden)]
pub use head::Head;
pub use mark::TailMark;
pub use reader::TailReader;

/// A line, or several that belong together, without the last line ending.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// Where its file was when it was read.
    pub path: Arc<Path>,
    /// The place of its first byte in the file, after unpacking.
    pub offset: u64,
    /// Valid UTF-8, unless the source has no encoding. It may share up to 64 kB with its neighbours,
    /// so copy it to keep it for long.
    pub text: Bytes,
    /// Whether it was longer than the limit, and has lost the rest.
    pub is_cut: bool,
    /// Whether bytes that are invalid in the encoding were replaced with U+FFFD.
    pub has_replacements: bool,
    /// Whether no time could be parsed from it, so that it got that of the line before.
    pub lacks_time: bool,
    #[doc(hidden)]
    pub head: Option<Arc<Head>>,
}

/// Reads the lines of the local files that match a pattern, as they are written.
///
/// It is one split, because a rotation moves lines from one name to another.
///
/// ```
/// use std::time::Duration;
/// use wellhead_core::read::{Budget, UnboundedReader, UnboundedSource};
/// use wellhead_sources::tail::TailFiles;
///
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("app.log");
/// std::fs::write(&path, "started\nstill wri")?;
///
/// let mut reader = TailFiles::new(path.as_os_str().as_encoded_bytes()).open(None)?;
/// let mut lines = Vec::new();
/// reader.read(&mut lines, Budget { records: 9, time: Duration::from_secs(1) })?;
/// assert_eq!((lines.len(), &lines[0].value.text[..]), (1, &b"started"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TailFiles {
    /// The files to follow.
    pub pattern: Vec<u8>,
    /// Which of them count.
    pub selection: Selection,
    /// Whether a first run leaves out what the files already hold.
    pub from_end: bool,
    /// With `false` the read ends once it has caught up.
    pub follow: bool,
    /// The name of the encoding of files without a byte-order mark, or `None` for raw bytes.
    pub encoding: Option<String>,
    /// Whether invalid bytes are an error. Otherwise they are replaced.
    pub strict: bool,
    /// A longer record is cut. Reading takes up to about six times as much memory.
    pub max_line_bytes: usize,
    /// A regular expression for the start of a record. Other lines belong to the record before.
    pub multiline_start: Option<String>,
    /// How long a file has to be still before its last multi-line record counts as complete.
    pub multiline_timeout: Duration,
    /// How long a file has to be still before a last line that has no ending counts as complete.
    /// With `None` that takes a rotation.
    pub line_ending_timeout: Option<Duration>,
    /// How to find a line's event time. With `None` it is the time of reading.
    pub time: Option<LineTime>,
    /// Whether the files are the logs of containers, in CRI's format or in Docker's. A line is then
    /// what the program wrote, with its parts joined.
    pub container_logs: bool,
    /// Whether each line comes with the first ones of its file.
    #[doc(hidden)]
    pub keeps_heads: bool,
    /// Whether a record may be many lines of ASCII with the LFs between them, for a caller that only
    /// prints them.
    #[doc(hidden)]
    pub gives_runs: bool,
}

impl TailFiles {
    /// Follows UTF-8 files from their beginning, and cuts lines at 10 MiB.
    pub fn new(pattern: impl Into<Vec<u8>>) -> Self {
        Self {
            pattern: pattern.into(),
            selection: Selection::default(),
            from_end: false,
            follow: true,
            encoding: Some("utf-8".into()),
            strict: false,
            max_line_bytes: 10 << 20,
            multiline_start: None,
            multiline_timeout: Duration::from_secs(2),
            line_ending_timeout: None,
            time: None,
            container_logs: false,
            keeps_heads: false,
            gives_runs: false,
        }
    }
}

fn misconfigured(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Configuration, message)
}

impl UnboundedSource for TailFiles {
    type Mark = TailMark;
    type Reader = TailReader;

    fn validate(&self) -> Result<()> {
        TailReader::new(self).map(drop)
    }

    fn state_id(&self) -> Option<String> {
        Some(format!(
            "lines of {}",
            crate::files::pattern_id(&self.pattern)
        ))
    }

    fn open(&self, mark: Option<TailMark>) -> Result<TailReader> {
        Ok(TailReader::new(self)?.resumed(mark))
    }
}
