//! Reads, deletes and moves one version of a local file.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::fstatfs;
use rustix::io::Errno;
use wellhead_core::watch::KeyHash;
use wellhead_core::{Error, ErrorKind};
use wellhead_formats::archive;

use super::listing::Listed;
use super::storage::ReadAt;
use crate::files::{Fault, Version, as_path, found, is_absence, rename_to_free};

/// What a file is named while it is being deleted or copied. Such a file is never read.
pub(super) const HIDDEN: &str = ".wellhead-";

fn fault(path: &[u8], error: &io::Error) -> Fault {
    match error.kind() {
        _ if is_absence(error) => Fault::Gone,
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            Fault::Denied(error.to_string())
        }
        _ => Error::new(
            ErrorKind::Transient,
            format!("{:?}: {error}", as_path(path)),
        )
        .into(),
    }
}

/// A pipe that has taken the file's place must not block.
fn open_for_reading(path: &[u8]) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(as_path(path))
}

fn open_listed(listed: &Listed) -> Result<(File, Metadata), Fault> {
    let opened = open_for_reading(&listed.path).and_then(|file| Ok((file.metadata()?, file)));
    let (metadata, file) = opened.map_err(|error| fault(&listed.path, &error))?;
    match Version::strict(&found(&listed.path, &metadata)) == Version::strict(&listed.found) {
        true => Ok((file, metadata)),
        false => Err(Fault::Changed),
    }
}

/// What a rename leaves as it is.
fn content_of(metadata: &Metadata) -> (u64, u64, i64, i64) {
    (
        metadata.ino(),
        metadata.len(),
        metadata.mtime(),
        metadata.mtime_nsec(),
    )
}

/// A file that is renamed or deleted once it is open is still read to its end.
pub(super) fn open(listed: &Listed) -> Result<ReadAt, Fault> {
    let ((file, first), path) = (open_listed(listed)?, listed.path.clone());
    Ok(Box::new(move |offset, length| {
        let mut bytes = vec![0; length];
        let read = file.read_exact_at(&mut bytes, offset);
        let now = file.metadata().map_err(|error| fault(&path, &error))?;
        let is_touched = (now.ctime(), now.ctime_nsec()) != (first.ctime(), first.ctime_nsec());
        let is_in_place = || fs::metadata(as_path(&path)).is_ok_and(|it| it.ino() == now.ino());
        if content_of(&now) != content_of(&first) || is_touched && is_in_place() {
            return Err(Fault::Changed);
        }
        read.map(|()| bytes.into())
            .map_err(|error| fault(&path, &error))
    }))
}

/// Whether some program is known to have `file` open for writing: Linux then grants no lease on it.
/// That can be asked only of one's own files, or by root.
#[expect(unsafe_code, reason = "rustix has no leases")]
fn has_writer(file: &File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // A network's file system refuses leases for other reasons too. These are ext4, XFS, Btrfs,
    // tmpfs, overlayfs, ZFS and F2FS.
    const LOCAL: [u32; 7] = [
        0xef53,
        0x5846_5342,
        0x9123_683e,
        0x0102_1994,
        0x794c_7630,
        0x2fc1_2fc1,
        0xf2f5_2010,
    ];
    if !fstatfs(file).is_ok_and(|system| LOCAL.contains(&(system.f_type as u32))) {
        return false;
    }
    // SAFETY: the descriptor is open, and these commands take an integer.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // A writer that comes during the lease would otherwise end this process with SIGIO.
    if set(F_SETSIG, libc::SIGURG) != 0 {
        return false;
    }
    if set(libc::F_SETLEASE, libc::F_RDLCK) != 0 {
        return io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
    }
    set(libc::F_SETLEASE, libc::F_UNLCK);
    false
}

/// Where a program that has a file open for writing has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    /// The file is plain text, and its last line has no ending.
    WithinLine,
    Elsewhere,
}

