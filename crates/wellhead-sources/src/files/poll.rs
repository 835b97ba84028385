//! The poll function over files: what makes one new, its event time, and the watermark.

use serde::{Deserialize, Serialize};
use wellhead_core::state::{seal, unseal};
use wellhead_core::watch::{Dedup, PollFn, Promise, Round};
use wellhead_core::{Error, ErrorKind, Result};

use super::by_time::{ByTime, Census};
use super::keys::KeyForm;
use super::settle::{Settling, Unsettled};
use super::{Coverage, Lister, Scope, Selection, Settle, Visit, failure_in};

/// What makes a file new, and which event time it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Novelty {
    /// Its path. It gets the time of the poll. Under [`Dedup::WhileListed`], another file at the same
    /// path is new too.
    Path,
    /// Its path, modification time, size and ETag. It gets the time of the poll.
    Modification,
    /// The same, and the modification time is its event time. For the timestamp cursor.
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
    /// Under the timestamp cursor.
    census: Census,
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

    /// Fails unless `pattern` may match nothing.
    fn check_empty(&self, pattern: &[u8], coverage: &Coverage) -> Result<()> {
        match self.empty {
            EmptyMatch::Allow => return Ok(()),
            EmptyMatch::AllowIfWildcard if pattern.contains(&b'*') => return Ok(()),
            EmptyMatch::AllowIfWildcard | EmptyMatch::Disallow => {}
        }
        let pattern = String::from_utf8_lossy(pattern);
        Err(match &coverage.gap {
            Some(gap) => Error::new(
                ErrorKind::Transient,
                format!("cannot tell whether anything matches {pattern}: {gap}"),
            ),
            None => Error::new(
                ErrorKind::Configuration,
                format!(
                    "Empty match for pattern {pattern}. Disallowed: set empty_match_treatment to ALLOW to wait \
                     for files."
                ),
            ),
        })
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
        let mut settling = Settling::new(&self.settle, &self.lister, now, before.unsettled.clone());
        let form = KeyForm::of(self.novelty, round.dedup());
        let mut by_time =
            (self.novelty == Novelty::ModificationTime).then(|| ByTime::new(before.census, round));
        let scope = Scope {
            enters: &|folder| !selected.excludes_folder(folder),
            thorough: by_time.is_some() || round.dedup() == Dedup::WhileListed,
            had_files: round.follows_outputs() || !before.unsettled.is_empty(),
            tells_versions_apart: form != KeyForm::Path,
        };
        let mut matched = false;
        let visit: &mut Visit<'_, L::File> = &mut |path, describe| {
            if !selected.includes(path) || selected.excludes(path) {
                return Ok(());
            }
            // A path that was seen costs no further call to the storage.
            if form == KeyForm::Path && round.offer_again(path) {
                matched = true;
                return Ok(());
            }
            let Some(mut found) = describe()? else {
                return Ok(());
            };
            matched = true;
            let mut key = form.unseen_key(path, &found, round);
            if key.is_some() && matches!(self.settle, Settle::Marker(_)) {
                if !settling.is_marked(path)? {
                    return Ok(());
                }
                // It may have grown before the marker came.
                let Some(whole) = describe()? else {
                    return Ok(());
                };
                (key, found) = (Some(form.key(path, &whole)), whole);
            }
            if let Some(by_time) = &mut by_time {
                by_time.add(path, key, found, round);
            } else if let Some(key) = key
                && settling.is_still(path, &found)
            {
                round.offer(&key, now, || found.file);
                settling.emitted(path);
            }
            Ok(())
        };
        let coverage = self.lister.list_within(&selected.listing, &scope, visit)?;
        if !matched {
            self.check_empty(pattern, &coverage)?;
        }
        if coverage.gap.is_some() {
            round.note_partial();
            round.note_gap(failure_in(coverage.gap.as_ref()));
        }
        let (watermark, census) = match by_time {
            Some(by_time) => by_time.offer(&coverage, &mut settling, round),
            None => {
                round.note_stamped_by_poll();
                (now, before.census)
            }
        };
        let after = Memory {
            unsettled: settling.finish(coverage.gap.is_some()),
            census,
        };
        if after != before {
            round.set_notes(seal(&after)?);
        }
        Ok(Promise::Watermark(watermark))
    }
}
