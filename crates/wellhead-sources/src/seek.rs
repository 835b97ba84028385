//! What moving the mark of Kafka and that of the tailer have in common.

use wellhead_core::Timestamp;

/// Where a partition or a file is to carry on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// At its first record.
    Start,
    /// After its last one.
    End,
    /// At this offset.
    Offset(u64),
    /// At the first record whose time is not before this, or else after the last.
    Time(Timestamp),
}

/// What a seek does to one partition or file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// Which one, for people.
    pub name: String,
    /// The offset at which it would have carried on, or the maximum if it would not have been read.
    pub from: u64,
    /// The one at which it will.
    pub to: u64,
}
