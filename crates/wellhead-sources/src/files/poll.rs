//! The poll function over files: what makes one new, its event time, and the watermark.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use wellhead_core::state::{seal, unseal};
use wellhead_core::watch::{PollFn, Promise, Round};
use wellhead_core::{Error, ErrorKind, Result, Timestamp};

use super::settle::{Settling, Unsettled};
use super::{Found, Lister, Selection, Settle};

/// What makes a file new, and which event time it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Novelty {
    /// Its path. It gets the time of the poll.
    Path,
    /// Its path and modification time. It gets the time of the poll.
    Modification,
    /// Its path and modification time, which is also its event time. For the timestamp cursor.
    ModificationTime,
}

/// Whether a poll may match nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EmptyMatch {
    /// It may.
    Allow,
    /// It may if the pattern has a `*`.
    AllowIfWildcard,
    /// It is an error.
    Disallow,
}

/// Polls a file pattern.
///
/// ```
/// use std::time::Duration;
/// use wellhead_sources::files::{LocalFiles, MatchFiles, Settle};
///
/// let mut files = MatchFiles::new(LocalFiles::default());
/// files.settle = Settle::After(Duration::from_secs(5));
/// files.selection.skip_temporary = true;
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct MatchFiles<L> {
    /// Lists the files.
    pub lister: L,
    /// What makes a file new.
    pub novelty: Novelty,
    /// Whether a poll may match nothing.
    pub empty: EmptyMatch,
    /// Which of the pattern's files count.
    pub selection: Selection,
    /// What shows that a file is complete. Under the timestamp cursor a marker would skip the files
    /// of a folder that gets it late.
    pub settle: Settle,
}

/// What one poll leaves for the next, as its cursor.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Memory {
    unsettled: Unsettled,
    /// Under the timestamp cursor: how many files were not kept back, and when the last of them
    /// changed. A retired key proves nothing, so these are what shows that an old file has arrived.
    census: Option<(usize, Timestamp)>,
}

fn key_with_time(path: &[u8], modified: Timestamp) -> Vec<u8> {
    [path, &modified.micros().to_le_bytes()].concat()
}

impl Novelty {
    /// The id in a state file of a watch over `pattern`, or with `None` over any patterns.
    #[doc(hidden)]
    pub fn state_id(self, pattern: Option<&[u8]>) -> String {
        let updates = if self == Self::Path {
            ""
        } else {
            " and their updates"
        };
        let matching = pattern.map(|pattern| format!(" matching {}", pattern_id(pattern)));
        format!("files{updates}{}", matching.unwrap_or_default())
    }
}

/// A relative pattern counts with the working folder: elsewhere it would match other files.
pub(crate) fn pattern_id(pattern: &[u8]) -> String {
    let pattern = String::from_utf8_lossy(pattern);
    if pattern.starts_with('/') || pattern.contains("://") {
        return pattern.into_owned();
    }
    format!(
        "{pattern} in {}",
        std::env::current_dir().unwrap_or_default().display()
    )
}

impl<L: Lister> MatchFiles<L> {
    /// Emits each path once, as soon as it is there.
    pub fn new(lister: L) -> Self {
        Self {
            lister,
            novelty: Novelty::Path,
            empty: EmptyMatch::Allow,
            selection: Selection::default(),
            settle: Settle::AtOnce,
        }
    }

    /// Offers files under the timestamp cursor, and gives the watermark.
    fn offer_by_time(
        files: Vec<(Vec<u8>, Found<L::File>)>,
        settling: &mut Settling<'_, L>,
        census: &mut Option<(usize, Timestamp)>,
        round: &mut Round<'_, L::File>,
    ) -> Timestamp {
        let floor = round.newest().map(|newest| newest - round.lateness());
        let is_open = |path: &[u8], found: &Found<L::File>, round: &Round<'_, L::File>| {
            Some(found.modified) >= floor && !round.has_seen(&key_with_time(path, found.modified))
        };
        // A newer file that went first would move the cursor past one that has yet to settle.
        let unsettled = files
            .iter()
            .filter(|(path, found)| is_open(path, found, round) && !settling.is_still(path, found));
        let held_from = unsettled
            .map(|(_, found)| found.modified)
            .min()
            .unwrap_or(Timestamp::MAX);

