//! What is known of one file, under whatever names it goes by.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wellhead_core::read::CheckpointMark;
use wellhead_core::state::{seal, unseal};
use wellhead_core::{Result, Timestamp};

use super::content::Anchor;
use super::event_time::FileTimes;
use super::listing::{Candidate, Identity, Stamp, family_of};
use super::records::{End, Excess};

/// A rotated or deleted file has to be still for this long before it counts as finished. Its writer
/// may not have opened the new one yet.
pub(super) const ROTATION_WAIT: Duration = Duration::from_secs(5);

/// The part of a [`Track`] that is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) path: Vec<u8>,
    /// `None` once the file with that identity has other content.
    pub(super) identity: Option<Identity>,
    /// How far it has been read.
    pub(super) anchor: Anchor,
    pub(super) excess: Excess,
    /// The end of its first record, and a place that any copy of it reaches. A copy that was made
    /// before a truncation may lack the lines that were read in between.
    pub(super) first: Anchor,
    pub(super) earlier: Anchor,
    /// Whether it has been rotated, and so will soon be written no more.
    pub(super) is_retired: bool,
    /// The size of an archive that has been read to its end, or is not to be read.
    pub(super) finished: Option<u64>,
    /// In how many scans in a row it was not found.
    pub(super) misses: u8,
}

impl Place {
    /// Whether anything would be repeated if it were forgotten.
    pub(super) fn has_content(&self) -> bool {
        self.anchor.offset > 0 || self.finished.is_some()
    }
}

#[derive(Debug)]
pub(super) struct Track {
    pub(super) place: Place,
    /// Kept open so that a deleted file can be read to its end.
    pub(super) file: Option<Arc<File>>,
    /// As of the last scan. `None` while there is nothing to read from.
    pub(super) stamp: Option<Stamp>,
    /// When a scan last found it changed or gone.
    pub(super) changed: Instant,
    /// When its last miss was counted.
    pub(super) missed: Option<Instant>,
    /// Its stamp when it was last read to its end, and how sure that end was.
    pub(super) drained: Option<(Stamp, End)>,
    pub(super) is_gzip: bool,
    pub(super) times: Option<FileTimes>,
}

impl Track {
    pub(super) fn new(place: Place) -> Self {
        Self {
            place,
            file: None,
            stamp: None,
            changed: Instant::now(),
            missed: None,
            drained: None,
            is_gzip: false,
            times: None,
        }
    }

    pub(super) fn note_stamp(&mut self, stamp: Option<Stamp>) {
        if self.stamp != stamp {
            (self.stamp, self.changed) = (stamp, Instant::now());
        }
    }

    /// Notes that `file` has its content.
    pub(super) fn found_at(&mut self, file: &Candidate) {
        let place = &mut self.place;
        if place.path != file.path {
            place.is_retired = !file.matches || family_of(&file.path) != file.path;
            place.path.clone_from(&file.path);
        } else if place.misses > 0 {
            place.is_retired = !file.matches;
        }
        if place.identity != Some(file.identity) {
            (place.identity, self.file, self.drained) = (Some(file.identity), None, None);
        }
        (place.misses, self.missed) = (0, None);
        self.note_stamp(Some(file.stamp));
    }

    /// How sure its end is. `quiet` is how long a multi-line record waits.
    pub(super) fn end(&self, quiet: Duration) -> End {
        let by_its_own_time = self.stamp.and_then(|stamp| stamp.modified.elapsed().ok());
        let still = self
            .changed
            .elapsed()
            .max(by_its_own_time.unwrap_or_default());
        if self.place.is_retired && still >= ROTATION_WAIT {
            End::Final
        } else if still >= quiet {
            End::Quiet
        } else {
            End::Open
        }
    }

    /// Whether reading it could give anything.
    pub(super) fn is_ready(&self, quiet: Duration) -> bool {
        let Some(stamp) = self
            .stamp
            .filter(|stamp| self.place.finished != Some(stamp.size))
        else {
            return false;
        };
        self.drained
            .is_none_or(|(then, end)| then != stamp || (end < End::Final && end < self.end(quiet)))
    }

    /// About how many bytes are left, or for an archive that has not been read to its end, its size.
    pub(super) fn backlog(&self, quiet: Duration) -> u64 {
        match self.stamp {
            Some(stamp) if self.is_gzip && self.is_ready(quiet) => stamp.size,
            Some(stamp) if !self.is_gzip && self.place.finished.is_none() => {
                stamp.size.saturating_sub(self.place.anchor.offset)
            }
            _ => 0,
        }
    }
}

/// By a number that lasts as long as the reader.
pub(super) type Tracks = BTreeMap<u64, Track>;

/// How far each file has been read. It takes about 100 bytes and the path for each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TailMark {
    pub(super) places: Vec<Place>,
    /// The latest event time that was parsed.
    pub(super) newest: Option<Timestamp>,
}

impl CheckpointMark for TailMark {
    fn encode(&self) -> Result<Vec<u8>> {
        seal(self)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        unseal(bytes)
    }
}
