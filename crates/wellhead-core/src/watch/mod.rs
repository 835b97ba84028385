//! Watch: poll, drop what was seen, emit what is new, until a termination condition holds.

mod hash;
mod held;
#[doc(hidden)]
pub mod relay;
mod remarks;
mod restriction;
mod round;
mod rules;
mod spec;
mod stored;
mod termination;
mod tracker;

pub use hash::KeyHash;
pub use held::{OutputCodec, RawBytes};
pub use round::{Offer, PollFn, Promise, Round};
pub use spec::{Cadence, Dedup, WatchSpec};
pub use termination::{Limit, Termination, TerminationCondition};

#[doc(hidden)]
pub use {
    restriction::{Outputs, Polling, WatchRestriction},
    rules::Polled,
    spec::Clocks,
    termination::TerminationState,
    tracker::{WatchClaim, WatchTracker},
};
