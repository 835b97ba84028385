//! `wellhead state forget`.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use clap::Args;
use wellhead::files::keys_of;
use wellhead::read::CheckpointMark;
use wellhead::state::{Edit, Editing, StoredPart};

use super::marks::{Mark, matches_files};
use super::{Named, plan};
use crate::Failure;
use crate::table::printable;

const EXAMPLES: &str = "\
Examples:
  Have the next run read January's files again:
    wellhead state forget jobs.db inbox --path inbox/2026-01-*.csv --execute
  Have one input of a Watch start afresh:
    wellhead state forget jobs.db pages --input https://example.com/orders --execute";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ForgetArguments {
    #[command(flatten)]
    named: Named,
    /// The paths or URLs of files that were read or reported
    #[arg(long, num_args = 1.., required_unless_present_any = ["input", "windows"], conflicts_with = "input")]
    path: Vec<PathBuf>,
    /// Inputs of a Watch, as `wellhead state show` prints them
    #[arg(long, num_args = 1..)]
    input: Vec<String>,
    /// Forget which windows are written, so that the next run writes those that it reads again
    #[arg(long)]
    windows: bool,
    /// Make the changes. Without this they are only shown
    #[arg(long)]
    execute: bool,
}

/// What is to become of each part, and a line for each file or input.
type Plan = (Vec<(usize, Edit)>, Vec<String>);

/// A job knows a file by its path as the pattern spells that.
fn spellings_of(given: &Path) -> BTreeSet<Vec<u8>> {
    let absolute = std::path::absolute(given).unwrap_or_default();
    let here = std::env::current_dir().unwrap_or_default();
    let relative = absolute.strip_prefix(here).unwrap_or(given);
    let all = [given, &absolute, relative, &Path::new(".").join(relative)];
    all.map(|path| path.to_owned().into_os_string().into_vec())
        .into()
}

/// What forgets `paths` in `part`, and whether each was known there.
fn forget_in(
    part: &StoredPart,
    of_files: bool,
    paths: &[Vec<u8>],
) -> Result<(Edit, Vec<bool>), Failure> {
    let (saved, position) = (&part.saved, &part.saved.position);
    match (
        Mark::of(part.source(), position.mark.as_deref()),
        position.hash,
    ) {
        (Some(Mark::Rows(mut mark)), _) => {
            let known = mark.forget(paths)?;
            Ok((Edit::Mark(mark.encode()?), known))
        }
        (None, hash) if of_files => {
            let is_seen = |hash: &u128| saved.seen.binary_search_by_key(hash, |it| it.0).is_ok();
            let hashes_of = |path: &Vec<u8>| {
                let hashes = keys_of(path)
                    .into_iter()
                    .filter_map(|key| Some(hash?.of(&key)));
                Vec::from_iter(hashes.filter(is_seen))
            };
            let hashes = Vec::from_iter(paths.iter().map(hashes_of));
            Ok((
                Edit::ForgetKeys(hashes.concat()),
                hashes.iter().map(|it| !it.is_empty()).collect(),
            ))
        }
        (Some(Mark::Tail(_)), _) => Err(Failure::Other(
            "to read a tailed file again, use `wellhead state seek --to start --path`".into(),
        )),
        _ => Err(Failure::Other(
            "this name keeps no files that can be forgotten by their paths".into(),
        )),
    }
}

fn of_paths(editing: &Editing, given: &[PathBuf]) -> Result<Plan, Failure> {
    let spelled = (given.iter().enumerate())
        .flat_map(|(place, path)| spellings_of(path).into_iter().map(move |it| (place, it)));
    let (places, paths): (Vec<_>, Vec<_>) = spelled.unzip();
    let (mut edits, mut met) = (Vec::new(), BTreeSet::new());
    for (number, part) in editing.parts.iter().enumerate() {
        let (edit, known) = forget_in(part, matches_files(&editing.source), &paths)?;
        edits.extend(known.contains(&true).then_some((number, edit)));
        met.extend(places.iter().zip(known).filter(|it| it.1).map(|it| *it.0));
    }
    if let Some(place) = (0..given.len()).find(|place| !met.contains(place)) {
        let uncommitted = editing.frontier.map_or("", |_| {
            " A file that was read and is not committed yet is read again anyway. To have the \
             windows that it has filled written again, use --windows. For whole windows, also forget \
             each committed file that has rows in them."
        });
        return Err(Failure::Other(format!(
            "{:?} is not among the files that {:?} remembers, so nothing was changed. Give the \
             path of each file, with no wildcard, as the job's pattern would spell it.{uncommitted}",
            given[place], editing.source
        )));
    }
    let line = |path: &PathBuf| printable(&format!("forget {}", path.display()));
    Ok((edits, given.iter().map(line).collect()))
}

fn input_of<'a>(editing: &Editing, part: &'a StoredPart) -> Option<&'a str> {
    match part.source() {
        "" => Some(part.label()),
        source => (source != editing.source).then_some(source),
    }
}

fn of_inputs(editing: &Editing, given: &[String]) -> Result<Plan, Failure> {
    let (mut edits, mut lines) = (Vec::new(), Vec::new());
    for input in BTreeSet::from_iter(given) {
        let is_exact = |part| input_of(editing, part) == Some(input);
        let has_exact = editing.parts.iter().any(is_exact);
        // `show` escapes control characters, and spaces at the end cannot be seen.
        let is_chosen = |part| match has_exact {
            true => is_exact(part),
            false => input_of(editing, part).is_some_and(|it| printable(it).trim_end() == input),
        };
        let before = edits.len();
        for (place, part) in editing
            .parts
            .iter()
            .enumerate()
            .filter(|it| is_chosen(it.1))
        {
            if !part.saved.held.is_empty() {
                return Err(Failure::Other(format!(
                    "the input {input:?} has outputs that are still to be emitted, and they would \
                     be lost. Let the job emit them first."
                )));
            }
            let keys = part.saved.seen.len();
            lines.push(printable(&format!(
                "forget {input}, with its mark or cursor and its {keys} seen key(s)"
            )));
            edits.push((place, Edit::Delete));
        }
        if edits.len() == before {
            return Err(Failure::Other(format!(
                "{input:?} is no input under this name, so nothing was changed. `wellhead state \
                 show` lists them."
            )));
        }
    }
    Ok((edits, lines))
}

pub(super) fn run(arguments: &ForgetArguments) -> Result<(), Failure> {
    let editing = arguments.named.state()?.edit()?;
    let (edits, shown) = match arguments.path.is_empty() {
        true => of_inputs(&editing, &arguments.input)?,
        false => of_paths(&editing, &arguments.path)?,
    };
    let reopens = arguments.windows || !edits.is_empty();
    plan::carry_out(editing, (edits, reopens), &shown, arguments.execute)
}
