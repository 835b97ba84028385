//! The poll function over files: what makes one new, its event time, and the watermark.

use wellhead_core::watch::{Offer, PollFn, Promise, Round};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

/// A file, and when it was last modified.
pub type Found<F> = (F, Timestamp);

/// Takes the path of a match, and a way to describe it. Describing may cost a system call, and
/// gives `None` if the path is no file after all.
pub type Visit<'a, F> =
    dyn FnMut(&[u8], &mut dyn FnMut() -> Result<Option<Found<F>>>) -> Result<()> + 'a;

/// Lists the files of one kind of storage.
pub trait Lister {
    /// What describes a file.
    type File;

    /// Calls `visit` for each match of `pattern`.
    fn list(&self, pattern: &[u8], visit: &mut Visit<'_, Self::File>) -> Result<()>;
}

/// What makes a file new, and which event time it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
pub enum EmptyMatch {
    /// It may.
    Allow,
    /// It may if the pattern has a `*`.
    AllowIfWildcard,
    /// It is an error.
    Disallow,
}

/// Polls a file pattern.
#[derive(Debug)]
pub struct MatchFiles<L> {
    /// Lists the files.
    pub lister: L,
    /// What makes a file new.
    pub novelty: Novelty,
    /// Whether a poll may match nothing.
    pub empty: EmptyMatch,
}

impl Novelty {
    /// The id in a state file of a watch over `pattern`, or with `None` over any patterns.
    ///
    /// A relative pattern counts with the working folder: elsewhere it would match other files.
    pub fn state_id(self, pattern: Option<&[u8]>) -> String {
        let mut id = String::from("files");
        if self != Self::Path {
            id.push_str(" and their updates");
        }
        if let Some(pattern) = pattern.map(String::from_utf8_lossy) {
            id.push_str(" matching ");
            if !pattern.starts_with('/') && !pattern.contains("://") {
                let folder = std::env::current_dir().unwrap_or_default();
                return format!("{id}{pattern} in {}", folder.display());
            }
            id.push_str(&pattern);
        }
        id
    }
}

impl<L: Lister> MatchFiles<L> {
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
        let now = round.time();
        let mut matched = false;
        let mut newest = None;
        let mut key = Vec::new();
        self.lister.list(pattern, &mut |path, describe| {
            let offer = if self.novelty == Novelty::Path {
                let at_poll_time = |(value, _)| Timestamped {
                    value,
                    timestamp: now,
                };
                round.try_offer(path, || describe().map(|found| found.map(at_poll_time)))?
            } else if let Some((file, modified)) = describe()? {
                key.clear();
                key.extend_from_slice(path);
                key.extend_from_slice(&modified.micros().to_le_bytes());
                let timestamp = if self.novelty == Novelty::ModificationTime {
                    newest = newest.max(Some(modified));
                    modified
                } else {
                    now
                };
                round.offer(&key, timestamp, || file)
            } else {
                Offer::Withdrawn
            };
            matched |= offer != Offer::Withdrawn;
            Ok(())
        })?;
        if !matched {
            self.check_empty(pattern)?;
        }
        // While newer files keep turning up, their times are the best reading of the storage's
        // clock. A quiet folder follows the poll time, so that its windows close.
        let watermark = match newest {
            Some(modified) if newest > round.newest() => modified.min(now),
            _ => now,
        };
        Ok(Promise::Watermark(watermark - round.lateness()))
    }
}
