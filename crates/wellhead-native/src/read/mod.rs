//! UnboundedSource, for the Python DoFn.

mod helpers;
mod snapshot;
mod source;
mod start;
mod stepper;
mod tracker;
mod turn;

pub(crate) use helpers::{WatermarkPolicy, admit_ids};
pub(crate) use source::{PythonSource, split_source};
pub(crate) use tracker::{ReadRestriction, ReadTracker};
pub(crate) use turn::{Commit, ReadTurn, Readers, TurnEnd, close_parked_readers};
