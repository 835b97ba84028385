//! Commits the files of a job in the same transaction as the positions that they cover.
//!
//! The order is always: stage, record, publish, acknowledge. A restart publishes what was recorded,
//! and deletes what was only staged.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use wellhead_core::state::CommitPolicy;
use wellhead_core::{Result, Timestamp};
use wellhead_sources::write_files::{StagedWriter, WriteFiles};

use super::Session;
use crate::state::file::refusal;
use crate::state::files::Committed;
use crate::system::{fresh_ticket, now};

/// Keeps a short `roll_interval` from making the turns of an idle source spin.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

/// One `WriteFiles`.
pub(super) struct Output {
    writer: Arc<StagedWriter>,
    /// As in a [`Guarantee`](wellhead_core::state::Guarantee).
    is_by_window: bool,
}

impl Drop for Output {
    fn drop(&mut self) {
        self.writer.close();
    }
}

/// What can be committed at this moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    /// All that the ledger releases. No open file has rows of that.
    Positions,
    /// The same, together with the files.
    PositionsAndFiles,
    /// Only turns that had no records, because files are still taking rows.
    EmptyTurns,
}

/// Warns of a file that is set aside instead.
fn path_to_emit(writer: usize, file: &Committed) -> Option<(usize, String)> {
    if !file.file.is_set_aside() {
        return Some((writer, file.path()));
    }
    log::warn!(
        "An endless run had closed a window before it was cut off, and this run has results for it \
         again. They are set aside in {:?}. They repeat that run's, unless records have come for \
         the window since.",
        file.path()
    );
    None
}

impl<A> Session<A> {
    /// Has the commits of this run cover the files of these writers, each of which may go by window.
    /// It first finishes what the last run left of them.
    pub fn write_files(&mut self, all: Vec<(WriteFiles, bool)>) -> Result<Vec<Arc<StagedWriter>>> {
        let local = self.store.state.path.parent().unwrap_or(Path::new("/"));
        for (settings, is_by_window) in all {
            let writer = Arc::new(StagedWriter::open(settings, local)?);
            self.outputs.push(Output {
                writer,
                is_by_window,
            });
        }
        let mut left = std::mem::take(&mut self.store.files);
        let writer_of = |file: &Committed| {
            let mut all = self.outputs.iter().map(|output| &output.writer);
            all.position(|writer| writer.settings().folder == file.folder)
        };
        let mut recovered = Vec::new();
        for (file, writer) in left
            .iter_mut()
            .filter_map(|it| writer_of(it).map(|at| (it, at)))
        {
            self.published.extend(path_to_emit(writer, file));
            if !std::mem::replace(&mut file.is_published, true) {
                self.outputs[writer].writer.recover(&file.file)?;
                recovered.push(&*file);
            }
        }
        self.store.note_published(recovered)?;
        self.store.files = left;
        self.check_files()?;
        if self.outputs.is_empty() {
            return Ok(Vec::new());
        }
        let owner = *self.store.owner.get_or_insert_with(|| fresh_ticket().0);
        for (number, output) in self.outputs.iter().enumerate() {
            output.writer.discard_leftovers(owner)?;
            // A runner drops such windows as late only in a job that commits by the watermark.
            let closed_until = self.store.frontier.filter(|_| output.is_by_window);
            output.writer.start(owner, number, closed_until)?;
        }
        Ok(Vec::from_iter(
            self.outputs.iter().map(|it| Arc::clone(&it.writer)),
        ))
    }

    /// Fails if the last run left a committed file that this one has no writer to publish.
    pub(super) fn check_files(&self) -> Result<()> {
        let Some(left) = self.store.files.iter().find(|file| !file.is_published) else {
            return Ok(());
        };
        Err(refusal(format_args!(
            "the last run with the name {:?} committed the rows of {:?}, and ended before it had \
             published that file. Run the job once more with a WriteFiles to {:?} and this state.",
            self.store.state.name,
            left.path(),
            left.folder
        )))
    }

    /// Whether the job has a `WriteFiles` with this state.
    pub fn writes_files(&self) -> bool {
        !self.outputs.is_empty()
    }

