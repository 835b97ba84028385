//! Moves the places of a stored mark.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use wellhead_core::{Error, ErrorKind, Result, Timestamp};

use super::content::{Anchor, Sample, Window};
use super::listing::{Candidate, Identity, Role, entries_of, open};
use super::mark::{Details, Place, TailMark};
use super::names::folder_of;
use super::records::{Endings, Excess};
use super::track::Track;
use super::visit::{Format, Pause, Visit};
use super::{TailFiles, misconfigured};
use crate::files::as_path;
use crate::seek::{Move, Target};

const LINES_AT_A_TIME: usize = 4096;

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::State, format!("cannot read {path:?}: {error}"))
}

impl TailMark {
    /// The path of each file, and the offset of its next line.
    #[doc(hidden)]
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        (self.places.iter()).map(|place| (as_path(&place.path), place.anchor.offset))
    }

    /// Moves the files that are `chosen` by their own path and that of their log. For an offset, that
    /// is the path which they have now. `source` says how their lines tell the time. A file that is
    /// gone, or is only a copy, is left out.
    #[doc(hidden)]
    pub fn seek(
        &mut self,
        source: &TailFiles,
        mut chosen: impl FnMut(&Path, &Path) -> bool,
        target: Target,
    ) -> Result<Vec<Move>> {
        if self.details.len() < self.places.len() {
            let message = "this mark is of an earlier release. Run the job once first.";
            return Err(Error::new(ErrorKind::State, message));
        }
        let (mut format, mut moves) = (Format::new(source)?, Vec::new());
        let (mut places, mut details) = (self.places.to_vec(), self.details.to_vec());
        let mut folders = Folders::new();
        for (place, details) in places.iter_mut().zip(&mut details) {
            let mut track = Track::stored(place.clone(), details.clone());
            let (path, from) = (as_path(&place.path), place.anchor.offset);
            let is_there = place.identity.is_some() && place.misses == 0;
            let is_copy = !track.is_own() && !details.is_asked;
            if !is_there || is_copy {
                continue;
            }
            let located = locate(place, &mut folders);
            let found = located.as_ref().ok().and_then(Option::as_ref);
            let now_at = found.map_or(path, |it| as_path(&it.path)).to_owned();
            let is_offset = matches!(target, Target::Offset(_));
            if !chosen(
                if is_offset { &now_at } else { path },
                as_path(track.origin()),
            ) {
                continue;
            }
            let holds =
                located.and_then(|it| it.map_or(Ok(false), |it| open_as_stored(&mut track, &it)));
            if !holds.map_err(|error| unreadable(path, error))? {
                let message = format!(
                    "{path:?} has been rewritten, packed, deleted or moved to another folder since \
                     the last commit. Choose other logs with --path, or run the job until it has \
                     committed, so that it stores where those lines are now."
                );
                return Err(Error::new(ErrorKind::State, message));
            }
            move_track(&mut track, &mut format, target)?;
            let name = match now_at == path {
                true => path.display().to_string(),
                false => format!("{} (was {})", now_at.display(), path.display()),
            };
            let to = track.place.anchor.offset;
            // An archive that is not to be read has the offset zero too.
            let from = if to == from && place.finished != track.place.finished {
                u64::MAX
            } else {
                from
            };
            if from != to {
                (*place, *details) = (track.place, track.details);
            }
            // The lines that come next may be older than those that were read.
            (self.newest, details.times) = (None, None);
            moves.push(Move { name, from, to });
        }
        (self.places, self.details, self.encoded) = (places.into(), details.into(), Arc::default());
        Ok(moves)
    }
}

/// The files of each folder that has been listed.
type Folders = HashMap<Vec<u8>, HashMap<Identity, Candidate>>;

/// The file of `place`, at its path or under another name in that folder.
fn locate(place: &Place, folders: &mut Folders) -> io::Result<Option<Candidate>> {
    let is_it = |listed: &Candidate| Some(listed.identity) == place.identity;
    let listed = match Candidate::at(&place.path, Role::Other) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        listed => listed?,
    };
    Ok(listed.filter(is_it).or_else(|| {
        let files = (folders.entry(folder_of(&place.path).to_vec())).or_insert_with_key(|folder| {
            (entries_of(folder, usize::MAX).into_iter().flatten())
                .filter_map(|(path, _)| Candidate::at(&path, Role::Other).ok()?)
                .filter(|file| file.target.is_none())
                .map(|file| (file.identity, file))
                .collect()
        });
        files.get(&place.identity?).cloned()
    }))
}

