//! Works out which file on the disk is which, after any number of rotations.
//!
//! A file *continues* a track if it has the same bytes at its start and before the track's offset.
//! A track looks for its file by identity first. If that is gone or has other content, it takes a
//! rotated copy that continues it. A file that no track takes is new, unless it is a *shadow*: a
//! rotated copy of a file that is still there, and is about to be truncated or deleted.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use super::content::{Anchor, SPAN, Window};
use super::listing::{
    Candidate, Identity, Listing, Stamp, family_of, open, rotated_from, unpacked_name,
};
use super::records::End;
use super::text::Text;
use super::track::{Place, ROTATION_WAIT, Track, Tracks};
use crate::files::as_path;

/// A listing can miss a file that is being renamed or copied. After this many, it is not that.
const MOST_MISSES: u8 = 3;
/// Misses that come sooner than this after one another count as one.
const MISS_LASTS: Duration = Duration::from_secs(1);
/// How long a file that is gone is remembered, in case its folder comes back.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// What a scan does with the files that it has not seen before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Newcomers {
    Read,
    /// A first run leaves out rotated files that the pattern does not ask for.
    ReadIfMatching,
    SkipToEnd(Text),
}

fn window_at(file: &Candidate, anchor: Anchor) -> io::Result<Option<Window>> {
    Window::at(&open(&file.path, Some(file.identity))?, anchor)
}

fn anchor_of(file: &Candidate, offset: u64) -> io::Result<Anchor> {
    Ok(Window::open(&open(&file.path, Some(file.identity))?, offset)?.anchor())
}

/// Whether `copy` holds nothing that `original` does not. If that cannot be told, it is left for
/// the next scan.
fn is_shadow(copy: &Candidate, original: &Candidate) -> bool {
    let agrees_until =
        |offset| Ok::<_, io::Error>(window_at(original, anchor_of(copy, offset)?)?.is_some());
    let is_its_archive = unpacked_name(&copy.path) == original.path;
    let agrees = || Ok(agrees_until(SPAN as u64)? && (is_its_archive || agrees_until(u64::MAX)?));
    agrees().unwrap_or_else(|error: io::Error| error.kind() == io::ErrorKind::NotFound)
}

/// The track's place in `copy`, if that is a copy of its file.
fn place_in(copy: &Candidate, place: &Place) -> io::Result<Option<Anchor>> {
    if let Some(size) = place.finished {
        let is_same = (&copy.path, copy.stamp.size) == (&place.path, size);
        return Ok(is_same.then_some(place.anchor));
    }
    if window_at(copy, place.first)?.is_none() {
        return Ok(None);
    }
    let reached = anchor_of(copy, place.anchor.offset)?;
    // A shorter file under the same name is a new one.
    let is_shorter = reached.offset < place.anchor.offset && copy.path != place.path;
    let is_copy =
        reached == place.anchor || (is_shorter && window_at(copy, place.earlier)?.is_some());
    Ok(is_copy.then_some(reached))
}

/// The place after the last whole line of a file, or that says to leave an archive unread.
fn place_at_end(file: &Candidate, text: Text) -> io::Result<Place> {
    let handle = open(&file.path, Some(file.identity))?;
    let mut window = Window::open(&handle, 0)?;
    if window.is_gzip() {
        return Ok(Place {
            finished: Some(file.stamp.size),
            ..Place::default()
        });
    }
    window.fill()?;
    let text = text.of_file(window.head()).0;
    window = Window::open(&handle, file.stamp.size.saturating_sub(32 << 10) & !1)?;
    window.fill()?;
    let mut place = Place::default();
    place.excess.of_line = window.offset() > 0;
    while let Some(at) = text.find_line_feed(window.unread()) {
        window.consume(at + text.endings().0.len());
        place.excess.of_line = false;
    }
    let anchor = window.anchor();
    Ok(Place {
        anchor,
        first: anchor,
        earlier: anchor,
        ..place
    })
}

/// One look at the disk.
pub(super) struct Scan<'a> {
    listing: &'a Listing,
    tracks: &'a mut Tracks,
    files: Vec<Candidate>,
    /// The files that no track has, by their place in `files`.
    strangers: HashSet<usize>,
    shadows: HashSet<usize>,
}

impl<'a> Scan<'a> {
    pub(super) fn new(listing: &'a Listing, tracks: &'a mut Tracks, files: Vec<Candidate>) -> Self {
        Self {
            listing,
            tracks,
            strangers: (0..files.len()).collect(),
            files,
            shadows: HashSet::new(),
        }
    }

