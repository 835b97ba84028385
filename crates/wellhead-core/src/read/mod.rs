//! UnboundedSource: a reader with checkpoints, watermarks and acknowledgements.

mod acks;
mod allowance;
mod bounds;
mod ids;
mod restriction;
mod source;
mod tracker;
mod watermark;

pub use acks::{AckQueue, Finality, Receipt, Released};
pub use allowance::{Allowance, ReadLimits};
pub use bounds::Bounds;
pub use ids::SeenIds;
pub use restriction::{Progress, ReadRestriction, Reading};
pub use source::{
    Acknowledgement, Budget, Checkpoint, CheckpointMark, DEFAULT_SPLITS, ReadStatus, Record,
    Splits, UnboundedReader, UnboundedSource, initial_splits,
};
pub use tracker::{ReadClaim, ReadTracker};
pub use watermark::WatermarkPolicy;
