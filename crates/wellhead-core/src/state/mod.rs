//! What outlives a job: the position of each split or input, and when it may be stored.

mod guarantee;
mod ledger;
mod open_sessions;
mod policy;
mod position;

pub use guarantee::{EventTimes, Guarantee};
pub use ledger::{Entry, Ledger, Release, Wait};
pub use open_sessions::SessionWindow;
pub use policy::{CommitPolicy, Work};
pub use position::{Change, Position, Saved, seal, unseal};
