//! Keeps readers open between turns.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wellhead_core::read::UnboundedReader;
use wellhead_core::watch::KeyHash;
use wellhead_core::{Resume, Ticket, Timestamp};

use super::commit::SharedAcks;
use super::{Commit, lock, now};

/// A reader whose residual is this long overdue has moved to another worker.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// Names a split within one read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SplitId(u128);

impl SplitId {
    /// The id of the split at `index`, whose source is serialized as `source`. The index tells
    /// equal sources apart.
    pub fn new(index: i64, source: &[u8]) -> Self {
        Self(KeyHash::Murmur3.of(source) ^ KeyHash::Murmur3.of(&index.to_le_bytes()))
    }
}

/// A reader that is closed when it is dropped, and so on every exit path.
pub(super) struct Open<R: UnboundedReader>(pub(super) R);

impl<R: UnboundedReader> Drop for Open<R> {
    fn drop(&mut self) {
        if let Err(error) = self.0.close() {
            log::warn!("A reader failed to close: {error}");
        }
    }
}

/// What one turn leaves for the next.
pub(super) struct Session<R: UnboundedReader> {
    /// `None` once the split has ended, or its reader has failed.
    pub(super) reader: Option<Open<R>>,
    pub(super) acks: SharedAcks,
    /// Whether its last turn ended with more to read.
    pub(super) busy: bool,
}

/// The open readers of one read on one worker. Dropping it closes them.
///
/// It holds one for each split, however many there are.
pub struct ReaderCache<R: UnboundedReader> {
    parked: Mutex<HashMap<SplitId, (Resume, Session<R>)>>,
    busy: AtomicUsize,
}

impl<R: UnboundedReader> Default for ReaderCache<R> {
    fn default() -> Self {
        Self {
            parked: Mutex::default(),
            busy: AtomicUsize::new(0),
        }
    }
}

impl<R: UnboundedReader> ReaderCache<R> {
    /// The session that stopped at `ticket`. One that stopped elsewhere has read records that a
    /// retry must see again, so it is closed.
    pub(super) fn take(&self, split: SplitId, ticket: Ticket) -> Option<Session<R>> {
        let (resume, session) = lock(&self.parked).remove(&split)?;
        self.left(&session);
        (resume.ticket == ticket).then_some(session)
    }

    /// Serves the acknowledgements of a parked split that need further turns, without touching its
    /// reader. Gives `None` if there are none, and else what to run once this bundle is finalized.
    pub fn tend(&self, split: SplitId, at: &Resume) -> Option<Option<Commit>> {
        let parked = lock(&self.parked);
        let (_, session) = (parked.get(&split)).filter(|(resume, _)| resume.ticket == at.ticket)?;
        let mut queue = lock(&session.acks);
        let acks = Arc::clone(&session.acks);
        let receipt = queue.needs_turns().then(|| queue.checkpoint(None, now()))?;
        Some(receipt.map(|receipt| Commit { acks, receipt }))
    }

    /// How many of the parked splits have more to read.
    pub(super) fn busy(&self) -> usize {
        self.busy.load(Ordering::Relaxed)
    }

    /// Keeps the count of busy splits right for a session that has left the cache.
    fn left(&self, session: &Session<R>) {
        self.busy.fetch_sub(session.busy.into(), Ordering::Relaxed);
    }

    pub(super) fn park(&self, split: SplitId, resume: Resume, session: Session<R>) {
        self.busy.fetch_add(session.busy.into(), Ordering::Relaxed);
        let replaced = lock(&self.parked).insert(split, (resume, session));
        if let Some((_, session)) = replaced {
            self.left(&session);
        }
    }

    /// Closes the readers that were long overdue when a bundle began, and that it did not use.
    /// Call it at the bundle's end: a reader that only waited for its turn is then safe.
    pub fn evict_idle(&self, bundle_began: Timestamp) {
        self.close_if(|resume| resume.due + ABANDONED_AFTER < bundle_began);
    }

    /// Closes every parked reader.
    pub fn close_all(&self) {
        self.close_if(|_| true);
    }

    fn close_if(&self, condition: impl Fn(&Resume) -> bool) {
        let closing: Vec<_> = lock(&self.parked)
            .extract_if(|_, (resume, _)| condition(resume))
            .collect();
        for (_, (_, session)) in closing {
            self.left(&session);
        }
    }
}
