//! The files that take rows, one for each window and subfolder, until they are closed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wellhead_core::{Result, Timestamp};
use wellhead_formats::arrow_schema::Fields;
use wellhead_formats::encode::{Encoder, FileEncoder, Layout, Rows};

use super::staging::{is_at, sync};
use super::{Window, WriteFiles, failure, names};

/// Beyond this, the file that has gone longest without a row is closed.
const MOST_OPEN: usize = 128;
/// What all open files of Parquet together hold in memory.
const BUFFERED_BYTES: usize = 64 << 20;

/// What stands before and after the name of a file that is set aside.
const SET_ASIDE: (&str, &str) = (".wellhead-closed/", ".closed");

/// Rows of one window.
pub struct Batch {
    /// The rows.
    pub rows: Rows,
    /// Their window.
    pub window: Option<Window>,
    /// The fields that their class declares.
    pub own_fields: Option<Fields>,
}

/// A batch that has been checked, with the places of the rows for each subfolder.
pub(super) struct Prepared {
    rows: Rows,
    layout: Layout,
    window: Option<Window>,
    parts: BTreeMap<String, Vec<usize>>,
    /// Whether it goes where no reader of the folder looks.
    pub(super) is_set_aside: bool,
}

impl Batch {
    pub(super) fn prepare(self, encoder: &mut Encoder, settings: &WriteFiles) -> Result<Prepared> {
        let (rows, layout) = encoder.prepare(self.rows, self.own_fields.as_ref())?;
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for row in 0..rows.count() {
            let mut folder = String::new();
            for field in &settings.partition_by {
                folder += &names::folder_for(rows.text_of(row, field)?.as_deref());
                folder.push('/');
            }
            parts.entry(folder).or_default().push(row);
        }
        Ok(Prepared {
            rows,
            layout,
            window: self.window,
            parts,
            is_set_aside: false,
        })
    }
}

/// A whole file that is on the disk, and is not yet published. It is part of a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedFile {
    /// Where it is.
    pub staged: PathBuf,
    /// Its path below the folder, once it is published.
    pub name: String,
    /// Its size.
    pub size: u64,
}

impl StagedFile {
    /// Whether it holds a window that an earlier run has published.
    pub fn is_set_aside(&self) -> bool {
        self.name.starts_with(SET_ASIDE.0)
    }
}

struct OpenFile {
    encoder: FileEncoder<File>,
    layout: Layout,
    staged: PathBuf,
    name: String,
    last_write: Instant,
}

/// Dropping it deletes the files that were not taken.
pub(super) struct OpenFiles {
    staging: PathBuf,
    id: String,
    made: u64,
    max_file_bytes: u64,
    open: BTreeMap<(Option<Window>, String), OpenFile>,
    closed: Vec<(Option<Window>, StagedFile)>,
    /// When the first of the rows came that are still here.
    since: Option<Instant>,
    has_full_file: bool,
}

