//! Makes sure that what is printed can arrive, and starts on a line of its own.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, fcntl_getfl};

use crate::Failure;

/// Call it before any file is opened, which would take the place of a closed output. `resumes` says
/// whether this run carries on from an earlier one.
pub(crate) fn prepare(resumes: bool, ends_with_nul: bool) -> Result<(), Failure> {
    check_open()?;
    if resumes {
        end_cut_record(ends_with_nul)
    } else {
        Ok(())
    }
}

/// Rust's own writes to a closed standard output succeed, so records would be committed that nobody
/// got.
fn check_open() -> Result<(), Failure> {
    match fcntl_getfl(io::stdout()) {
        Ok(flags) if flags & OFlags::RWMODE != OFlags::RDONLY => Ok(()),
        _ => Err(Failure::Output(io::Error::other(
            "it is closed. To discard it, send it to /dev/null.",
        ))),
    }
}

/// The last byte of the file that the output is appended to.
fn last_byte() -> Option<u8> {
    const OUTPUT: &str = "/proc/self/fd/1";
    let is_appended = fcntl_getfl(io::stdout()).ok()?.contains(OFlags::APPEND);
    let metadata = fs::metadata(OUTPUT)
        .ok()
        .filter(|found| is_appended && found.is_file())?;
    let (place, mut byte) = (metadata.len().checked_sub(1)?, [0]);
    File::open(OUTPUT)
        .ok()?
        .read_exact_at(&mut byte, place)
        .ok()?;
    Some(byte[0])
}

/// A kill can stop even a single write half way. The record comes again, and must not be joined to
/// its own first half.
fn end_cut_record(ends_with_nul: bool) -> Result<(), Failure> {
    let ending = if ends_with_nul { 0 } else { b'\n' };
    if last_byte().is_none_or(|last| last == ending) {
        return Ok(());
    }
    log::warn!(
        "The output ends in half a record, as a run leaves it that is killed. That half stays, on \
         a line of its own. Use --exec to get only whole records."
    );
    let mut output = io::stdout();
    (output.write_all(&[ending]).and_then(|()| output.flush())).map_err(Failure::Output)
}
