//! Deletes or moves each file once its rows are committed.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use wellhead_core::read::Acknowledgement;
use wellhead_core::{Error, ErrorKind, Result};

use super::listing::Listed;
use super::local::Leaving;
use super::mark::Key;
use super::{AfterRead, ReadFiles, misconfigured};
use crate::files::storage::{Storage, scheme_of};
use crate::files::{Fault, Version, as_path, name_start, resolved};

/// How long a file that could not be removed is left alone.
const PAUSE: Duration = Duration::from_secs(30);

/// The folder that files are moved to, with a slash at its end.
pub(super) fn folder_of(source: &ReadFiles) -> Option<Vec<u8>> {
    let AfterRead::MoveTo(folder) = &source.after_read else {
        return None;
    };
    Some([folder.strip_suffix(b"/").unwrap_or(folder), b"/"].concat())
}

/// Where a path that ends in a slash, or is empty, leads.
fn real(folder: &[u8]) -> PathBuf {
    let path = as_path(folder);
    let local = || {
        path.canonicalize()
            .or_else(|_| std::path::absolute(path))
            .ok()
    };
    (scheme_of(folder).is_none().then(local).flatten()).unwrap_or_else(|| path.to_owned())
}

pub(super) fn is_same_folder(one: &[u8], other: &[u8]) -> bool {
    real(one) == real(other)
}

pub(super) fn check_folder(source: &ReadFiles) -> Result<()> {
    let (Some(folder), pattern) = (folder_of(source), resolved(&source.pattern)) else {
        return Ok(());
    };
    // In a bucket, a name may stand for a folder.
    let is_the_name = folder.strip_suffix(b"/") == Some(&pattern);
    let bucket = |path: &[u8]| {
        let parts = if scheme_of(path)? == b"azfs" { 4 } else { 3 };
        Some(Vec::from_iter(path.split(|&byte| byte == b'/').take(parts)).join(&b'/'))
    };
    let why = if source.after_read == AfterRead::MoveTo(Vec::new()) || folder.contains(&0) {
        "must not be empty or hold a NUL character"
    } else if bucket(&folder) != bucket(&pattern) {
        "must be in the same bucket as the files, or be local if they are"
    } else if is_the_name
        || real(&pattern[..source.selection.over(&pattern)?.root]).starts_with(real(&folder))
    {
        "is the one that the files are read from, or holds that"
    } else if as_path(&folder[..folder.len() - 1]).is_file() {
        "is a file"
    } else if scheme_of(&folder).is_some() && memchr::memmem::find_iter(&folder, b"//").count() > 1
    {
        "has two slashes in a row"
    } else {
        return Ok(());
    };
    let folder = String::from_utf8_lossy(&folder);
    Err(misconfigured(format!(
        "after_read's folder {folder:?} {why}"
    )))
}

/// `a.csv.gz`, `a.1.csv.gz`, `a.2.csv.gz` and so on, in `folder`. After a few, the clock gives the
/// number, so that a name which comes every hour takes no longer each time.
fn places(folder: &[u8], file: &Listed) -> impl Iterator<Item = Vec<u8>> + Clone {
    let first = [folder, &file.path[file.root..]].concat();
    let name = name_start(&first) + 1;
    let dot = memchr::memchr(b'.', &first[name..]).map_or(first.len(), |dot| name + dot);
    let now = crate::now().micros();
    (0..10)
        .chain(now..now + 10)
        .map(move |number| match number {
            0 => first.clone(),
            _ => [
                &first[..dot],
                format!(".{number}").as_bytes(),
                &first[dot..],
            ]
            .concat(),
        })
}

struct Pending {
    file: Listed,
    /// The first checkpoint that covers all its rows.
    checkpoint: u64,
    not_before: Instant,
}

/// An acknowledgement may be dropped. The next one then removes its files too.
struct Shared {
    storage: Storage,
    folder: Option<Vec<u8>>,
    pending: Mutex<HashMap<Key, Pending>>,
}