/// `has_lines` says that the file's format has.
pub(super) fn writer_of(path: &[u8], size: u64, has_lines: bool) -> Option<Writer> {
    let file = open_for_reading(path).ok().filter(has_writer)?;
    let (mut head, mut last) = ([0; 16], [b'\n']);
    _ = (
        file.read_at(&mut head, 0),
        file.read_at(&mut last, size.saturating_sub(1)),
    );
    Some(
        match has_lines && !archive::begins_one(&head) && !b"\n\r".contains(&last[0]) {
            true => Writer::WithinLine,
            false => Writer::Elsewhere,
        },
    )
}

fn hidden_beside(path: &Path) -> PathBuf {
    let hash = KeyHash::Murmur3.of(path.as_os_str().as_encoded_bytes());
    let now = crate::now().micros();
    path.with_file_name(format!("{HIDDEN}{:x}-{now}", hash as u64))
}

fn rename_to_first_free(from: &Path, places: impl Iterator<Item = Vec<u8>>) -> io::Result<PathBuf> {
    for place in places {
        match rename_to_free(from, as_path(&place)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            done => return done.map(|()| as_path(&place).to_owned()),
        }
    }
    Err(Errno::EXIST.into())
}

/// A file that is about to leave its place. A link is handled as itself.
pub(super) struct Leaving<'a> {
    listed: &'a Listed,
    entry: Metadata,
    file: File,
}

impl<'a> Leaving<'a> {
    pub(super) fn check(listed: &'a Listed) -> Result<Self, Fault> {
        let entry = as_path(&listed.path).symlink_metadata();
        let entry = entry.map_err(|error| fault(&listed.path, &error))?;
        let (file, _) = open_listed(listed)?;
        match has_writer(&file) {
            true => Err(Fault::Denied("a program has it open for writing".into())),
            false => Ok(Self {
                listed,
                entry,
                file,
            }),
        }
    }

    fn failed(&self, error: &io::Error) -> Fault {
        match as_path(&self.listed.path).symlink_metadata() {
            Err(error) if is_absence(&error) => Fault::Gone,
            _ => Fault::Denied(error.to_string()),
        }
    }

    /// A file may have taken its place, or a writer have come, since the check. What was renamed
    /// then goes back.
    fn confirm(&self, at: &Path) -> Result<(), Fault> {
        let is_same = |now: Metadata| content_of(&now) == content_of(&self.entry);
        if !has_writer(&self.file) && at.symlink_metadata().is_ok_and(is_same) {
            return Ok(());
        }
        Err(match rename_to_free(at, as_path(&self.listed.path)) {
            Ok(()) => Fault::Changed,
            Err(error) => Fault::Denied(format!(
                "it changed at that moment. That version has not been read, and is now at {at:?}, \
                 from where it cannot be put back: {error}"
            )),
        })
    }

    pub(super) fn delete(&self) -> Result<(), Fault> {
        let path = as_path(&self.listed.path);
        let hidden = hidden_beside(path);
        rename_to_free(path, &hidden).map_err(|error| self.failed(&error))?;
        self.confirm(&hidden)?;
        fs::remove_file(hidden).map_err(|error| Fault::Denied(error.to_string()))
    }

    /// Moves it to the first of `places` that is free. They are all in one folder.
    pub(super) fn move_to(
        &self,
        places: impl Iterator<Item = Vec<u8>> + Clone,
    ) -> Result<(), Fault> {
        let first = as_path(&places.clone().next().unwrap_or_default()).to_owned();
        let folder = first.parent().unwrap_or(&first);
        fs::create_dir_all(folder).map_err(|error| self.failed(&error))?;
        match rename_to_first_free(as_path(&self.listed.path), places.clone()) {
            Ok(place) => return self.confirm(&place),
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
            Err(error) => return Err(self.failed(&error)),
        }
        let hidden = hidden_beside(&first);
        let copy = || {
            fs::copy(as_path(&self.listed.path), &hidden)?;
            File::open(&hidden)?.sync_all()?;
            rename_to_first_free(&hidden, places)?;
            File::open(folder)?.sync_all()
        };
        copy().map_err(|error| {
            _ = fs::remove_file(&hidden);
            self.failed(&error)
        })?;
        self.delete()
    }
}
