//! What a host of the trackers, such as a Beam worker, keeps and does around them.
//!
//! No lock in here is held while a source's code runs.

mod clock;
mod commit;
mod merged;
mod readers;
mod retrying;
mod runner;
mod stage;
mod turn;

use std::sync::{Mutex, MutexGuard, PoisonError};

use wellhead_core::Ticket;

pub(crate) use clock::Reading;
pub use clock::now;
pub use commit::{Commit, CommitReport};
pub use merged::{Merged, MergedReader, Positions};
pub use readers::{ReaderCache, SplitId};
pub use retrying::Retrying;
pub use runner::Runner;
pub use stage::{Deferral, Hold, Stage, StageId};
pub use turn::{LaneReader, ReadSettings, ReadTurn, TurnEnd};

/// A ticket that no other turn has, on this worker or another.
pub fn fresh_ticket() -> Ticket {
    // A generator's seed would be shared by workers that were forked from one process.
    let process = u64::from(std::process::id()) << 32;
    Ticket(fastrand::u64(..) ^ process ^ now().micros().cast_unsigned())
}

/// Locks `mutex`, poisoned or not. Every update under a host's locks leaves the data whole.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
