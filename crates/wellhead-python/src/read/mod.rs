//! UnboundedSource, for the Python DoFn.

mod source;
mod tracker;
mod turn;

pub(crate) use source::split_source;
pub(crate) use tracker::{ReadRestriction, ReadTracker};
pub(crate) use turn::{Commit, ReadTurn, Readers, close_parked_readers};
