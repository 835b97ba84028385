//! The bytes of one version of a file.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use wellhead_core::Result;
use wellhead_formats::Input;

use super::listing::Listed;
use super::local;
use super::mark::{Key, Progress};
use crate::files::storage::Storage;
use crate::files::{Fault, Glob, Lister, resolved};

impl Storage {
    /// `pattern` as it is to be listed now. A name with no wildcard may be a folder's.
    pub(super) fn resolved(&self, pattern: &[u8], progress: &Progress) -> Result<Vec<u8>> {
        let is_name = Glob::escape(pattern) == pattern && !pattern.ends_with(b"/");
        // A local folder that has had files and is missing may come back with them.
        let own = Key::of(pattern);
        let had_others = || {
            progress
                .seen
                .keys()
                .chain(progress.begun.keys())
                .any(|&key| key != own)
        };
        Ok(
            if is_name && (!self.is_local() || had_others()) && !self.exists(pattern)? {
                [pattern, b"/"].concat()
            } else if self.is_local() {
                resolved(pattern)
            } else {
                pattern.to_vec()
            },
        )
    }

    pub(super) fn open(&self, file: &Listed) -> Result<Arc<OpenFile>, Fault> {
        let (read, block_size): (ReadAt, _) = match self {
            Self::Local(_) => (local::open(file)?, 256 << 10),
            #[cfg(feature = "objects")]
            Self::Objects(bucket) => {
                let (bucket, file) = (Arc::clone(bucket), file.clone());
                let read = move |offset, length| {
                    bucket.read(&file.path, &file.found, offset..offset + length as u64)
                };
                (Box::new(read), 4 << 20)
            }
        };
        Ok(Arc::new(OpenFile {
            size: file.found.size,
            block_size,
            read,
            fetched: AtomicU64::new(0),
            fault: Mutex::default(),
        }))
    }
}

/// Gives so many bytes from an offset on, and only if they are of the version that was listed.
pub(super) type ReadAt = Box<dyn Fn(u64, usize) -> Result<Bytes, Fault> + Send + Sync>;

/// It keeps its own fault, which a decoder would report as damage to the file.
pub(super) struct OpenFile {
    size: u64,
    block_size: usize,
    read: ReadAt,
    fetched: AtomicU64,
    fault: Mutex<Option<Fault>>,
}

impl OpenFile {
    /// Fails if a read has. What was decoded since the last call then does not count.
    pub(super) fn check(&self) -> Result<(), Fault> {
        let fault = self
            .fault
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        fault.map_or(Ok(()), Err)
    }

    /// About how many bytes have yet to be read.
    pub(super) fn left(&self) -> u64 {
        self.size
            .saturating_sub(self.fetched.load(Ordering::Relaxed))
    }
}

impl Input for OpenFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        if length == 0 {
            return Ok(Bytes::new());
        }
        self.fetched
            .store(offset + length as u64, Ordering::Relaxed);
        (self.read)(offset, length).map_err(|fault| {
            let mut first = self.fault.lock().unwrap_or_else(PoisonError::into_inner);
            first.get_or_insert(fault);
            io::Error::other("the storage has failed")
        })
    }

    fn block_size(&self) -> usize {
        self.block_size
    }
}
