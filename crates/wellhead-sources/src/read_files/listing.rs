//! One listing: which files are to be read, which have to wait, and which can be forgotten.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use wellhead_core::{Result, Timestamp};

use super::local::Writer;
use super::mark::{Key, Progress, Seen};
use super::warnings::Warnings;
use super::{AfterRead, Format, ReadFiles, local, removal};
use crate::files::storage::{Storage, Stores};
use crate::files::{
    FileMetadata, Found, Lister, Scope, Settle, Settling, Unsettled, Version, Visit, name_start,
};

/// How long a local file that is open for writing has to be still before it is read all the same:
/// by a read that follows, and by one that is to end.
const WRITERS_PAUSE: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(2));

/// One version of one file.
#[derive(Clone)]
pub(super) struct Listed {
    pub(super) path: Vec<u8>,
    pub(super) key: Key,
    /// The length of the pattern's root.
    pub(super) root: usize,
    pub(super) found: Found<()>,
}

#[derive(Default)]
pub(super) struct Listing {
    /// The files to read. The last comes first.
    pub(super) files: Vec<Listed>,
    /// The paths of those that are not complete yet.
    pub(super) waiting: HashMap<Key, Vec<u8>>,
    /// Those that were read, and have yet to be removed.
    pub(super) to_remove: Vec<Listed>,
    /// The latest of the files of other splits, where event times come from a field.
    pub(super) latest_of_others: Option<Listed>,
    /// Why it may have missed files.
    pub(super) gap: Option<String>,
    pub(super) has_match: bool,
    /// Whether a file had changed or gone by the time that it was read.
    pub(super) has_changed: bool,
}

/// Lists the files of one split.
pub(super) struct Finder {
    pub(super) storage: Storage,
    unsettled: Unsettled,
    /// The strict versions that could not be had, and how many tries each has left. They are not
    /// stored, so that the next run tries again.
    missed: HashMap<Key, (Version, u8)>,
}

fn arrival(file: &Listed) -> (Timestamp, &[u8]) {
    (file.found.modified, &file.path)
}

impl Finder {
    pub(super) fn new(source: &ReadFiles) -> Result<Self> {
        Ok(Self {
            storage: Storage::of(
                &source.pattern,
                &Stores {
                    #[cfg(feature = "s3")]
                    s3: source.s3.clone(),
                    #[cfg(feature = "azure")]
                    azure: source.azure.clone(),
                },
            )?,
            unsettled: Unsettled::new(),
            missed: HashMap::new(),
        })
    }

    /// Notes that `file` was not as it was listed. If it is listed so a third time, it never will be.
    pub(super) fn may_try_again(&mut self, file: &Listed) -> bool {
        let version = Version::strict(&file.found);
        let left = self
            .missed
            .get(&file.key)
            .filter(|it| it.0 == version)
            .map_or(3, |it| it.1);
        self.missed
            .insert(file.key, (version, left.saturating_sub(1)));
        left > 1
    }

    /// Leaves `file` out of later listings, until it changes.
    pub(super) fn give_up(&mut self, file: &Listed) {
        self.missed
            .insert(file.key, (Version::strict(&file.found), 0));
    }

