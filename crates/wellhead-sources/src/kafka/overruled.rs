//! Says so when a stored offset counts instead of the start that the user gave.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;

use wellhead_core::watch::KeyHash;

use super::client::{Client, lock};
use super::mark::Offsets;
use super::{KafkaSource, Start};

/// The splits that have had a reader since they were made. A later reader's mark is of the same
/// run. The source itself cannot hold this, because Beam makes it anew for each reader.
static OPENED: Mutex<BTreeSet<u128>> = Mutex::new(BTreeSet::new());

fn key_of(split: &KafkaSource) -> u128 {
    KeyHash::Murmur3.of(split.split.as_deref().unwrap_or_default())
}

/// Notes that a run begins with this split.
pub(super) fn begin_run(split: &KafkaSource) {
    lock(&OPENED).remove(&key_of(split));
}

/// Warns, for a run's first reader, if any of its `offsets` is not where `source.start` lies. They
/// are those of a mark, or else of a first run.
pub(super) fn warn(source: &KafkaSource, client: &Client, offsets: &Offsets, has_mark: bool) {
    let Some(start) = source
        .start
        .filter(|start| *start != Start::Earliest || source.is_start_explicit)
        .filter(|_| lock(&OPENED).insert(key_of(source)))
    else {
        return;
    };
    let until = Instant::now() + client.properties.survey_timeout;
    let mut stored: BTreeSet<_> = offsets.keys().cloned().collect();
    if !has_mark {
        let of_group = source.from_group.then(|| client.committed(&stored, until));
        let of_group = of_group.and_then(Result::ok).unwrap_or_default();
        stored.retain(|id| of_group.contains_key(id));
    }
    // A leader that does not answer is no reason to fail, or to keep quiet.
    let asked = start.offsets(client, &stored, until).unwrap_or_default();
    stored.retain(|id| asked.get(id) != offsets.get(id));
    let Some((id, offset)) = stored.first().and_then(|id| offsets.get_key_value(id)) else {
        return;
    };
    let given = match start {
        Start::Earliest => "The start \"earliest\"",
        Start::Latest => "The start \"latest\"",
        Start::Time(_) => "The start time (start_read_time, or --start)",
    };
    let (whose, remedy) = match has_mark {
        true => ("stored offset", "use a new state, or no savepoint"),
        false => ("group's offset", "use a new group"),
    };
    let instead = asked
        .get(id)
        .map_or_else(String::new, |asked| format!(", not at {asked}"));
    let others = match stored.len() - 1 {
        0 => String::new(),
        more => format!(" The same goes for {more} more partition(s)."),
    };
    log::warn!(
        "{given} is ignored, because the {whose} counts: {id} carries on at offset \
         {offset}{instead}.{others} To start there all the same, {remedy}."
    );
}