    /// Finds each track's file. Gives whether one has just gone missing, as one does for a moment
    /// when the listing was made in the middle of a rotation.
    pub(super) fn follow_tracks(&mut self) -> bool {
        let found = self.match_identities();
        // Shadows come first. If an original is truncated in between, its track then notices.
        let (shadowed, suspect) = self.find_shadows();
        let mut orphans = Vec::new();
        for (&id, track) in self.tracks.iter_mut() {
            let Some(&index) = found.get(&id) else {
                orphans.push(id);
                continue;
            };
            let file = &self.files[index];
            let is_unchanged = track.stamp == Some(file.stamp) && !suspect.contains(&file.path);
            if !is_unchanged && track.place.finished != Some(file.stamp.size) {
                match self
                    .listing
                    .files
                    .or_skip(&file.path, window_at(file, track.place.anchor))
                {
                    Some(Some(window)) => {
                        (track.is_gzip, track.place.finished) = (window.is_gzip(), None)
                    }
                    Some(None) => {
                        (track.place.identity, track.file) = (None, None);
                        self.strangers.insert(index);
                        orphans.push(id);
                        continue;
                    }
                    None => {
                        track.note_stamp(None);
                        continue;
                    }
                }
            }
            track.found_at(file);
            if !shadowed.contains(&file.path) {
                track.place.earlier = track.place.anchor;
            }
        }
        // A track that has read more is the surer of its file, so it chooses first.
        orphans.sort_by_key(|id| std::cmp::Reverse(self.tracks[id].place.anchor.offset));
        let mut by_original: HashMap<_, Vec<_>> = HashMap::new();
        // An archive may be unfinished for as long as its plain form is there.
        let is_whole = |index: &&usize| {
            let path = &self.files[**index].path;
            let plain = unpacked_name(path);
            !(plain != path && self.shadows.contains(index) && shadowed.contains(plain))
        };
        for &index in self
            .strangers
            .iter()
            .filter(|_| !orphans.is_empty())
            .filter(is_whole)
        {
            let path = &self.files[index].path;
            for name in rotated_from(path).chain([path.clone()]) {
                by_original.entry(name).or_default().push(index);
            }
        }
        let mut is_unsettled = false;
        for id in orphans {
            is_unsettled |= !self.take_copy(id, &by_original) && self.note_miss(id);
        }
        is_unsettled
    }

    fn match_identities(&mut self) -> HashMap<u64, usize> {
        let mut by_identity: HashMap<Identity, Vec<usize>> = HashMap::new();
        for (index, file) in self.files.iter().enumerate() {
            by_identity.entry(file.identity).or_default().push(index);
        }
        let mut found = HashMap::new();
        // Files on two devices may have one identity, so those that have kept their path go first.
        for may_have_moved in [false, true] {
            for (&id, track @ Track { place, .. }) in self.tracks.iter() {
                let Some(identity) = place.identity.filter(|_| !found.contains_key(&id)) else {
                    continue;
                };
                // Where nothing was read, no content shows that the inode was not used again.
                let follows = may_have_moved && (place.has_content() || track.file.is_some());
                let mut same = by_identity.get(&identity).into_iter().flatten().copied();
                let index = same.find(|index| {
                    (follows || self.files[*index].path == place.path)
                        && self.strangers.remove(index)
                });
                if let Some(index) = index {
                    found.insert(id, index);
                } else if may_have_moved
                    && !by_identity.contains_key(&identity)
                    && let Some(file) = self.listing.find(&place.path, identity, place.misses == 0)
                {
                    found.insert(id, self.files.len());
                    self.files.push(file);
                }
            }
        }
        found
    }

    /// Gives the paths of the files that have a shadow, and of all that a stranger might be one of.
    fn find_shadows(&mut self) -> (HashSet<Vec<u8>>, HashSet<Vec<u8>>) {
        let (mut shadowed, mut suspect) = (HashSet::new(), HashSet::new());
        if self.strangers.is_empty() {
            return (shadowed, suspect);
        }
        let by_path: HashMap<_, _> = self
            .files
            .iter()
            .map(|file| (file.path.as_slice(), file))
            .collect();
        for &index in &self.strangers {
            let copy = &self.files[index];
            for original in rotated_from(&copy.path).filter_map(|name| by_path.get(name.as_slice()))
            {
                suspect.insert(original.path.clone());
                if is_shadow(copy, original) {
                    self.shadows.insert(index);
                    shadowed.insert(original.path.clone());
                    break;
                }
            }
        }
        (shadowed, suspect)
    }

