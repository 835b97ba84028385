//! What outlives a job: the position of each split or input, and when it may be stored.

mod ledger;
mod position;

pub use ledger::{Entry, Ledger, Release, Safety};
pub use position::{Change, Position, Saved, seal, unseal};
