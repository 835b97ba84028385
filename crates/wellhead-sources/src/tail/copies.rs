//! Finds the content of a track whose file is gone, truncated or replaced.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::content::{Anchor, end_of, fingerprint};
use super::fit::{COPY_LEAD, Fit, Seeker};
use super::listing::{Candidate, Role, may_pass};
use super::names::{Rotations, folder_of, name_of, rotated_from};
use super::newcomers::pass_over;
use super::scan::{Files, SEARCHES, Scan};
use super::text::Text;
use super::track::{Presence, ROTATION_WAIT, Track, Tracks};
use crate::files::is_absence;

/// How many files that start alike are considered for one track, beside those that are named after
/// it, and how many are opened.
pub(super) const MOST_ALIKE: usize = 64;
const MOST_TRIES: usize = 16;

/// Tracks with no content of their own, by the fingerprints of their first bytes.
pub(super) struct ByHead {
    ids: Vec<u64>,
    by_span: HashMap<usize, HashMap<u64, Vec<u64>>>,
}

impl ByHead {
    pub(super) fn new(tracks: &Tracks) -> Self {
        let new = tracks.iter().filter(|(_, track)| track.is_newcomer());
        Self {
            ids: new.map(|(&id, _)| id).collect(),
            by_span: HashMap::new(),
        }
    }

    /// Those that start as the file of `anchor` does.
    pub(super) fn starting(&mut self, anchor: Anchor, tracks: &Tracks) -> &[u64] {
        let index = self.by_span.entry(anchor.span()).or_insert_with(|| {
            let mut index: HashMap<_, Vec<_>> = HashMap::new();
            for id in &self.ids {
                let head = tracks
                    .get(id)
                    .and_then(|new| new.sample.head.get(..anchor.span()));
                if let Some(head) = head {
                    index.entry(fingerprint(head)).or_default().push(*id);
                }
            }
            index
        });
        index.get(&anchor.head).map_or(&[], Vec::as_slice)
    }
}

/// The files among which copies are sought.
struct Pool {
    by_head: ByHead,
    by_path: HashMap<Vec<u8>, u64>,
    /// By the names of the logs that they are named after.
    by_log: HashMap<Vec<u8>, Vec<u64>>,
    /// Those that were not listed. They are forgotten unless they are taken.
    unlisted: HashSet<u64>,
    /// The path of each log, with the first bytes of the file that has gone missing from there.
    logs: HashMap<Vec<u8>, Option<Anchor>>,
}

impl Pool {
    /// The files elsewhere that may be the copy, the likeliest first.
    fn candidates(&mut self, seeker: &Seeker<'_>, tracks: &Tracks) -> Vec<u64> {
        let is_possible = |(id, other): &(&u64, &Track)| {
            let is_another_log = self.logs.get(&other.place.path).is_some_and(|missing| {
                seeker.is_short(other)
                    || missing.is_some_and(|seen| seen.starts(&other.sample.head))
            });
            other.is_newcomer()
                && !seeker.is_in_place(other)
                && (!is_another_log || seeker.track.may_be_named(&other.place.path))
                && (!seeker.is_short(other) || seeker.has_second_sign(other))
                && (!self.unlisted.contains(id) || seeker.is_recent(other))
        };
        let key = seeker.key();
        let named = seeker
            .track
            .paths()
            .filter_map(|path| self.by_log.get(name_of(path)));
        let starts = |id: &&u64| {
            tracks
                .get(id)
                .is_some_and(|other| key.starts(&other.sample.head))
        };
        let alike = self.by_head.starting(key, tracks).iter().take(MOST_ALIKE);
        let ids: BTreeSet<_> = named.flatten().filter(starts).chain(alike).collect();
        let mut found: Vec<_> = ids
            .into_iter()
            .filter_map(|id| tracks.get_key_value(id))
            .filter(is_possible)
            .collect();
        found.sort_by_cached_key(|(id, other)| {
            let is_named = seeker.track.may_be_named(&other.place.path);
            let size = Reverse(other.stamp.map(|stamp| stamp.size));
            (
                !is_named,
                self.unlisted.contains(id),
                other.sample.is_packed,
                size,
            )
        });
        found
            .into_iter()
            .take(MOST_TRIES)
            .map(|(&id, _)| id)
            .collect()
    }
}