    /// Moves a track whose file is gone to a copy of it, if there is one.
    fn take_copy(&mut self, id: u64, by_original: &HashMap<Vec<u8>, Vec<usize>>) -> bool {
        let Some(track) = self
            .tracks
            .get_mut(&id)
            .filter(|track| track.place.misses < MOST_MISSES && track.place.has_content())
        else {
            return false;
        };
        let place = &track.place;
        // A file in its place is the same one only after a restart, as when a disk has been copied.
        let was_seen = track.stamp.is_some() || place.misses > 0 || place.identity.is_none();
        let named_after = |name: &[u8]| by_original.get(name).into_iter().flatten().copied();
        let path_of = |index: usize| self.files[index].path.as_slice();
        let own =
            named_after(&place.path).filter(|&index| path_of(index) != place.path || !was_seen);
        // What has been rotated once is only renamed after that, which keeps its identity, or packed.
        let family = family_of(&place.path);
        let packed =
            named_after(&family).filter(|&index| unpacked_name(path_of(index)) != path_of(index));
        let mut copies: Vec<_> = own
            .chain(packed)
            .filter(|index| self.strangers.contains(index))
            .collect();
        copies.sort_by_key(|&index| {
            (
                path_of(index) == place.path,
                self.files[index].stamp.modified,
            )
        });
        for index in copies {
            let copy = &self.files[index];
            match self
                .listing
                .files
                .or_skip(&copy.path, place_in(copy, &track.place))
            {
                Some(Some(anchor)) => {
                    track.place.anchor = anchor;
                    track.found_at(copy);
                    return self.strangers.remove(&index);
                }
                Some(None) => {}
                // It may be the copy, so it is not new until the next scan has looked.
                None => drop(self.shadows.insert(index)),
            }
        }
        false
    }

    /// Gives whether this is the track's first miss.
    fn note_miss(&mut self, id: u64) -> bool {
        let Some(track) = self.tracks.get_mut(&id) else {
            return false;
        };
        let is_done = track
            .drained
            .is_some_and(|(stamp, end)| Some(stamp) == track.stamp && end == End::Final);
        let unread = track.backlog(Duration::ZERO);
        let is_first = track.place.misses == 0;
        if track.missed.is_none_or(|at| at.elapsed() >= MISS_LASTS) {
            (track.place.misses, track.missed) =
                (track.place.misses.saturating_add(1), Some(Instant::now()));
        }
        track.place.is_retired = true;
        // What was deleted is read through its handle for as long as its writer may go on.
        let stamp = track.file.as_ref().and_then(|file| file.metadata().ok());
        track.note_stamp(stamp.as_ref().map(Stamp::of));
        if is_first {
            track.changed = Instant::now();
        }
        if is_done && track.changed.elapsed() >= ROTATION_WAIT {
            (track.file, track.stamp) = (None, None);
        } else if track.file.is_none() && unread > 0 {
            let path = as_path(&track.place.path);
            log::warn!(
                "{path:?} was deleted or truncated before its last {unread} bytes were read. They are lost, unless a rotated copy turns up."
            );
        }
        let may_return = track.place.identity.is_some() && track.changed.elapsed() < FORGET_AFTER;
        if track.place.misses >= MOST_MISSES && track.file.is_none() && !may_return {
            self.tracks.remove(&id);
        }
        is_first
    }

    /// Gives a track to each file that is left.
    pub(super) fn add_newcomers(self, newcomers: Newcomers) {
        let mut next = self.tracks.keys().next_back().map_or(0, |last| last + 1);
        let paths: HashSet<_> = self
            .files
            .iter()
            .filter(|_| !self.strangers.is_empty())
            .map(|file| &file.path)
            .collect();
        for (index, file) in self.files.iter().enumerate() {
            if !self.strangers.contains(&index) || self.shadows.contains(&index) {
                continue;
            }
            let place = match newcomers {
                Newcomers::SkipToEnd(text) => place_at_end(file, text),
                Newcomers::ReadIfMatching if !file.matches => place_at_end(file, Text::Raw),
                Newcomers::Read | Newcomers::ReadIfMatching => Ok(Place::default()),
            };
            let Some(mut place) = self.listing.files.or_skip(&file.path, place) else {
                continue;
            };
            place.path.clone_from(&file.path);
            let is_beside_its_original = rotated_from(&file.path)
                .any(|name| file.path.starts_with(&name) && paths.contains(&name));
            place.is_retired =
                !file.matches || unpacked_name(&file.path) != file.path || is_beside_its_original;
            // The unfinished last line of an old rotation is as old as the rest.
            let is_old = !file.matches && newcomers != Newcomers::Read;
            place.excess.of_line |= is_old && place.anchor.offset < file.stamp.size;
            let mut track = Track::new(place);
            track.found_at(file);
            self.tracks.insert(next, track);
            next += 1;
        }
    }
}