    /// The paths that have been published since the last call, each with the number of its writer.
    pub fn take_published(&mut self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.published)
    }

    /// Counts a bundle as open until [`Self::bundle_committed`], unless files are waiting for the
    /// open ones to end. A file is whole only at a moment when no bundle is adding to it.
    pub fn admit_bundle(&mut self) -> Result<bool> {
        let is_fused = self.policy() == CommitPolicy::Fused;
        let waits = is_fused && self.open_bundles > 0 && self.time_left()? == Some(Duration::ZERO);
        self.open_bundles += usize::from(!waits);
        Ok(!waits)
    }

    /// Notes that the runner has committed a bundle that was admitted.
    pub fn bundle_committed(&mut self) {
        self.open_bundles = self.open_bundles.saturating_sub(1);
    }

    /// The one event time for all records of a bundle whose first turn has `watermark`, if the policy
    /// asks for one. All of them are then in the same window.
    pub fn time_of_bundle(&mut self, watermark: Timestamp) -> Option<Timestamp> {
        self.time_of_reading = self.time_of_reading.max(watermark).max(now());
        (self.policy().stamps_bundles()).then_some(self.time_of_reading)
    }

    /// How soon a turn has to come for files to be closed and their paths emitted on time.
    pub fn longest_pause(&self) -> Duration {
        let all = self.outputs.iter().map(|output| &output.writer);
        let has_files = all.clone().any(|it| !matches!(it.time_left(), Ok(None)));
        let waits = has_files || !self.ledger.is_empty() || !self.published.is_empty();
        let shortest = all.map(|writer| writer.settings().roll_interval).min();
        (shortest.filter(|_| waits)).map_or(Duration::MAX, |it| it.max(SHORTEST_PAUSE))
    }

    /// Whether files that do not go by window have rows.
    pub(super) fn holds_rows(&self) -> Result<bool> {
        Ok(self.time_left()?.is_some())
    }

    /// Until the next of the files that do not go by window is to be closed, if there is one.
    fn time_left(&self) -> Result<Option<Duration>> {
        let mut least = None;
        for output in &self.outputs {
            let left = output.writer.time_left()?.filter(|_| !output.is_by_window);
            least = least.into_iter().chain(left).min();
        }
        Ok(least.map(|left| left * u32::from(!self.is_stopping)))
    }

    /// That of a writer whose files do not go by window, and have rows.
    pub(super) fn folder_with_rows(&self) -> Option<String> {
        let has_rows =
            |it: &&Output| !it.is_by_window && matches!(it.writer.time_left(), Ok(Some(_)));
        Some(
            self.outputs
                .iter()
                .find(has_rows)?
                .writer
                .settings()
                .folder
                .clone(),
        )
    }

    /// Whether paths have been published that have yet to be emitted.
    pub fn has_published(&self) -> bool {
        !self.published.is_empty()
    }

    /// The watermark at which the next window's files are whole.
    pub(super) fn first_window_end(&self) -> Option<Timestamp> {
        let all = self.outputs.iter();
        all.filter_map(|it| it.writer.first_window_end()).min()
    }

    pub(super) fn readiness(&self) -> Result<Readiness> {
        let left = self.time_left()?;
        let is_due = match self.policy() {
            _ if !self.writes_files() => return Ok(Readiness::Positions),
            CommitPolicy::End => return Ok(Readiness::EmptyTurns),
            CommitPolicy::Fused => left == Some(Duration::ZERO) && self.open_bundles == 0,
            CommitPolicy::Watermark { .. } => {
                left == Some(Duration::ZERO)
                    || (self.first_window_end()).is_some_and(|end| end <= self.ledger.watermark())
            }
        };
        Ok(match left {
            _ if is_due => Readiness::PositionsAndFiles,
            Some(_) => Readiness::EmptyTurns,
            None => Readiness::Positions,
        })
    }

    /// Closes the files of each writer. One that goes by window keeps those that `watermark` has not
    /// passed.
    pub(super) fn close_files(&self, watermark: Option<Timestamp>) -> Result<Vec<Vec<Committed>>> {
        let closed = self.outputs.iter().map(|output| {
            let files = (output.writer).take(watermark.filter(|_| output.is_by_window))?;
            Ok(Vec::from_iter(files.into_iter().map(|file| Committed {
                folder: output.writer.settings().folder.clone(),
                file,
                is_published: false,
            })))
        });
        closed.collect()
    }

    /// Takes the result of [`Self::close_files`], once that is recorded.
    pub(super) fn publish(&mut self, mut recorded: Vec<Vec<Committed>>) -> Result<()> {
        for (output, files) in self.outputs.iter().zip(&mut recorded) {
            (output.writer).publish(&Vec::from_iter(files.iter().map(|it| it.file.clone())))?;
            files.iter_mut().for_each(|it| it.is_published = true);
        }
        (self.store).note_published(recorded.iter().flatten().collect())?;
        for (number, files) in recorded.iter().enumerate() {
            self.outputs[number].writer.settle();
            (self.published).extend(files.iter().filter_map(|file| path_to_emit(number, file)));
        }
        Ok(())
    }
}