    pub(super) fn list(
        &mut self,
        source: &ReadFiles,
        now: Timestamp,
        progress: &mut Progress,
        warnings: &mut Warnings,
    ) -> Result<Listing> {
        let (storage, is_local) = (&self.storage, self.storage.is_local());
        let pattern = storage.resolved(&source.pattern, progress)?;
        let (selected, moved_to) = (
            source.selection.over_named(&pattern)?,
            removal::folder_of(source),
        );
        let is_for_moved = |folder: &[u8]| {
            (moved_to.as_deref()).is_some_and(|it| removal::is_same_folder(folder, it))
        };
        let scope = Scope {
            enters: &|folder| !selected.excludes_folder(folder) && !is_for_moved(folder),
            thorough: true,
            had_files: !progress.seen.is_empty() || !progress.begun.is_empty(),
            tells_versions_apart: true,
        };
        let is_left_out = |path: &[u8]| {
            let name = &path[name_start(path)..];
            !selected.includes(path)
                || selected.excludes(path)
                || name.starts_with(local::HIDDEN.as_bytes())
                || matches!(&source.settle, Settle::Marker(marker) if marker == name)
                || !is_local && moved_to.as_deref().is_some_and(|it| path.starts_with(it))
        };
        let writer_of = |path: &[u8], found: &Found<()>| {
            let format = source.decoding.format.or_else(|| Format::of_path(path));
            let has_lines = !matches!(format, Some(Format::Parquet | Format::Avro));
            is_local
                .then(|| local::writer_of(path, found.size, has_lines))
                .flatten()
        };
        let unsettled = self.unsettled.clone();
        let mut settling = Settling::new(&source.settle, storage, now, unsettled);
        let (mut listing, mut listed) = (Listing::default(), HashSet::new());
        let removes = source.after_read != AfterRead::Keep;
        let visit: &mut Visit<'_, FileMetadata> = &mut |path, describe| {
            if is_left_out(path) {
                return Ok(());
            }
            listing.has_match = true;
            let key = Key::of(path);
            let is_own = source
                .split
                .is_none_or(|own| own == key.owner(source.splits.get()));
            if !is_own && (source.decoding.event_time.is_none() || !source.follow) {
                return Ok(());
            }
            let mut describe = || Ok::<_, wellhead_core::Error>(describe()?.map(|it| it.map(drop)));
            let Some(mut found) = describe()? else {
                return Ok(());
            };
            let file = |found| Listed {
                path: path.to_vec(),
                key,
                root: selected.root,
                found,
            };
            if !is_own {
                let latest = listing.latest_of_others.as_ref();
                if found.size > 0
                    && latest.is_none_or(|it| arrival(it) < (found.modified, path))
                    && settling.is_marked(path)?
                    && settling.is_still(path, &found)
                    && writer_of(path, &found).is_none()
                {
                    listing.latest_of_others = Some(file(found));
                }
                return Ok(());
            }
            if !listed.insert(key)
                || self
                    .missed
                    .get(&key)
                    .is_some_and(|&it| it == (Version::strict(&found), 0))
            {
                return Ok(());
            }
            match progress.seen.get(&key) {
                Some(seen @ Seen::ToRemove(_)) if seen.is(&found) => {
                    listing.to_remove.push(file(found));
                    return Ok(());
                }
                Some(seen) if seen.is(&found) => return Ok(()),
                Some(Seen::Stays(_)) if !source.match_updated_files => {
                    let what = "has changed since it was read. Only with match_updated_files is it read again.";
                    warnings.warn("updated", path, what);
                    progress
                        .change()
                        .seen
                        .insert(key, Seen::Stays(Version::loose(&found)));
                    return Ok(());
                }
                _ => {}
            }
            let is_marked = settling.is_marked(path)?;
            if is_marked && matches!(source.settle, Settle::Marker(_)) {
                // It may have grown before the marker came.
                found = describe()?.unwrap_or(found);
            }
            let mut waits_for =
                |writer| waits_for_writer(source, (path, &found), writer, now, warnings);
            if !is_marked
                || !settling.is_still(path, &found)
                || writer_of(path, &found).is_some_and(&mut waits_for)
            {
                listing.waiting.insert(key, path.to_vec());
            } else if found.size > 0 || removes {
                settling.emitted(path);
                listing.files.push(file(found));
            }
            Ok(())
        };
        listing.gap = storage.list_within(&selected.listing, &scope, visit)?.gap;
        self.unsettled = settling.finish(listing.gap.is_some());
        if listing.gap.is_none() {
            self.missed.retain(|key, _| listed.contains(key));
            forget_unlisted(source, &listed, progress, warnings);
        }
        let is_begun = |file: &Listed| progress.begun.contains_key(&file.key);
        (listing.files).sort_unstable_by(|a, b| {
            (is_begun(a), Reverse(arrival(a))).cmp(&(is_begun(b), Reverse(arrival(b))))
        });
        Ok(listing)
    }
}

/// Whether a file that is open for writing is left for a later listing.
fn waits_for_writer(
    source: &ReadFiles,
    (path, found): (&[u8], &Found<()>),
    writer: Writer,
    now: Timestamp,
    warnings: &mut Warnings,
) -> bool {
    let pause = if source.follow {
        WRITERS_PAUSE.0
    } else {
        WRITERS_PAUSE.1
    };
    if found
        .changed
        .is_some_and(|at| now.since(at) < pause && at < now + pause)
    {
        return true;
    }
    let what = match writer {
        Writer::WithinLine => "is open for writing and ends within a line, so it is not read yet.",
        Writer::Elsewhere => "is still open for writing. If it grows, it is read again.",
    };
    if found.size > 0 {
        warnings.warn_once("open", path, what);
    }
    writer == Writer::WithinLine
}

fn forget_unlisted(
    source: &ReadFiles,
    listed: &HashSet<Key>,
    progress: &mut Progress,
    warnings: &mut Warnings,
) {
    let is_kept = |key: &Key, seen: &Seen| {
        listed.contains(key) || !source.forgets_unlisted && matches!(seen, Seen::Stays(_))
    };
    if !progress.seen.iter().all(|(key, seen)| is_kept(key, seen)) {
        progress
            .change()
            .seen
            .retain(|key, seen| is_kept(key, seen));
    }
    if !progress.begun.keys().all(|key| listed.contains(key)) {
        progress.change().begun.retain(|key, begun| {
            if !listed.contains(key) {
                warnings.note_lost(&begun.path, begun.place.lines());
            }
            listed.contains(key)
        });
    }
}