/// Opens `listed`, which is the file of `track`, and gives whether it still holds what was seen of it.
fn open_as_stored(track: &mut Track, listed: &Candidate) -> io::Result<bool> {
    let file = open(&listed.path, track.place.identity)?;
    (track.sample, track.stamp) = (Sample::of(&file, None)?, Some(listed.stamp));
    let holds = track.details.seen.starts(&track.sample.head) || track.details.seen.offset == 0;
    let anchor = track.place.anchor;
    let holds = holds && (anchor.offset == 0 || Window::at(&file, anchor)?.is_some());
    track.file = Some(file);
    Ok(holds)
}

fn move_track(track: &mut Track, format: &mut Format, target: Target) -> Result<()> {
    let path = as_path(&track.place.path).to_owned();
    let file = track.open().map_err(|error| unreadable(&path, error))?;
    let window_at = |offset| Window::open(&file, offset).map_err(|error| unreadable(&path, error));
    // It reads the file from its start, as the job would.
    let place = Place {
        path: track.place.path.clone(),
        is_retired: track.place.is_retired,
        ..Place::default()
    };
    let mut reading = Track::stored(place, Details::default());
    (reading.file, reading.stamp) = (Some(Arc::clone(&file)), track.stamp);
    let mut visit = Visit::new(0, &track.place.path, window_at(0)?);
    let found = find(&mut visit, &mut reading, format, target)?;
    let anchor = match found {
        Some(offset) => window_at(offset)?.anchor(),
        None => visit.window.anchor(),
    };
    (track.place.excess, track.details.endings) = match found {
        Some(0) => (Excess::default(), Endings::Unknown),
        Some(_) => (Excess::default(), reading.details.endings.before_its_line()),
        None => (reading.place.excess, reading.details.endings),
    };
    if found.is_some() {
        track.place.finished = None;
    }
    if track.place.earlier.offset > anchor.offset {
        track.place.earlier = Anchor::default();
    }
    track.place.anchor = anchor;
    // With that it is never judged again, as a new file would be.
    track.note_head();
    Ok(())
}

/// The offset of the line at `target`, or `None` if `visit` has come to the end without one.
fn find(
    visit: &mut Visit,
    track: &mut Track,
    format: &mut Format,
    target: Target,
) -> Result<Option<u64>> {
    let path = as_path(&track.place.path).to_owned();
    let (mut lines, mut is_first, mut before) = (Vec::new(), true, 0);
    if matches!(target, Target::Start | Target::Offset(0)) {
        return Ok(Some(0));
    }
    loop {
        let pause = visit.read(track, format, Timestamp::MIN, &mut lines, LINES_AT_A_TIME);
        for line in lines.drain(..) {
            let (offset, has_time) = (line.value.offset, !line.value.lacks_time);
            match target {
                // Lines with no time before the first that has one belong to it.
                Target::Time(time) if has_time && line.timestamp >= time => {
                    return Ok(Some(if is_first { 0 } else { offset }));
                }
                Target::Offset(wanted) if offset == wanted => return Ok(Some(offset)),
                Target::Offset(wanted) if offset > wanted => {
                    return Err(no_line_at(&path, wanted, (before, offset)));
                }
                _ => (is_first, before) = (is_first && !has_time, offset),
            }
        }
        match pause {
            Pause::BudgetSpent => {}
            Pause::TurnOver => visit.next_turn(),
            Pause::Drained(_) => break,
            Pause::Rewritten => return Err(unreadable(&path, "it is being rewritten")),
            Pause::Invalid(error) => return Err(error),
            Pause::Unreadable(error) => return Err(unreadable(&path, error)),
        }
    }
    match (target, visit.window.offset()) {
        (Target::Offset(wanted), end) if wanted != end => {
            Err(no_line_at(&path, wanted, (before, end)))
        }
        (Target::Time(_), 1..) if is_first => Err(misconfigured(format_args!(
            "no line of {path:?} has a time that can be parsed. Give the job's timestamp format."
        ))),
        _ => Ok(None),
    }
}

fn no_line_at(path: &Path, wanted: u64, (before, after): (u64, u64)) -> Error {
    misconfigured(format_args!(
        "no line of {path:?} starts at offset {wanted}. The nearest offsets are {before} and {after}."
    ))
}