impl Scan<'_> {
    /// `failures` is the listing's count at the start of this pass.
    pub(super) fn find_copies(&mut self, failures: u64) {
        let tracks = &self.files.tracks;
        let is_seeking = |track: &Track| match track.presence {
            Presence::Missing(_) => true,
            Presence::Deleted => track.is_own(),
            Presence::Stored | Presence::AtPath => false,
        };
        let mut seekers: Vec<_> = tracks
            .iter()
            .filter(|(_, track)| is_seeking(track))
            .collect();
        if seekers.is_empty() || self.is_away {
            return;
        }
        // A live log that has been read furthest is the surest of its copy, so it chooses first.
        seekers
            .sort_by_key(|(_, track)| (track.place.is_retired, Reverse(track.place.anchor.offset)));
        let seekers: Vec<_> = seekers.into_iter().map(|(&id, _)| id).collect();
        let new = tracks.iter().filter(|(_, track)| track.is_newcomer());
        let by_path: HashMap<_, _> = new
            .map(|(&id, track)| (track.place.path.clone(), id))
            .collect();
        let is_due = |id: &u64| match tracks[id].absence() {
            Some(gone) => gone.searches < SEARCHES || gone.since.elapsed() >= ROTATION_WAIT,
            None => by_path.contains_key(&tracks[id].place.path),
        };
        let due: Vec<_> = seekers.iter().copied().filter(is_due).collect();
        let (unlisted, unreadable) = self.search_for(&due);

        let tracks = &self.files.tracks;
        let mut logs = HashMap::new();
        for track in tracks.values().filter(|track| track.is_own()) {
            let seen = track
                .absence()
                .filter(|_| track.details.origin.is_none())
                .map(|_| track.details.seen);
            let missing: &mut Option<Anchor> = logs.entry(track.origin().to_vec()).or_default();
            *missing = missing.or(seen);
        }
        let mut by_log: HashMap<_, Vec<_>> = HashMap::new();
        for (&id, track) in tracks.iter().filter(|(_, track)| track.is_newcomer()) {
            for log in rotated_from(name_of(&track.place.path)) {
                by_log.entry(log).or_default().push(id);
            }
        }
        let mut pool = Pool {
            by_log,
            by_head: ByHead::new(tracks),
            by_path,
            unlisted,
            logs,
        };
        for id in seekers {
            if let Some((copy, fit)) = self.best_copy(id, &mut pool) {
                self.take_copy(id, copy, fit, pool.unlisted.remove(&copy));
            }
        }
        let Files {
            tracks, listing, ..
        } = &mut *self.files;
        for id in pool.unlisted {
            tracks.remove(&id);
        }
        for id in due.iter().filter(|_| listing.failures == failures) {
            if let Some(track) = tracks.get_mut(id)
                && !track
                    .paths()
                    .any(|path| unreadable.contains(folder_of(path)))
                && let Presence::Missing(absence) = &mut track.presence
            {
                absence.searches = SEARCHES.min(absence.searches + 1);
                self.is_unsettled |= absence.searches < SEARCHES;
            }
        }
    }

    /// Looks near these tracks for their identities, and gives a track to each other file that may be
    /// a copy. Gives those, and the folders that could not be read.
    fn search_for(&mut self, due: &[u64]) -> (HashSet<u64>, HashSet<Vec<u8>>) {
        let (mut near, mut by_identity, mut earliest) = (BTreeSet::new(), HashMap::new(), i64::MAX);
        for id in due {
            let Some(track) = self.files.tracks.get_mut(id) else {
                continue;
            };
            if track.details.target.is_none() {
                let link = Candidate::at(track.origin(), Role::Other).ok().flatten();
                track.details.target = link.and_then(|link| link.target);
            }
            near.extend(track.paths().map(|path| folder_of(path).to_vec()));
            let since = track.details.modified;
            earliest = earliest.min(since.saturating_sub(COPY_LEAD));
            if let Some(gone) = track.absence() {
                by_identity.extend(
                    track
                        .lasting_identity()
                        .map(|identity| (identity, (*id, gone))),
                );
                if gone.while_stopped
                    && gone.searches == 0
                    && !track.place.is_retired
                    && !track.is_left_out
                {
                    self.rotated.push(Rotations {
                        origin: track.origin().to_vec(),
                        since,
                    });
                }
            }
        }
        let (found, unreadable) = self.files.listing.search(&near, &self.listed);
        let mut unlisted = HashSet::new();
        for file in &found {
            if let Some((id, gone)) = by_identity.remove(&file.identity)
                && self.follow_to(id, file.clone(), gone.is_replaced)
            {
                continue;
            }
            let mut track = Track::new(file);
            if file.stamp.changed >= earliest
                && self
                    .files
                    .listing
                    .or_count(track.check(file.stamp))
                    .is_some()
            {
                unlisted.insert(self.files.add(track));
            }
        }
        // A file that a track has followed out of the listing is no copy of another.
        let tracks = &mut self.files.tracks;
        let known = tracks.iter().filter(|(id, _)| !unlisted.contains(id));
        let known: HashSet<_> = known
            .filter_map(|(_, track)| track.place.identity)
            .collect();
        tracks.retain(|id, track| {
            !unlisted.contains(id) || track.place.identity.is_none_or(|own| !known.contains(&own))
        });
        if !self.rotated.is_empty() && !near.is_empty() {
            self.strangers = found;
        }
        (unlisted, unreadable)
    }

    fn best_copy(&mut self, id: u64, pool: &mut Pool) -> Option<(u64, Fit)> {
        let Files {
            tracks, listing, ..
        } = &mut *self.files;
        let track = tracks.get(&id).filter(|track| track.is_own())?;
        let (reach, absence) = match track.presence {
            Presence::Missing(absence) => (track.place.anchor, Some(absence)),
            Presence::Deleted => (listing.or_count(end_of(track.file.as_ref()?))?.0, None),
            Presence::Stored | Presence::AtPath => return None,
        };
        // A deleted file that is still open has no absence to note that.
        let has_successor = || pool.by_path.contains_key(&track.place.path);
        let is_replaced = absence.map_or_else(has_successor, |absence| absence.is_replaced);
        let seeker = Seeker {
            track,
            reach,
            is_replaced,
        };
        // After an earlier scan has seen it emptied, the same few lines are new ones.
        let was_seen_gone = absence.is_some_and(|absence| absence.searches >= SEARCHES);
        let mut fit = |other: u64| {
            let fit = seeker.fit(&tracks[&other]);
            let is_unsure = fit.as_ref().is_err_and(may_pass);
            self.is_unsettled |= fit.as_ref().is_err_and(is_absence);
            let fit = listing.or_count(fit).unwrap_or(Fit::None);
            if is_unsure || fit == Fit::Growing {
                self.awaited.extend([id, other]);
            }
            fit
        };
        let in_place = (pool.by_path.get(&track.place.path).copied())
            .filter(|other| tracks.get(other).is_some_and(Track::is_newcomer))
            .filter(|other| !(was_seen_gone && seeker.is_short(&tracks[other])))
            .filter(|&other| fit(other) == Fit::All);
        let (mut whole, mut shorter) = (None, Vec::new());
        for other in pool.candidates(&seeker, tracks) {
            match fit(other) {
                Fit::All => {
                    whole = Some(other);
                    break;
                }
                fit @ Fit::Shorter { end, .. } => shorter.push((end, other, fit)),
                Fit::Growing | Fit::None => {}
            }
        }
        let best = match (whole, in_place) {
            (Some(copy), Some(own)) => {
                let has_gone = seeker.has_gone_to(&tracks[&copy], &tracks[&own]);
                Some(if has_gone.unwrap_or(true) { copy } else { own })
            }
            (copy, own) => copy.or(own),
        };
        let Some(absence) = absence else {
            // Its writer may go on in the deleted file, unless the copy has got ahead of that.
            let is_ahead =
                |other: &Track| !other.sample.is_packed && other.sample.size > reach.offset;
            let best = best.filter(|other| Some(*other) == in_place || is_ahead(&tracks[other]));
            return best.map(|other| (other, Fit::All));
        };
        let (_, longest, fit) = match best {
            Some(best) => return Some((best, Fit::All)),
            None => shorter.into_iter().min_by_key(|&(end, ..)| Reverse(end))?,
        };
        // A search may have missed a longer one.
        if absence.searches + 1 < SEARCHES || self.awaited.contains(&id) {
            self.awaited.insert(longest);
            return None;
        }
        Some((longest, fit))
    }

    /// Moves the track `id` to the file of the new track `copy`, whose number it takes.
    fn take_copy(&mut self, id: u64, copy: u64, fit: Fit, is_unlisted: bool) {
        let Files { tracks, losses, .. } = &mut *self.files;
        let (Some(old), Some(new)) = (tracks.remove(&id), tracks.remove(&copy)) else {
            return;
        };
        let was_passed_over = old.place.finished.is_some() && old.place.anchor.offset == 0;
        let is_replaced = old.absence().is_some_and(|absence| absence.is_replaced);
        let is_unproven =
            is_unlisted && !new.sample.is_packed && !old.may_be_named(&new.place.path);
        let kept = match fit {
            Fit::Shorter { end, .. } => end,
            _ if new.sample.is_packed => old.details.size,
            _ => new.sample.size,
        };
        losses.note_unread(&old, kept);

        let is_asked = new.details.is_asked;
        let (path, target) = (new.place.path.clone(), new.details.target.clone());
        let mut track = old.continued_in(new);
        track.move_to(&path, is_asked, is_replaced);
        if track.details.origin.is_none() {
            track.details.target = target;
        }
        if let Fit::Shorter { proven, .. } = fit {
            track.place.anchor = proven;
        }
        (track.details.size, track.details.limit) = (kept, is_unproven.then_some(kept));
        if was_passed_over {
            // If this fails, its lines are read.
            let _ = pass_over(&mut track, Text::Raw);
        }
        self.is_unsettled |= !is_asked;
        tracks.insert(copy, track);
    }
}
