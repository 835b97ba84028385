//! Keeps a file back until its writer is done with it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wellhead_core::watch::KeyHash;
use wellhead_core::{Result, Timestamp};

use super::lister::WHOLE_SECONDS;
use super::{Found, Lister, name_start};

/// What shows that a file is complete.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settle {
    /// Its being there.
    #[default]
    AtOnce,
    /// Its size and modification time have been still for this long.
    After(Duration),
    /// Its folder has a file of this name, such as `_SUCCESS`. The marker itself is not emitted.
    Marker(Vec<u8>),
}

/// A file as it was when it last changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    size: u64,
    modified: Timestamp,
    since: Timestamp,
}

/// The files that have yet to settle, by the hashes of their paths.
pub(crate) type Unsettled = BTreeMap<u128, Sighting>;

/// The settling of one poll.
pub(crate) struct Settling<'a, L: ?Sized> {
    settle: &'a Settle,
    lister: &'a L,
    now: Timestamp,
    /// What the last poll left, less the files that this one has emitted.
    before: Unsettled,
    after: Unsettled,
    /// Whether each folder that was asked about has its marker.
    marked: HashMap<Vec<u8>, bool>,
}

/// The latest moment that the storage may have dated `time`.
fn latest_moment(time: Timestamp) -> Timestamp {
    match time.micros() % 1_000_000 {
        0 => time + WHOLE_SECONDS,
        _ => time,
    }
}

impl<'a, L: Lister + ?Sized> Settling<'a, L> {
    pub(crate) fn new(
        settle: &'a Settle,
        lister: &'a L,
        now: Timestamp,
        before: Unsettled,
    ) -> Self {
        Self {
            settle,
            lister,
            now,
            before,
            after: Unsettled::new(),
            marked: HashMap::new(),
        }
    }

    /// Whether the folder of `path` is complete. Ask before describing the file, so that its size is
    /// the final one.
    pub(crate) fn is_marked(&mut self, path: &[u8]) -> Result<bool> {
        let Settle::Marker(marker) = self.settle else {
            return Ok(true);
        };
        let (folder, name) = path.split_at(name_start(path));
        if name == marker {
            return Ok(false);
        }
        if let Some(&marked) = self.marked.get(folder) {
            return Ok(marked);
        }
        let marked = self.lister.exists(&[folder, marker].concat())?;
        self.marked.insert(folder.to_vec(), marked);
        Ok(marked)
    }

    /// Whether a file that has not been emitted has been still for long enough.
    pub(crate) fn is_still<F>(&mut self, path: &[u8], found: &Found<F>) -> bool {
        let &Settle::After(wait) = self.settle else {
            return true;
        };
        let key = KeyHash::Murmur3.of(path);
        let since = match self.before.get(&key) {
            Some(last) if (last.size, last.modified) == (found.size, found.modified) => last.since,
            // Polls may be hours apart, so only the storage can tell when it changed.
            _ => found.changed.map_or(self.now, latest_moment),
        };
        // The storage's clock may be ahead, or this one may have been set back.
        let since = since.min(self.now);
        let (size, modified) = (found.size, found.modified);
        self.after.insert(
            key,
            Sighting {
                size,
                modified,
                since,
            },
        );
        self.now.since(since) >= wait
    }

    /// Forgets a file that is being emitted.
    pub(crate) fn emitted(&mut self, path: &[u8]) {
        if !self.after.is_empty() || !self.before.is_empty() {
            let key = KeyHash::Murmur3.of(path);
            self.before.remove(&key);
            self.after.remove(&key);
        }
    }

    /// The files that have yet to settle. After a `partial` listing, those that it missed are among
    /// them.
    pub(crate) fn finish(mut self, partial: bool) -> Unsettled {
        if !partial {
            return self.after;
        }
        self.before.append(&mut self.after);
        self.before
    }
}
