//! One version of a file, and what can keep it from being read.

use serde::{Deserialize, Serialize};
use wellhead_core::Error;
use wellhead_core::watch::KeyHash;

use super::Found;

/// A hash of what is known of a file. Its bytes are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version([u8; 8]);

impl Version {
    fn of<F>(found: &Found<F>, changed: i64) -> Self {
        let birth = found
            .birth
            .map_or((0, 0), |it| (it.inode, it.time.micros()));
        let facts = [
            &found.size.to_le_bytes()[..],
            &found.modified.micros().to_le_bytes(),
            &found.etag.unwrap_or(0).to_le_bytes(),
            &birth.0.to_le_bytes(),
            &birth.1.to_le_bytes(),
            &changed.to_le_bytes(),
        ];
        Self((KeyHash::Murmur3.of(&facts.concat()) as u64).to_le_bytes())
    }

    /// It stays when the file gets another owner or mode.
    pub(crate) fn loose<F>(found: &Found<F>) -> Self {
        Self::of(found, 0)
    }

    /// It changes with anything that is done to the file, even if its writer sets the time back.
    pub(crate) fn strict<F>(found: &Found<F>) -> Self {
        Self::of(found, found.changed.map_or(0, |time| time.micros()))
    }
}

#[cfg(test)]
#[test]
fn the_bytes_of_a_version_stay() {
    let time = wellhead_core::Timestamp::from_micros;
    let found = Found {
        file: (),
        size: 1,
        modified: time(2),
        changed: Some(time(3)),
        etag: Some(4),
        birth: Some(super::Birth {
            inode: 5,
            time: time(6),
        }),
    };
    let both = [Version::loose(&found), Version::strict(&found)];
    assert_eq!(
        both.map(|it| u64::from_le_bytes(it.0)),
        [6502378849796719608, 12149110323196293601]
    );
}

/// Why the version of a file that was listed cannot be had.
#[derive(Debug)]
pub(crate) enum Fault {
    /// Another has taken its place.
    Changed,
    Gone,
    /// The storage refuses this one file.
    Denied(String),
    Failed(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