impl OpenFiles {
    pub(super) fn new(staging: &Path, settings: &WriteFiles) -> Self {
        Self {
            staging: staging.to_owned(),
            id: names::fresh_id(),
            made: 0,
            max_file_bytes: settings.max_file_bytes,
            open: BTreeMap::new(),
            closed: Vec::new(),
            since: None,
            has_full_file: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty() && self.closed.is_empty()
    }

    /// How long it is until a file has taken rows for `interval`. It is zero once one is full.
    pub(super) fn time_left(&self, interval: Duration) -> Option<Duration> {
        let left = self.since.map(|it| interval.saturating_sub(it.elapsed()));
        left.map(|left| left * u32::from(!self.has_full_file))
    }

    /// The ends of the windows that have files.
    pub(super) fn window_ends(&self) -> impl Iterator<Item = Timestamp> {
        let closed = self.closed.iter().map(|it| it.0);
        let all = self.open.keys().map(|key| key.0).chain(closed);
        all.flatten().map(|window| window.end)
    }

    /// After an error, rows are missing from the files.
    pub(super) fn write(&mut self, encoder: &Encoder, batch: &Prepared) -> Result<()> {
        (self.write_parts(encoder, batch)).map_err(|error| failure(&self.staging, error))
    }

    fn write_parts(&mut self, encoder: &Encoder, batch: &Prepared) -> io::Result<()> {
        for (folder, places) in &batch.parts {
            let (key, mut places) = ((batch.window, folder.clone()), &places[..]);
            self.since.get_or_insert_with(Instant::now);
            while !places.is_empty() {
                if (self.open.get(&key)).is_some_and(|file| file.layout != batch.layout) {
                    self.close(&key)?;
                }
                if !self.open.contains_key(&key) {
                    self.begin(&key, encoder, batch)?;
                }
                let share = BUFFERED_BYTES / self.open.len();
                if let Some(file) = self.open.get_mut(&key) {
                    let written = (file.encoder).write(&batch.rows, places, self.max_file_bytes)?;
                    file.encoder.hold_at_most(share)?;
                    (places, file.last_write) = (&places[written..], Instant::now());
                }
                if !places.is_empty() {
                    self.close(&key)?;
                    self.has_full_file = true;
                }
            }
        }
        Ok(())
    }

    fn begin(
        &mut self,
        key: &(Option<Window>, String),
        encoder: &Encoder,
        batch: &Prepared,
    ) -> io::Result<()> {
        let layout = &batch.layout;
        let (before, after) = if batch.is_set_aside {
            SET_ASIDE
        } else {
            ("", "")
        };
        if self.open.len() >= MOST_OPEN
            && let Some((idle, _)) = self.open.iter().min_by_key(|it| it.1.last_write)
        {
            self.close(&idle.clone())?;
        }
        self.made += 1;
        let own = format!("{}-{:06}", self.id, self.made);
        let staged = self.staging.join(format!(".wellhead-{own}.tmp"));
        let begun = encoder.begin(layout, File::create_new(&staged)?);
        let (time, suffix) = (names::time_of(key.0), encoder.suffix(layout));
        let file = OpenFile {
            encoder: begun.inspect_err(|_| _ = fs::remove_file(&staged))?,
            layout: layout.clone(),
            name: format!("{before}{}{time}-{own}{suffix}{after}", key.1),
            staged,
            last_write: Instant::now(),
        };
        self.open.insert(key.clone(), file);
        Ok(())
    }

    fn close(&mut self, key: &(Option<Window>, String)) -> io::Result<()> {
        let Some(OpenFile {
            encoder,
            staged,
            name,
            ..
        }) = self.open.remove(key)
        else {
            return Ok(());
        };
        let finished = encoder.finish().and_then(|file| {
            file.sync_all()?;
            match is_at(&file, &staged) {
                true => Ok(file.metadata()?.len()),
                false => Err(io::Error::other("a file was removed while it took rows")),
            }
        });
        let size = finished.inspect_err(|_| _ = fs::remove_file(&staged))?;
        self.closed.push((key.0, StagedFile { staged, name, size }));
        Ok(())
    }

    /// Closes and gives the files of the windows that end by `end`, or all the files.
    pub(super) fn take(&mut self, end: Option<Timestamp>) -> Result<Vec<StagedFile>> {
        (self.close_until(end)).map_err(|error| failure(&self.staging, error))
    }

    fn close_until(&mut self, end: Option<Timestamp>) -> io::Result<Vec<StagedFile>> {
        let is_wanted =
            |window: Option<Window>| end.is_none_or(|end| window.is_some_and(|it| it.end <= end));
        let keys = self.open.keys().filter(|key| is_wanted(key.0));
        for key in Vec::from_iter(keys.cloned()) {
            self.close(&key)?;
        }
        let wanted = || self.closed.iter().filter(|it| is_wanted(it.0));
        // A record of a file that is missing would pass for that of one that was published.
        wanted().try_for_each(|(_, file)| file.staged.metadata().map(drop))?;
        if wanted().next().is_some() {
            sync(&self.staging)?;
        }
        let taken = self.closed.extract_if(.., |it| is_wanted(it.0));
        let taken = taken.map(|it| it.1).collect();
        if self.is_empty() {
            (self.since, self.has_full_file) = (None, false);
        }
        Ok(taken)
    }

    /// Deletes all the files.
    pub(super) fn clear(&mut self) {
        let open = std::mem::take(&mut self.open).into_values();
        let closed = self.closed.drain(..).map(|it| it.1.staged);
        for staged in open.map(|file| file.staged).chain(closed) {
            _ = fs::remove_file(staged);
        }
        (self.since, self.has_full_file) = (None, false);
    }
}

impl Drop for OpenFiles {
    fn drop(&mut self) {
        self.clear();
    }
}
