//! Copies a state file while jobs write to it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rusqlite::backup::{Backup, StepResult};
use wellhead_core::Result;

use super::file::{self, refusal, within};
use super::list;
use crate::system::fresh_ticket;

/// Copies the state file at `path` as it is between two commits. The copy appears at `to` whole and
/// checked, and replaces no file there.
pub fn backup(path: &Path, to: &Path) -> Result<()> {
    let failure = |error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => refusal(format_args!(
            "{to:?} exists already, and a backup replaces nothing. Give it a new name."
        )),
        _ => refusal(format_args!("cannot write the copy {to:?}: {error}")),
    };
    let source = within(path, || file::open(path))?;
    // SQLite would play the journal of an earlier file of that name into the copy.
    let journal = file::beside(to, "-journal");
    if journal.exists() && !to.exists() {
        return Err(refusal(format_args!(
            "{journal:?} is left of an earlier file. Delete it, or give the copy another name."
        )));
    }
    let draft = file::beside(to, &format!("-{:016x}.tmp", fresh_ticket().0));
    let copy = file::private_file(&draft).map_err(failure)?;
    let copied = within(to, || {
        let mut target = file::connect(&draft)?;
        // In one step, because each commit between two would start it afresh.
        match Backup::new(&source, &mut target)?.step(-1)? {
            StepResult::Done => Ok(()),
            _ => Err(refusal(format_args!("the state file {path:?} stayed locked")).into()),
        }
    });
    // Damage is most likely the original's, and that one's error names it.
    let checked = || list(&draft).map_err(|error| list(path).err().unwrap_or(error));
    let placed = copied.and_then(|()| checked()).and_then(|_| {
        let folder = std::path::absolute(to)
            .map_err(failure)?
            .with_file_name(".");
        (copy.sync_all())
            .and_then(|()| wellhead_sources::files::rename_to_free(&draft, to))
            .and_then(|()| File::open(folder)?.sync_all())
            .map_err(failure)
    });
    placed.inspect_err(|_| drop(fs::remove_file(&draft)))
}