impl Shared {
    fn pending(&self) -> MutexGuard<'_, HashMap<Key, Pending>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remove(&self, file: &Listed) -> Result<(), Fault> {
        let places = self.folder.as_deref().map(|folder| places(folder, file));
        match (&self.storage, places) {
            (Storage::Local(_), None) => Leaving::check(file)?.delete(),
            (Storage::Local(_), Some(places)) => Leaving::check(file)?.move_to(places),
            #[cfg(feature = "objects")]
            (Storage::Objects(bucket), places) => {
                places.map_or(Ok(()), |places| {
                    bucket.copy(&file.path, &file.found, places)
                })?;
                bucket.delete(&file.path, &file.found)
            }
        }
    }

    fn remove_up_to(&self, checkpoint: u64) -> Result<()> {
        let now = Instant::now();
        let is_due =
            |_: &Key, it: &mut Pending| it.checkpoint <= checkpoint && it.not_before <= now;
        let due = Vec::from_iter(self.pending().extract_if(is_due));
        let (mut first_failure, mut is_down) = (None, false);
        for (key, mut pending) in due {
            let why = match (!is_down).then(|| self.remove(&pending.file)) {
                Some(Ok(()) | Err(Fault::Gone)) => continue,
                Some(Err(Fault::Changed)) => {
                    let path = as_path(&pending.file.path);
                    log::warn!(
                        "{path:?} was changed, replaced or given another mode after it was read. So \
                         after_read leaves it, and it is read again."
                    );
                    continue;
                }
                Some(Err(Fault::Denied(why))) => why,
                Some(Err(Fault::Failed(error))) => {
                    is_down = true;
                    error.to_string()
                }
                None => String::new(),
            };
            first_failure.get_or_insert_with(|| (as_path(&pending.file.path).to_owned(), why));
            pending.not_before = Instant::now() + PAUSE;
            self.pending().entry(key).or_insert(pending);
        }
        first_failure.map_or(Ok(()), |(path, why)| {
            let action = match self.folder.as_deref().map(as_path) {
                Some(folder) => format!("move {path:?} to {folder:?}"),
                None => format!("delete {path:?}"),
            };
            let message = format!("after_read cannot {action}, so it stays for now: {why}");
            Err(Error::new(ErrorKind::Transient, message))
        })
    }
}

pub(super) struct Removals {
    shared: Arc<Shared>,
    next_checkpoint: u64,
}

impl Removals {
    pub(super) fn of(source: &ReadFiles, storage: &Storage) -> Option<Self> {
        (source.after_read != AfterRead::Keep).then(|| Self {
            shared: Arc::new(Shared {
                storage: storage.clone(),
                folder: folder_of(source),
                pending: Mutex::default(),
            }),
            next_checkpoint: 0,
        })
    }

    /// All the rows of `file` have been handed out.
    pub(super) fn add(&self, file: Listed) {
        let (mut pending, version) = (self.shared.pending(), Version::strict(&file.found));
        if (pending.get(&file.key)).is_none_or(|it| Version::strict(&it.file.found) != version) {
            let (key, checkpoint) = (file.key, self.next_checkpoint);
            let not_before = Instant::now();
            pending.insert(
                key,
                Pending {
                    file,
                    checkpoint,
                    not_before,
                },
            );
        }
    }

    pub(super) fn at_checkpoint(&mut self) -> Option<Acknowledgement> {
        let (shared, checkpoint, now) = (
            Arc::clone(&self.shared),
            self.next_checkpoint,
            Instant::now(),
        );
        self.next_checkpoint += 1;
        let is_due = self
            .shared
            .pending()
            .values()
            .any(|it| it.not_before <= now);
        is_due.then(|| Box::new(move || shared.remove_up_to(checkpoint)) as Acknowledgement)
    }
}
