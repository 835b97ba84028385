//! UnboundedSource: a reader with checkpoints, watermarks and acknowledgements.

mod acks;
mod allowance;
mod bounds;
#[doc(hidden)]
pub mod id_buckets;
mod ids;
mod marks;
mod restriction;
mod source;
mod tracker;
mod watermark;

pub use allowance::ReadLimits;
pub use source::{
    Acknowledgement, Budget, Checkpoint, CheckpointMark, ReadStatus, Record, UnboundedReader,
    UnboundedSource,
};
pub use watermark::WatermarkPolicy;

#[doc(hidden)]
pub use {
    acks::{AckQueue, Finality, Receipt, Released},
    allowance::Allowance,
    bounds::Bounds,
    ids::SeenIds,
    marks::Marks,
    restriction::{Progress, ReadRestriction, Reading},
    source::{DEFAULT_SPLITS, Splits, initial_splits},
    tracker::{ReadClaim, ReadTracker},
};
