//! Decides whether a new file has lines of its own.
//!
//! A rotation makes a copy before it truncates or deletes the original. Until then the copy cannot be
//! told from another log with the same lines, so it waits. If the original stays, it is read after
//! all, unless its name too says that it is a copy.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::ops::Bound;
use std::time::Duration;

use super::content::{Anchor, SPAN, Window, end_of};
use super::copies::{ByHead, MOST_ALIKE};
use super::listing::may_pass;
use super::names::{contains, has_stem_of, is_named_after, name_of, rotated_from, stem_of};
use super::scan::{Before, Files, Scan};
use super::text::Text;
use super::track::{Hold, Presence, ROTATION_WAIT, Track, Tracks};
use crate::files::as_path;
use wellhead_formats::archive;

/// How long a copy of a large file may take to make.
const LONGEST_COPY: Duration = Duration::from_secs(300);
/// How many files that start alike a new one is compared with.
const MOST_COMPARISONS: usize = 8;
/// A larger archive is not unpacked again and again while it is being written.
const SMALL_ARCHIVE: u64 = 1 << 20;

/// Moves a track past the last whole line of its file, or says to leave its archive unread.
pub(super) fn pass_over(track: &mut Track, text: Text) -> io::Result<()> {
    if track.sample.is_packed {
        track.place.finished = track.stamp.map(|stamp| stamp.size);
        return Ok(());
    }
    let text = text.of_file(&track.sample.head).0;
    let mut window = Window::open(
        &track.open()?,
        track.sample.size.saturating_sub(32 << 10) & !1,
    )?;
    window.note_written(track.sample.size);
    window.fill(text.unit())?;
    let place = &mut track.place;
    place.excess.of_line = window.offset() > 0;
    while let Some(at) = text.find_line_feed(window.unread()) {
        window.consume(at + text.endings().0.len());
        place.excess.of_line = false;
    }
    (place.anchor, place.first, place.earlier) =
        (window.anchor(), window.anchor(), window.anchor());
    Ok(())
}

/// The tracks that have content of their own, by their first bytes and by their names.
#[derive(Default)]
struct Heads {
    by_head: BTreeMap<Vec<u8>, Vec<u64>>,
    by_name: HashMap<Vec<u8>, Vec<u64>>,
}

impl Heads {
    fn of(tracks: &mut Tracks) -> Self {
        let (mut heads, mut new) = (Self::default(), ByHead::new(tracks));
        let known = tracks
            .iter()
            .filter(|(_, track)| track.is_own() && track.absence().is_none());
        for id in Vec::from_iter(known.map(|(&id, _)| id)) {
            // An archive that an earlier run has finished is not unpacked for its head.
            let Track {
                sample, details, ..
            } = &tracks[&id];
            let unknown =
                Some(details.seen).filter(|seen| sample.head.is_empty() && seen.offset > 0);
            let head = unknown.and_then(|seen| {
                let alike = new.starting(seen, tracks).first()?;
                Some(tracks[alike].sample.head[..seen.span()].to_vec())
            });
            if let Some(track) = tracks.get_mut(&id) {
                if let Some(head) = head {
                    (track.sample.size, track.sample.head) = (head.len() as u64, head);
                }
                heads.add(id, track);
            }
        }
        heads
    }

    fn add(&mut self, id: u64, track: &Track) {
        let head = track.sample.written_head();
        if !head.is_empty() {
            self.by_head.entry(head.to_vec()).or_default().push(id);
            for path in track.paths() {
                self.by_name
                    .entry(name_of(path).to_vec())
                    .or_default()
                    .push(id);
            }
        }
    }

