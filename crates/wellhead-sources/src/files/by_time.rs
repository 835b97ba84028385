//! Offers files under the timestamp cursor.

use wellhead_core::Timestamp;
use wellhead_core::watch::Round;

use super::settle::Settling;
use super::{Coverage, Found, Lister};

/// How many files were not kept back, and when the last of them changed. A retired key proves
/// nothing, so these are what shows that an old file has arrived.
pub(super) type Census = Option<(usize, Timestamp)>;

/// The files of one listing. They are offered at its end, when it is known how far it can be
/// trusted.
pub(super) struct ByTime<F> {
    floor: Option<Timestamp>,
    census: Census,
    /// The path and the key of each file that is new and not behind the cursor.
    new: Vec<(Vec<u8>, Vec<u8>, Found<F>)>,
    /// How many others there are.
    old: usize,
    latest_change: Timestamp,
    /// Those behind the cursor that have changed since the last census.
    arrivals: Vec<Vec<u8>>,
}

impl<F> ByTime<F> {
    pub(super) fn new(census: Census, round: &Round<'_, F>) -> Self {
        Self {
            floor: round.newest().map(|newest| newest - round.lateness()),
            census,
            new: Vec::new(),
            old: 0,
            latest_change: Timestamp::MIN,
            arrivals: Vec::new(),
        }
    }

    /// Takes a file, with its key unless that was seen.
    pub(super) fn add(
        &mut self,
        path: &[u8],
        key: Option<Vec<u8>>,
        found: Found<F>,
        round: &mut Round<'_, F>,
    ) {
        let is_behind = Some(found.modified) < self.floor;
        let key = match key {
            Some(key) if !is_behind => return self.new.push((path.to_vec(), key, found)),
            key => key,
        };
        let changed = found.changed.unwrap_or(Timestamp::MIN);
        self.old += 1;
        self.latest_change = self.latest_change.max(changed);
        if let Some(key) = key {
            if self.census.is_some_and(|(_, before)| changed > before) {
                self.arrivals.push(path.to_vec());
            }
            // The round drops it, and counts that.
            round.offer(&key, found.modified, || found.file);
        }
    }

    /// Offers the new files, and gives the watermark and the census.
    pub(super) fn offer<L: Lister<File = F>>(
        mut self,
        coverage: &Coverage,
        settling: &mut Settling<'_, L>,
        round: &mut Round<'_, F>,
    ) -> (Timestamp, Census) {
        // A newer file that went first would move the cursor past one that has yet to settle.
        let unsettled =
            (self.new.iter()).filter(|(path, _, found)| !settling.is_still(path, found));
        let held_from = unsettled.map(|(_, _, found)| found.modified).min();
        let held_from = held_from.unwrap_or(Timestamp::MAX);
        let (mut emitted, mut newest) = (0, None);
        for (path, key, found) in self.new.drain(..) {
            if found.modified < held_from {
                emitted += 1;
                newest = newest.max(Some(found.modified));
                let changed = found.changed.unwrap_or(Timestamp::MIN);
                self.latest_change = self.latest_change.max(changed);
                round.offer(&key, found.modified, || found.file);
                settling.emitted(&path);
            }
        }
        // What this listing did not see may be dated this early.
        round.limit_timestamp_cursor(round.time() - coverage.backdating);
        if round.newest() > Some(round.time()) {
            log::warn!(
                "The timestamp cursor lies ahead of the clock, so it is moved back to the present. \
                 Files that are dated later may come a second time."
            );
            return (Timestamp::MIN, None);
        }
        if coverage.gap.is_some() {
            let census = (self.census).map(|(count, changed)| (count + emitted, changed));
            return (Timestamp::MIN, census);
        }
        self.report_skipped(round);
        // While newer files keep turning up, their times are the best reading of the storage's
        // clock. A quiet folder follows the poll time, so that its windows close.
        let clock = newest.filter(|_| newest > round.newest());
        let began = round.time() - coverage.resolution;
        let watermark = clock.unwrap_or(Timestamp::MAX).min(began).min(held_from);
        let census = (self.old + emitted, self.latest_change);
        (watermark - round.lateness(), Some(census))
    }

    fn report_skipped(&self, round: &mut Round<'_, F>) {
        let more = (self.census).map_or(0, |(before, _)| self.old.saturating_sub(before));
        let skipped = self.arrivals.len().max(more);
        if skipped > 0 {
            round.note_skipped(skipped);
            let example = self.arrivals.first();
            let example = example.map(|path| String::from_utf8_lossy(path));
            log::warn!(
                "{skipped} file(s){} arrived with a modification time behind the timestamp cursor, \
                 and are skipped. Raise allowed_lateness, or do without the cursor.",
                example.map_or_else(String::new, |path| format!(", such as {path:?},"))
            );
        }
    }
}