        let (count_before, changed_before) = census.unwrap_or((usize::MAX, Timestamp::MAX));
        let (mut count, mut changed, mut newest) = (0, Timestamp::MIN, None);
        let (mut old, mut arrivals) = (0usize, Vec::new());
        for (path, found) in files {
            let open = is_open(&path, &found, round);
            if open && found.modified >= held_from {
                continue;
            }
            (count, old) = (count + 1, old + usize::from(!open));
            changed = changed.max(found.changed.unwrap_or(Timestamp::MIN));
            newest = newest.max(Some(found.modified));
            round.offer(
                &key_with_time(&path, found.modified),
                found.modified,
                || found.file,
            );
            settling.emitted(&path);
            if Some(found.modified) < floor && found.changed > Some(changed_before) {
                arrivals.push(path);
            }
        }
        *census = Some((count, changed));
        let skipped = arrivals.len().max(old.saturating_sub(count_before));
        if skipped > 0 {
            round.note_skipped(skipped);
            let example = arrivals.first().map(|path| String::from_utf8_lossy(path));
            log::warn!(
                "{skipped} file(s){} arrived with a modification time behind the timestamp cursor, \
                 and are skipped. Raise allowed_lateness, or do without the cursor.",
                example.map_or_else(String::new, |path| format!(", such as {path:?},"))
            );
        }
        // While newer files keep turning up, their times are the best reading of the storage's
        // clock. A quiet folder follows the poll time, so that its windows close.
        let clock = newest
            .filter(|_| newest > round.newest())
            .unwrap_or(Timestamp::MAX);
        clock.min(round.time()).min(held_from) - round.lateness()
    }

    fn check_empty(&self, pattern: &[u8]) -> Result<()> {
        match self.empty {
            EmptyMatch::Allow => Ok(()),
            EmptyMatch::AllowIfWildcard if pattern.contains(&b'*') => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Configuration,
                format!(
                    "Empty match for pattern {}. Set empty_match_treatment to ALLOW to wait for \
                     files.",
                    String::from_utf8_lossy(pattern)
                ),
            )),
        }
    }
}

impl<L: Lister> PollFn for MatchFiles<L> {
    type Input = Vec<u8>;
    type Output = L::File;

    fn state_id(&self) -> Option<String> {
        Some(self.novelty.state_id(None))
    }

    fn poll(&self, pattern: &Vec<u8>, round: &mut Round<'_, L::File>) -> Result<Promise> {
        let (now, selected) = (round.time(), self.selection.over(pattern)?);
        let before = round.cursor().map_or(Ok(Memory::default()), unseal)?;
        let mut settling = Settling {
            settle: &self.settle,
            lister: &self.lister,
            now,
            before: &before.unsettled,
            after: Unsettled::new(),
            marked: HashMap::new(),
        };
        let (mut matched, mut by_time) = (false, Vec::new());
        self.lister.list(&selected.listing, &mut |path, describe| {
            if !selected.includes(path) || selected.excludes(path) {
                return Ok(());
            }
            // A path that was seen costs no further call to the storage.
            if self.novelty == Novelty::Path && round.offer_again(path) {
                matched = true;
                return Ok(());
            }
            let marked = settling.is_marked(path)?;
            let Some(found) = describe()? else {
                return Ok(());
            };
            matched = true;
            let key = match self.novelty {
                Novelty::Path => path.to_vec(),
                Novelty::Modification
                    if round.offer_again(&key_with_time(path, found.modified)) =>
                {
                    return Ok(());
                }
                Novelty::Modification => key_with_time(path, found.modified),
                Novelty::ModificationTime => {
                    by_time.extend(marked.then(|| (path.to_vec(), found)));
                    return Ok(());
                }
            };
            if marked && settling.is_still(path, &found) {
                round.offer(&key, now, || found.file);
                settling.emitted(path);
            }
            Ok(())
        })?;
        if !matched {
            self.check_empty(pattern)?;
        }
        let mut census = before.census;
        let watermark = match self.novelty {
            Novelty::ModificationTime => {
                Self::offer_by_time(by_time, &mut settling, &mut census, round)
            }
            Novelty::Path | Novelty::Modification => now,
        };
        let after = Memory {
            unsettled: settling.after,
            census,
        };
        if after != before {
            round.set_cursor(seal(&after)?);
        }
        Ok(Promise::Watermark(watermark))
    }
}
