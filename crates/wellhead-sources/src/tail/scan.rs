//! Works out which file on the disk is which, after any number of rotations.
//!
//! A scan has four steps:
//!
//! 1. Each track looks for its file by identity, and checks that it still holds what was seen of it.
//!    Any other file gets a new track, which is not read yet.
//! 2. A track whose file is gone or has other content looks for that content elsewhere (`copies`).
//! 3. Each new track is found to be a file of its own, or a copy of one that is still there
//!    (`newcomers`).
//! 4. Tracks whose content is nowhere are reported and forgotten (`losses`).
//!
//! A rotation may go on meanwhile, so the first two are repeated while they find changes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use wellhead_core::Timestamp;

use super::listing::{Candidate, Identity, Listed, Listing, Role, Stamp, path_of};
use super::losses::Losses;
use super::mark::{Details, TailMark};
use super::names::{
    LearnedNames, Rotations, folder_of, has_stem_of, name_of, stem_of, usually_rotated_from,
};
use super::records::{End, Endings};
use super::text::Text;
use super::track::{Absence, Presence, ROTATION_WAIT, Track, Tracks};
use crate::files::is_absence;

/// One search can miss a file that is being renamed or packed. After this many, it is not that.
pub(super) const SEARCHES: u8 = 3;
const MOST_PASSES: u8 = SEARCHES + 2;

/// What came before a scan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Before {
    /// Another scan.
    Scan,
    /// A mark.
    Mark,
    /// A mark of the first version, which knew nothing of the files beside a link's target.
    FirstMark,
    /// Nothing. Rotations that the pattern does not ask for are left out.
    Nothing,
    /// Nothing, and all whole lines of this encoding are left out.
    NothingWanted(Text),
}

/// All that a reader knows of the disk.
pub(super) struct Files {
    pub(super) listing: Listing,
    pub(super) tracks: Tracks,
    /// The number of the last track that was made.
    pub(super) last: u64,
    /// The pattern's folder, when it last had files.
    pub(super) root: Option<Identity>,
    /// When the first run began.
    pub(super) began: Timestamp,
    pub(super) losses: Losses,
    /// Whether a later scan will come.
    pub(super) follow: bool,
}

impl Files {
    pub(super) fn add(&mut self, track: Track) -> u64 {
        self.last += 1;
        self.tracks.insert(self.last, track);
        self.last
    }

    /// Takes up the tracks of `mark`, and leaves out those that the selection no longer asks for.
    pub(super) fn restore(&mut self, mark: &TailMark) -> Before {
        for (index, place) in mark.places.iter().enumerate() {
            let details = mark.details.get(index).cloned().unwrap_or_else(|| Details {
                is_asked: !place.is_retired,
                endings: if place.anchor.offset > 0 {
                    Endings::Feeds
                } else {
                    Endings::Unknown
                },
                ..Details::default()
            });
            let mut track = Track::stored(place.clone(), details);
            track.is_left_out = match (track.details.is_asked, &track.details.origin) {
                (true, _) => !self.listing.asks_for(&place.path),
                (false, Some(origin)) => !self.listing.asks_for(origin),
                (false, None) => self.listing.excludes(&place.path),
            };
            self.add(track);
        }
        (self.root, self.began) = (mark.root, mark.began.unwrap_or(self.began));
        if mark.details.len() < mark.places.len() {
            Before::FirstMark
        } else {
            Before::Mark
        }
    }

    /// Looks at the disk, and gives the number of names that it listed.
    pub(super) fn scan(&mut self, before: Before) -> usize {
        self.listing.gap = None;
        let mut scan = Scan {
            first_new: self.last + 1,
            files: self,
            before,
            listed: Listed::default(),
            is_unsettled: true,
            is_away: false,
            awaited: HashSet::new(),
            rotated: Vec::new(),
            strangers: Vec::new(),
        };
        for _ in 0..MOST_PASSES {
            if std::mem::take(&mut scan.is_unsettled) {
                scan.pass();
            }
        }
        scan.judge_newcomers();
        scan.forget_what_is_gone();
        if scan.listed.root.is_none() && scan.files.root.is_some() {
            scan.files.listing.note_missing_root();
        }
        scan.listed.names
    }