    /// The tracks whose file `new` may be a copy of, the likeliest first.
    fn possible_originals(&self, new: &Track, tracks: &Tracks) -> Vec<u64> {
        let (head, logs) = (
            new.sample.written_head(),
            rotated_from(name_of(&new.place.path)),
        );
        let named = logs
            .iter()
            .filter_map(|log| self.by_name.get(log))
            .flatten();
        let is_alike = |id: &&u64| {
            head.iter()
                .zip(tracks[id].sample.written_head())
                .all(|(a, b)| a == b)
        };
        let named = named.filter(is_alike).map(|&id| (false, id));
        let unnamed = self.alike(head).into_iter().map(|id| (true, id));
        // A log that takes another's place starts with the same banner, and is no copy of it.
        let is_succeeded = |known: &Track| head.len() < SPAN && known.origin() == new.place.path;
        let mut ranked: Vec<_> = named
            .chain(unnamed)
            .filter(|(_, id)| !is_succeeded(&tracks[id]))
            .collect();
        ranked.sort_by_cached_key(|&(rank, id)| (rank, Reverse(tracks[&id].details.modified)));
        let mut listed = HashSet::new();
        let ids = ranked
            .into_iter()
            .map(|(_, id)| id)
            .filter(|&id| listed.insert(id));
        ids.take(MOST_COMPARISONS).collect()
    }

    /// Some of those whose head starts with `head`, or is the start of it.
    fn alike(&self, head: &[u8]) -> Vec<u64> {
        let longer = self
            .by_head
            .range::<[u8], _>((Bound::Included(head), Bound::Unbounded));
        let longer = longer.take_while(|(other, _)| other.starts_with(head));
        let longer = longer
            .flat_map(|(_, ids)| ids.iter().rev())
            .take(MOST_ALIKE);
        let mut found = Vec::from_iter(longer.copied());
        let mut rest = &head[..head.len().saturating_sub(1)];
        let up_to = |end| (Bound::Unbounded, Bound::Included(end));
        while let Some((other, ids)) = self.by_head.range::<[u8], _>(up_to(rest)).next_back() {
            let shared = other.iter().zip(rest).take_while(|(a, b)| a == b).count();
            if shared == other.len() {
                found.extend(ids.iter().rev().take(MOST_COMPARISONS));
            }
            rest = &rest[..shared.min(other.len() - 1)];
        }
        found
    }
}

/// What `new` is to the file of `known`.
enum Likeness {
    /// It has nothing that the other lacks. An archive may be cut short.
    Part {
        end: Anchor,
        is_whole: bool,
    },
    /// It has all of the other, and more.
    Longer,
    Unlike,
    /// One of the two is changing.
    Unknown,
}

fn likeness(new: &Track, known: &Track) -> io::Result<Likeness> {
    let (file, original) = (new.open()?, known.open()?);
    let (end, is_whole) = end_of(&file)?;
    if Window::at(&original, end)?.is_some() {
        return Ok(Likeness::Part { end, is_whole });
    }
    let original_end = end_of(&original)?.0;
    let is_intact = original_end.offset >= known.details.size
        && Window::at(&original, known.place.anchor)?.is_some();
    if !is_intact {
        // It has been truncated since it was checked.
        return Ok(Likeness::Unknown);
    }
    Ok(match Window::at(&file, original_end)? {
        Some(_) => Likeness::Longer,
        None => Likeness::Unlike,
    })
}

/// Whether the name of `new` says that it is a copy of `known`, and their times allow that.
fn is_named_as_copy(new: &Track, known: &Track) -> bool {
    let path = &new.place.path;
    let born = known.born();
    // A file that was last written before the other was made is an earlier one.
    let is_older =
        born.is_some_and(|born| new.details.modified < born && born <= known.details.modified);
    let is_passing = new.presence == Presence::Deleted;
    match known.place.is_retired || (is_passing && known.presence == Presence::Deleted) {
        // A step between two others, as when a copy is packed at once.
        true if is_passing => {
            let is_of_its_log = new.origin() == known.origin() || has_stem_of(path, known.origin());
            known.may_be_named(path) || is_of_its_log
        }
        // Its log's other rotations are named as this one is, and may have the same lines.
        true => {
            let ending = path.strip_prefix(&known.place.path[..]);
            is_named_after(path, &known.place.path)
                || (new.sample.is_packed && ending.is_some_and(|ending| ending.starts_with(b".")))
        }
        false => {
            !is_older
                && (known.may_be_named(path)
                    || new.details.origin.as_deref() == Some(known.origin()))
        }
    }
}

