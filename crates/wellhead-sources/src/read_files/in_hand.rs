//! Reads the files of a listing, one after another, and notes how far each has come.

use std::sync::Arc;

use wellhead_core::{Error, Result};
use wellhead_formats::arrow_array::RecordBatch;
use wellhead_formats::arrow_schema::Schema;
use wellhead_formats::{BadRow, Decoded, Decoder, FileDecoder, Input, Place};

use super::listing::Listed;
use super::mark::{Begun, Progress, Seen};
use super::misconfigured;
use super::storage::OpenFile;
use super::warnings::Warnings;
use crate::files::storage::Storage;
use crate::files::{Fault, Version, as_path};

/// The error that a bad row is, unless it is passed on.
pub(super) fn failure_of(path: &[u8], row: &BadRow) -> Error {
    let line = row
        .line
        .map_or(String::new(), |line| format!(", line {line}"));
    misconfigured(format!(
        "cannot read {:?}{line}: {}",
        as_path(path),
        row.error
    ))
}

/// All that is left of a file, as one bad row.
pub(super) fn unreadable(row: BadRow) -> Decoded {
    Decoded {
        rows: RecordBatch::new_empty(Arc::new(Schema::empty())),
        times: Vec::new(),
        bad: vec![row],
        is_last: true,
    }
}

/// A file that is open.
pub(super) struct InHand {
    pub(super) file: Listed,
    input: Arc<OpenFile>,
    /// `None` for an empty file, which has no rows in any format.
    decoder: Option<Result<FileDecoder, BadRow>>,
    begun: Begun,
}

impl InHand {
    /// Opens it at its start.
    pub(super) fn open(storage: &Storage, decoder: &Decoder, file: &Listed) -> Result<Self, Fault> {
        let begun = Begun {
            path: file.path.clone(),
            version: Version::strict(&file.found),
            id_of_places: decoder.id_of_places(&file.path),
            place: Place::default(),
            stays: false,
        };
        Self::open_at(storage, decoder, file, begun)
    }

    /// Opens it where this very version was left, or else at its start.
    pub(super) fn resume(
        storage: &Storage,
        decoder: &Decoder,
        file: &Listed,
        progress: &Progress,
        warnings: &mut Warnings,
    ) -> Result<Self, Fault> {
        let why = match (progress.begun.get(&file.key), progress.seen.get(&file.key)) {
            (Some(begun), _) if begun.version != Version::strict(&file.found) => {
                "has changed since some of its rows were read"
            }
            (Some(begun), _) if begun.id_of_places != decoder.id_of_places(&file.path) => {
                "was begun with other settings"
            }
            (Some(begun), _) => return Self::open_at(storage, decoder, file, begun.clone()),
            (None, Some(Seen::Stays(_))) => "has changed since it was read",
            _ => return Self::open(storage, decoder, file),
        };
        let opened = Self::open(storage, decoder, file)?;
        let what = format!("{why}, so it is read again from its start.");
        warnings.warn("again", &file.path, what);
        Ok(opened)
    }

    fn open_at(
        storage: &Storage,
        decoder: &Decoder,
        file: &Listed,
        begun: Begun,
    ) -> Result<Self, Fault> {
        let input = storage.open(file)?;
        let bytes: Arc<dyn Input> = Arc::clone(&input) as _;
        let decoder = (file.found.size > 0).then(|| decoder.open(&file.path, &bytes, begun.place));
        input.check()?;
        Ok(Self {
            file: file.clone(),
            input,
            decoder,
            begun,
        })
    }

    /// Up to `most` rows. After a fault, or a bad row that it does not pass, it is of no more use.
    pub(super) fn next(
        &mut self,
        most: usize,
        passes_bad_rows: bool,
    ) -> Result<Option<Decoded>, Fault> {
        let decoded = match &mut self.decoder {
            None => return Ok(None),
            Some(Err(row)) => Decoded {
                is_last: passes_bad_rows,
                ..unreadable(row.clone())
            },
            Some(Ok(decoder)) => {
                let decoded = decoder.next(most, passes_bad_rows);
                self.input.check()?;
                self.begun.place = decoder.place();
                decoded
            }
        };
        self.begun.stays |= passes_bad_rows && decoded.bad.iter().any(|row| !row.is_whole);
        Ok(Some(decoded))
    }

    /// Why it cannot be read at all, if so. Other settings may well read it.
    pub(super) fn refusal(&self) -> Option<BadRow> {
        let refusal = self.decoder.as_ref()?.as_ref().err();
        refusal
            .filter(|_| self.begun.place == Place::default())
            .cloned()
    }

    pub(super) fn note_place(&self, progress: &mut Progress) {
        if self.begun.place != Place::default() {
            progress
                .change()
                .begun
                .insert(self.file.key, self.begun.clone());
        }
    }

    /// Notes that it was read to its end, and gives it back if it is to be removed.
    pub(super) fn finish(
        self,
        removes: bool,
        progress: &mut Progress,
        warnings: &mut Warnings,
    ) -> Option<Listed> {
        let (stored, file) = (progress.change(), self.file);
        stored.begun.remove(&file.key);
        warnings.counts.files += 1;
        if removes && !self.begun.stays {
            stored
                .seen
                .insert(file.key, Seen::ToRemove(self.begun.version));
            return Some(file);
        }
        if removes {
            warnings.warn(
                "stays",
                &file.path,
                "could not be read whole, so after_read leaves it.",
            );
        }
        stored
            .seen
            .insert(file.key, Seen::Stays(Version::loose(&file.found)));
        None
    }

    /// About how many bytes have yet to be read.
    pub(super) fn left(&self) -> u64 {
        self.input.left()
    }
}