    /// Looks only at the files that are open, which are those that were read last.
    pub(super) fn glance(&mut self, open: impl Iterator<Item = u64>) {
        for id in open {
            if let Some(track) = self.tracks.get_mut(&id).filter(|track| track.is_own())
                && let Some(Ok(metadata)) = track.file.as_ref().map(|file| file.metadata())
                && !matches!(track.check(Stamp::of(&metadata)), Ok(true))
            {
                // The next scan finds out what has become of it.
                track.stamp = None;
            }
        }
    }
}

/// One look at the disk.
pub(super) struct Scan<'a> {
    pub(super) files: &'a mut Files,
    pub(super) before: Before,
    /// The number of the first track that it makes.
    pub(super) first_new: u64,
    pub(super) listed: Listed,
    /// Whether another pass may find more.
    pub(super) is_unsettled: bool,
    /// Whether the pattern's folder is missing, or is an empty other, as when a disk is not mounted.
    pub(super) is_away: bool,
    /// The missing tracks and the new ones that may yet prove to belong together.
    pub(super) awaited: HashSet<u64>,
    /// The logs that were rotated while no job ran, with when they were last known to be modified.
    pub(super) rotated: Vec<Rotations>,
    /// The files near them that were not listed.
    pub(super) strangers: Vec<Candidate>,
}

/// Where a track's file is, by its identity.
enum Found<'a> {
    Listed(&'a Candidate),
    Elsewhere(Candidate),
    Deleted(Stamp),
    Nowhere,
}

/// Looks for a file that was not listed where it was, where its link led, and by its handle.
fn unlisted(track: &Track) -> io::Result<Found<'static>> {
    let by_handle = track
        .file
        .as_ref()
        .and_then(|file| path_of(file, &track.place.path));
    let paths = [
        Some(&track.place.path),
        track.details.target.as_ref(),
        by_handle.as_ref(),
    ];
    for path in paths.into_iter().flatten() {
        match Candidate::at(path, Role::Other) {
            Ok(Some(file)) if Some(file.identity) == track.place.identity => {
                return Ok(Found::Elsewhere(file));
            }
            Err(error) if !is_absence(&error) && track.file.is_none() => return Err(error),
            _ => {}
        }
    }
    let metadata = track
        .file
        .as_ref()
        .map(|file| file.metadata())
        .transpose()?;
    Ok(match metadata {
        Some(metadata) if metadata.nlink() == 0 => Found::Deleted(Stamp::of(&metadata)),
        // It has a name where it cannot be looked up.
        Some(_) => return Err(io::ErrorKind::NotFound.into()),
        None => Found::Nowhere,
    })
}

fn note_missing(track: &mut Track, is_replaced: bool) {
    let absence = track.absence().unwrap_or(Absence {
        since: Instant::now(),
        searches: 0,
        is_replaced,
        while_stopped: track.presence == Presence::Stored,
    });
    track.presence = Presence::Missing(Absence {
        is_replaced: is_replaced || absence.is_replaced,
        ..absence
    });
    (track.file, track.stamp, track.checked) = (None, None, None);
}

/// Closes a file whose writer has had time to move on, once all of it has been read.
fn close_if_finished(track: &mut Track) {
    let is_drained =
        (track.drained).is_some_and(|(stamp, end)| Some(stamp) == track.stamp && end == End::Final);
    let is_deleted = track.presence == Presence::Deleted;
    if track.file.is_some()
        && (is_deleted || track.place.is_retired)
        && (is_drained || track.is_left_out)
        && track.changed.elapsed() >= ROTATION_WAIT
    {
        track.file = None;
        if is_deleted {
            track.place.misses = 1;
            note_missing(track, false);
        }
    }
}

