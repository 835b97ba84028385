//! UnboundedSource: a reader with checkpoints, watermarks and acknowledgements.

mod acks;
mod allowance;
mod restriction;
mod source;
mod tracker;

pub use acks::{AckQueue, Finality, Receipt, Released};
pub use allowance::{Allowance, ReadLimits};
pub use restriction::{ReadRestriction, Reading};
pub use source::{
    Acknowledgement, Budget, Checkpoint, CheckpointMark, DEFAULT_SPLITS, ReadStatus, Splits,
    UnboundedReader, UnboundedSource, initial_splits,
};
pub use tracker::{ReadClaim, ReadTracker};
