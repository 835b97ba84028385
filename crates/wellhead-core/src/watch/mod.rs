//! Watch: poll, drop what was seen, emit what is new, until a termination condition holds.

mod hash;
mod held;
#[doc(hidden)]
pub mod relay;
mod restriction;
mod round;
mod rules;
mod spec;
mod stored;
mod termination;
mod tracker;

pub use hash::KeyHash;
pub use held::{OutputCodec, RawBytes};
pub use restriction::{Outputs, Polling, WatchRestriction};
pub use round::{Offer, PollFn, Promise, Round};
pub use rules::Polled;
pub use spec::{Cadence, Clocks, Dedup, WatchSpec};
pub use termination::{Limit, Termination, TerminationCondition, TerminationState};
pub use tracker::{WatchClaim, WatchTracker};