impl Scan<'_> {
    fn pass(&mut self) {
        let failures = self.files.listing.failures;
        self.listed = self.files.listing.list(&self.learned_names());
        let root = self.listed.root;
        self.is_away = root.is_none() || (root != self.files.root && self.listed.files.is_empty());
        if !self.is_away {
            self.files.root = root;
        }
        let without_content = self.folders_with_logs_never_seen();
        self.follow_identities();
        self.add_rotations_below(without_content);
        self.awaited.clear();
        self.find_copies(failures);
    }

    /// The folders of the logs that may have been filled and rotated since they were last seen empty,
    /// or not at all. No content leads to those rotations.
    fn folders_with_logs_never_seen(&self) -> BTreeSet<Vec<u8>> {
        let tracks = self.files.tracks.values();
        let known: HashMap<_, _> = tracks.map(|track| (&track.place.path, track)).collect();
        let is_unseen = |file: &&Candidate| match known.get(&file.path) {
            Some(track) => !track.is_own() && track.stamp != Some(file.stamp),
            None => self.before == Before::Mark,
        };
        let logs = self.listed.files.iter().filter(|file| file.is_asked());
        logs.filter(is_unseen)
            .map(|file| folder_of(&file.path).to_vec())
            .collect()
    }

    /// Gives a track to what logrotate's `olddir` may have moved below `folders` since the job began.
    fn add_rotations_below(&mut self, folders: BTreeSet<Vec<u8>>) {
        let since = self.files.began.micros();
        let found = folders.iter().flat_map(|folder| {
            self.files
                .listing
                .rotations_below(folder, &self.listed, since)
        });
        let found: Vec<_> = found.collect();
        let tracks = self.files.tracks.values().filter(|_| !found.is_empty());
        let known: HashSet<_> = tracks.filter_map(|track| track.place.identity).collect();
        for file in found.iter().filter(|file| !known.contains(&file.identity)) {
            let id = self.files.add(Track::new(file));
            self.follow(id, Found::Listed(file), false);
        }
    }

    /// By folder, the names of rotations that the pattern itself does not suggest.
    fn learned_names(&self) -> HashMap<Vec<u8>, LearnedNames> {
        let mut learned: HashMap<_, LearnedNames> = HashMap::new();
        for track in self
            .files
            .tracks
            .values()
            .filter(|track| !track.is_left_out)
        {
            let (path, origin, target) = (&track.place.path, track.origin(), &track.details.target);
            // Either time may be the earlier, where the files are another machine's.
            let since = |time: i64| Rotations {
                origin: origin.to_vec(),
                since: time.min(self.files.began.micros()),
            };
            if let Some(target) = target {
                let time = if self.before == Before::FirstMark {
                    track.details.modified
                } else {
                    i64::MIN
                };
                (learned.entry(folder_of(target).to_vec()).or_default())
                    .add_log(target, &since(time));
            }
            if track.details.is_asked || !track.is_own() || origin == path {
                continue;
            }
            let target =
                (target.as_deref()).filter(|&target| target != path && has_stem_of(path, target));
            let log = target.unwrap_or(origin);
            let is_usual = usually_rotated_from(name_of(path))
                .iter()
                .any(|name| name == name_of(log));
            let (is_elsewhere, rotations) = (
                folder_of(path) != folder_of(log),
                since(track.details.modified),
            );
            if is_usual && !is_elsewhere {
                continue;
            }
            let names = learned.entry(folder_of(path).to_vec()).or_default();
            if is_elsewhere {
                names.add_log(log, &rotations);
            }
            if !is_usual {
                names.add_form(name_of(path), log, &rotations);
                // A later one may not have been packed yet.
                if track.details.is_packed && stem_of(path).last().is_some_and(u8::is_ascii_digit) {
                    names.add_form(stem_of(path), log, &rotations);
                }
            }
        }
        learned
    }

    fn follow_identities(&mut self) {
        let listed = std::mem::take(&mut self.listed.files);
        let by_path: HashMap<_, _> = (listed.iter().enumerate())
            .map(|(index, file)| (file.path.as_slice(), index))
            .collect();
        let mut free = vec![true; listed.len()];
        // Files on two devices may have one identity, so those that have kept their path go first.
        let mut stayed = |track: &Track| {
            let index = *by_path.get(track.place.path.as_slice())?;
            let is_same = Some(listed[index].identity) == track.place.identity;
            (is_same && std::mem::take(&mut free[index])).then_some(index)
        };
        let places: Vec<_> = self
            .files
            .tracks
            .iter()
            .map(|(&id, track)| (id, stayed(track)))
            .collect();
        let mut moved: HashMap<_, _> = (0..listed.len())
            .filter(|&index| free[index])
            .map(|index| (listed[index].identity, index))
            .collect();
        for (id, stayed) in places {
            let Some(track) = self.files.tracks.get_mut(&id) else {
                continue;
            };
            let index = stayed.or_else(|| moved.remove(&track.lasting_identity()?));
            let found = match index {
                Some(index) => Some(Found::Listed(&listed[index])),
                None => self
                    .files
                    .listing
                    .or_warn(&track.place.path, unlisted(track)),
            };
            let is_replaced = stayed.is_none() && by_path.contains_key(track.origin());
            let is_taken = match found {
                Some(found) => self.follow(id, found, is_replaced),
                // It cannot be told, so it is neither read nor given up.
                None => {
                    track.stamp = None;
                    false
                }
            };
            if let Some(index) = index {
                free[index] = !is_taken;
            }
        }
        for (file, _) in listed.iter().zip(free).filter(|&(_, is_free)| is_free) {
            let id = self.files.add(Track::new(file));
            self.follow(id, Found::Listed(file), false);
            self.is_unsettled |= file.target.is_some();
        }
        self.listed.files = listed;
    }

    /// Has a missing track follow `file`, which has its identity.
    pub(super) fn follow_to(&mut self, id: u64, file: Candidate, is_replaced: bool) -> bool {
        self.follow(id, Found::Elsewhere(file), is_replaced)
    }

    /// Gives whether the file is still the track's.
    fn follow(&mut self, id: u64, found: Found<'_>, is_replaced: bool) -> bool {
        let Files {
            tracks, listing, ..
        } = &mut *self.files;
        let Some(track) = tracks.get_mut(&id) else {
            return false;
        };
        let (file, stamp) = match &found {
            Found::Listed(file) => (Some(*file), file.stamp),
            Found::Elsewhere(file) => (Some(file), file.stamp),
            Found::Deleted(stamp) => (None, *stamp),
            Found::Nowhere => {
                note_missing(track, is_replaced);
                return false;
            }
        };
        let path = file.map_or(&track.place.path, |file| &file.path).clone();
        let Some(holds) = listing.or_warn(
            &path,
            track.check_at(&path, stamp).inspect_err(|error| {
                self.is_unsettled |= is_absence(error);
            }),
        ) else {
            track.stamp = None;
            return true;
        };
        if !holds {
            track.place.identity = None;
            note_missing(track, true);
            return false;
        }
        match file {
            Some(file) => {
                let has_moved = file.path != track.place.path;
                let is_asked = file.is_asked() || (has_moved && listing.asks_for(&file.path));
                track.move_to(&file.path, is_asked, is_replaced);
                let is_new_link =
                    track.details.origin.is_none() && track.details.target != file.target;
                if is_new_link {
                    track.details.target.clone_from(&file.target);
                }
                // Its name may be one to learn.
                self.is_unsettled |= is_new_link || (has_moved && !is_asked);
            }
            None => {
                if std::mem::replace(&mut track.presence, Presence::Deleted) != Presence::Deleted {
                    track.changed = Instant::now();
                }
                // Its handle shows that it was empty to the end.
                track.place.misses = u8::from(stamp.size == 0);
            }
        }
        close_if_finished(track);
        true
    }
}