/// The first version of the mark left out the archives that it could not unpack. Those that were last
/// written before their log was hold nothing new.
fn note_what_is_older_than_the_mark(tracks: &mut Tracks) {
    let mut written = HashMap::new();
    for track in tracks.values().filter(|track| track.is_own()) {
        let latest = written.entry(track.origin().to_vec()).or_insert(i64::MIN);
        *latest = track.details.modified.max(*latest);
    }
    for track in tracks.values_mut().filter(|track| !track.details.is_asked) {
        track.is_old |= written
            .get(track.origin())
            .is_some_and(|&latest| track.details.modified < latest);
    }
}

/// The tracks of which a copy may have been begun, each with the end of one that was just compared.
type Copied = HashMap<u64, Option<Anchor>>;

/// Whether the log of `known` may have been truncated after the copy `new` was made, and have started
/// again with the same few lines. Those of the copy then count, once its rotation has had its time.
fn may_have_started_again(new: &Track, known: &Track) -> bool {
    new.sample.size < SPAN as u64
        && !known.place.is_retired
        && known.presence == Presence::AtPath
        && known.details.modified > new.details.modified
}

impl Scan<'_> {
    pub(super) fn judge_newcomers(&mut self) {
        let tracks = &self.files.tracks;
        // Any copy that is made from now on has all that was read of the tracks that are not in here.
        let (mut copied, mut new) = (HashMap::new(), Vec::new());
        for (&id, track) in tracks.iter().filter(|(_, track)| track.is_newcomer()) {
            match track.hold {
                Hold::CopyOf(of, stamp)
                    if track.stamp.is_some_and(|now| {
                        (now.modified, now.size) == (stamp.modified, stamp.size)
                    }) && tracks.get(&of).is_some_and(|of| {
                        // No search gives a copy to its original while their folder is away.
                        let waits = self.is_away && of.place.anchor.offset >= of.details.size;
                        (of.absence().is_none() || waits) && !may_have_started_again(track, of)
                    }) =>
                {
                    copied.insert(of, None);
                }
                _ => new.push(id),
            }
        }
        // Originals come before their copies, which are younger and have longer names.
        new.sort_by_cached_key(|id| {
            let Track { place, sample, .. } = &tracks[id];
            let born = tracks[id].born();
            (
                sample.is_packed,
                place.is_retired,
                born,
                place.path.len(),
                Reverse(sample.size),
            )
        });
        let mut heads = if new.is_empty() {
            Heads::default()
        } else {
            Heads::of(&mut self.files.tracks)
        };
        if self.before == Before::FirstMark {
            note_what_is_older_than_the_mark(&mut self.files.tracks);
        }
        for id in new {
            let hold = self.judge(id, &heads, &mut copied);
            let Some(track) = self.files.tracks.get_mut(&id) else {
                continue;
            };
            track.hold = hold;
            track.place.is_retired |= matches!(hold, Hold::CopyOf(..));
            track.details.size = if matches!(hold, Hold::CopyOf(..)) {
                0
            } else {
                track.sample.size
            };
            if hold == Hold::None && self.admit(id).is_some() {
                heads.add(id, &self.files.tracks[&id]);
            }
        }
        let Files {
            tracks, listing, ..
        } = &mut *self.files;
        for (id, track) in tracks
            .iter_mut()
            .filter(|(_, track)| track.presence == Presence::AtPath)
        {
            match copied.get(id) {
                Some(Some(end)) => track.details.copied = *end,
                None if track.stamp.is_some() => track.place.earlier = track.place.anchor,
                _ => {}
            }
            let Track { sample, place, .. } = &track;
            if sample.is_cut_short
                && !track.is_own()
                && track.still() >= ROTATION_WAIT
                && sample.size == 0
                && listing.may_warn_of(&place.path)
            {
                log::warn!(
                    "The archive {:?} ends too early to hold a line.",
                    as_path(&place.path)
                );
            }
        }
    }

    fn judge(&mut self, id: u64, heads: &Heads, copied: &mut Copied) -> Hold {
        let Files {
            tracks,
            listing,
            follow,
            ..
        } = &mut *self.files;
        let new = &tracks[&id];
        let Some(stamp) = new.stamp else {
            return Hold::None;
        };
        let is_fresh = new.untouched() < ROTATION_WAIT && new.presence == Presence::AtPath;
        // What a first run finds is not waited for.
        let is_recent =
            is_fresh && !matches!(self.before, Before::Nothing | Before::NothingWanted(_));
        let is_packed = new.sample.is_packed;
        if self.awaited.contains(&id)
            || (is_recent && !is_packed && archive::may_begin_one(&new.sample.head))
        {
            return Hold::Waiting;
        }
        let mut hold = Hold::None;
        for of in heads.possible_originals(new, tracks) {
            let known = &tracks[&of];
            let is_named = is_named_as_copy(new, known) && !may_have_started_again(new, known);
            let is_long = new.sample.size >= SPAN as u64 && !known.details.seen.is_short();
            let is_in_time = match *follow && is_long {
                true => new.age() < LONGEST_COPY,
                false => new.found.elapsed() < ROTATION_WAIT,
            };
            // The track of a deleted file moves to its copy once it is closed.
            let is_heir = known.presence == Presence::Deleted && new.presence == Presence::AtPath;
            let may_wait = (is_recent && is_in_time) || is_heir;
            if !(is_named || may_wait || (is_packed && is_fresh)) {
                continue;
            }
            let found = match is_packed && is_recent && stamp.size > SMALL_ARCHIVE {
                true => Ok(Likeness::Unknown),
                false => likeness(new, known),
            };
            let is_unsure = found.as_ref().is_err_and(may_pass);
            // A longer version is written under another name first, as rsync does.
            let may_replace =
                is_long || contains(name_of(&new.place.path), name_of(&known.place.path));
            if let Ok(Likeness::Part {
                end,
                is_whole: true,
            }) = found
            {
                copied.insert(of, Some(end));
            }
            if !matches!(found, Ok(Likeness::Unlike)) {
                copied.entry(of).or_default();
            }
            match listing.or_count(found) {
                Some(Likeness::Part { is_whole, .. }) if is_named || !is_whole => {
                    return Hold::CopyOf(of, stamp);
                }
                Some(Likeness::Part { .. }) if may_wait => {}
                Some(Likeness::Longer) if is_recent && is_in_time && may_replace => {}
                Some(Likeness::Unknown) if is_fresh => {}
                None if is_unsure && is_fresh => {}
                _ => continue,
            }
            hold = Hold::Waiting;
        }
        hold
    }

    /// Gives a track content of its own, so that it is read.
    fn admit(&mut self, id: u64) -> Option<()> {
        let track = self.files.tracks.get_mut(&id)?;
        let is_old = track.is_old || (!track.details.is_asked && self.before == Before::Nothing);
        let text = match self.before {
            Before::NothingWanted(text) => Some(text),
            _ => is_old.then_some(Text::Raw),
        };
        if let Some(text) = text {
            let passed = pass_over(track, text);
            self.files.listing.or_warn(&track.place.path, passed)?;
            // The unfinished last line of an old rotation is as old as the rest.
            track.place.excess.of_line |= !track.details.is_asked
                && track.place.anchor.offset < track.sample.size
                && !track.sample.is_packed;
        }
        track.note_head();
        track.drained = None;
        if track.details.origin.is_none() {
            let (path, is_packed) = (&track.place.path, track.sample.is_packed);
            let logs = rotated_from(path);
            // An `app-2024-05-01.log` may well be a live log beside `app.log`, unlike `app.1.log`.
            let is_numbered = |log: &[u8]| name_of(path).get(stem_of(log).len()) == Some(&b'.');
            let is_beside = |log: &&Vec<u8>| {
                (is_packed || path.starts_with(log) || is_numbered(log))
                    && self.listed.is_asked(log)
            };
            track.details.origin = logs
                .iter()
                .rfind(is_beside)
                .or(logs.last().filter(|_| is_packed))
                .cloned();
            track.place.is_retired |= is_packed || track.details.origin.is_some();
        }
        Some(())
    }
}
