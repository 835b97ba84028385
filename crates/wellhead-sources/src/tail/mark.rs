//! What is stored of each file.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use wellhead_core::read::CheckpointMark;
use wellhead_core::state::{seal, unseal};
use wellhead_core::{Result, Timestamp};

use super::content::Anchor;
use super::event_time::FileTimes;
use super::listing::Identity;
use super::records::{Endings, Excess};

/// Where a file is, and how far it has been read. The first version of the mark had only this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) path: Vec<u8>,
    /// `None` once the file with that identity has other content.
    pub(super) identity: Option<Identity>,
    /// How far it has been read.
    pub(super) anchor: Anchor,
    pub(super) excess: Excess,
    /// The end of its first line, and a place that any copy of it reaches. A copy that was made
    /// before a truncation may lack the lines that were read in between.
    pub(super) first: Anchor,
    pub(super) earlier: Anchor,
    /// Whether it has been rotated, and so will soon be written no more.
    pub(super) is_retired: bool,
    /// The size of an archive that has been read to its end, or is not to be read.
    pub(super) finished: Option<u64>,
    /// Not zero if the file is gone, and no more is to be said of that.
    pub(super) misses: u8,
}

/// What else was seen of a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Details {
    /// The path by which the pattern asks for its log, if that is not its own.
    pub(super) origin: Option<Vec<u8>>,
    /// Where its log's path led, if that was a link.
    pub(super) target: Option<Vec<u8>>,
    /// Whether the pattern asked for its own path.
    pub(super) is_asked: bool,
    /// Its first bytes, read or not. They are set once it is known to be no copy of another file.
    pub(super) seen: Anchor,
    /// The end of the last copy of it that was compared with it.
    pub(super) copied: Anchor,
    /// How many bytes it was known to have, and when it was last modified, in microseconds.
    pub(super) size: u64,
    pub(super) modified: i64,
    pub(super) is_packed: bool,
    /// Whether it had not been written for so long that nothing more was to be expected.
    pub(super) is_dormant: bool,
    /// Its size when it was taken for a copy by its content alone. A copy does not grow, and a file
    /// that does may well be this job's own output.
    pub(super) limit: Option<u64>,
    pub(super) endings: Endings,
    pub(super) times: Option<FileTimes>,
}

/// How far each file has been read. It takes about 130 bytes and the path for each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TailMark {
    pub(super) places: Arc<[Place]>,
    /// The latest event time that was parsed.
    pub(super) newest: Option<Timestamp>,
    /// One for each place, or none in the first version.
    #[serde(default)]
    pub(super) details: Arc<[Details]>,
    /// The pattern's folder, when it last had files.
    #[serde(default)]
    pub(super) root: Option<Identity>,
    /// When the first run began.
    #[serde(default)]
    pub(super) began: Option<Timestamp>,
    /// An idle reader gives one mark again and again.
    #[serde(skip)]
    pub(super) encoded: Arc<OnceLock<Vec<u8>>>,
}

impl CheckpointMark for TailMark {
    fn encode(&self) -> Result<Vec<u8>> {
        if let Some(encoded) = self.encoded.get() {
            return Ok(encoded.clone());
        }
        seal(self).map(|encoded| self.encoded.get_or_init(|| encoded).clone())
    }

    /// The first version ends where the details begin, so neither can be taken for the other.
    fn decode(bytes: &[u8]) -> Result<Self> {
        unseal(bytes).or_else(|error| {
            let (places, newest) = unseal(bytes).map_err(|_| error)?;
            Ok(Self {
                places,
                newest,
                details: Arc::default(),
                root: None,
                began: None,
                encoded: Arc::default(),
            })
        })
    }
}
