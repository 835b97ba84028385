//! When Watch stops polling an input.

use std::ops::{BitAnd, BitOr};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec::damaged;
use crate::{Error, ErrorKind, Result, Timestamp};

/// A duration that may depend on the input. It is worked out once, when the input arrives.
pub type Limit<I> = Arc<dyn Fn(&I) -> Result<Duration> + Send + Sync>;

/// A stop condition of the user's own, whose state is bytes that live in the restriction.
pub trait TerminationCondition<I>: Send + Sync {
    /// The state of an input that has just arrived.
    fn for_new_input(&self, now: Timestamp, input: &I) -> Result<Vec<u8>>;

    /// The state after a round with new outputs.
    fn on_seen_new_output(&self, now: Timestamp, state: &[u8]) -> Result<Vec<u8>> {
        let _ = now;
        Ok(state.to_vec())
    }

    /// The state after any round.
    fn on_poll_complete(&self, state: &[u8]) -> Result<Vec<u8>> {
        Ok(state.to_vec())
    }

    /// Whether the round that has just ended was the last.
    fn can_stop_polling(&self, now: Timestamp, state: &[u8]) -> Result<bool>;
}

/// When to stop polling an input. It is tested after each round, so there is always one poll.
///
/// ```
/// use std::time::Duration;
/// use wellhead_core::watch::Termination;
///
/// let stop: Termination<String> =
///     Termination::AfterIterations(2) | Termination::after_total_of(Duration::from_secs(9));
/// ```
#[non_exhaustive]
pub enum Termination<I> {
    /// Only a complete poll ends the watch.
    Never,
    /// More than this long has passed since the input arrived.
    AfterTotalOf(Limit<I>),
    /// More than this long has passed since the last new output. Never before the first output.
    AfterTimeSinceNewOutput(Limit<I>),
    /// This many polls were made.
    AfterIterations(u64),
    /// One of the two holds. Also `a | b`.
    EitherOf(Box<[Self; 2]>),
    /// Both hold. Also `a & b`.
    AllOf(Box<[Self; 2]>),
    /// The user's own condition holds.
    Custom(Box<dyn TerminationCondition<I>>),
}

/// One input's progress toward a [`Termination`].
// The tree's leaves from left to right: decoding a flat list cannot exhaust the stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminationState(Vec<Leaf>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Leaf {
    Total {
        end: Timestamp,
    },
    Quiet {
        limit: Duration,
        last_output: Option<Timestamp>,
    },
    Polls(#[serde(with = "postcard::fixint::le")] u64),
    Custom(Vec<u8>),
}

impl TerminationState {
    /// The bytes of this state, for a condition that wraps a built-in one.
    pub fn encode(&self) -> Result<Vec<u8>> {
        postcard::to_stdvec(self).map_err(|error| Error::new(ErrorKind::State, error))
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(damaged)
    }
}

fn changed() -> Error {
    Error::new(
        ErrorKind::State,
        "a stored Watch restriction was written under another kind of termination condition. \
         Resume with the same conditions in the same order, or start without the stored state.",
    )
}

impl<I> Termination<I> {
    /// [`Self::AfterTotalOf`], with one limit for all inputs.
    pub fn after_total_of(limit: Duration) -> Self {
        Self::AfterTotalOf(Arc::new(move |_| Ok(limit)))
    }

    /// [`Self::AfterTimeSinceNewOutput`], with one limit for all inputs.
    pub fn after_time_since_new_output(limit: Duration) -> Self {
        Self::AfterTimeSinceNewOutput(Arc::new(move |_| Ok(limit)))
    }
}

#[doc(hidden)]
impl<I> Termination<I> {
    /// Whether no number of polls and no length of time can make this hold.
    pub fn is_never(&self) -> bool {
        match self {
            Self::Never => true,
            Self::EitherOf(pair) => pair.iter().all(Self::is_never),
            Self::AllOf(pair) => pair.iter().any(Self::is_never),
            _ => false,
        }
    }

    /// Whether time alone, or the number of polls, is sure to make this hold.
    pub fn is_sure(&self) -> bool {
        match self {
            Self::AfterTotalOf(_) | Self::AfterIterations(_) => true,
            Self::EitherOf(pair) => pair.iter().any(Self::is_sure),
            Self::AllOf(pair) => pair.iter().all(Self::is_sure),
            _ => false,
        }
    }

    /// The state of an input that has just arrived.
    pub fn for_new_input(&self, now: Timestamp, input: &I) -> Result<TerminationState> {
        let leaves = match self {
            Self::Never => vec![],
            Self::AfterTotalOf(limit) => vec![Leaf::Total {
                end: now + limit(input)?,
            }],
            Self::AfterTimeSinceNewOutput(limit) => vec![Leaf::Quiet {
                limit: limit(input)?,
                last_output: None,
            }],
            Self::AfterIterations(_) => vec![Leaf::Polls(0)],
            Self::Custom(custom) => vec![Leaf::Custom(custom.for_new_input(now, input)?)],
            Self::EitherOf(pair) | Self::AllOf(pair) => {
                let mut leaves = pair[0].for_new_input(now, input)?.0;
                leaves.extend(pair[1].for_new_input(now, input)?.0);
                leaves
            }
        };
        Ok(TerminationState(leaves))
    }

    /// Notes a round with new outputs.
    pub fn on_seen_new_output(&self, now: Timestamp, state: &mut TerminationState) -> Result<()> {
        for pair in self.paired(state)? {
            match pair {
                (_, Leaf::Quiet { last_output, .. }) => *last_output = Some(now),
                (Self::Custom(custom), Leaf::Custom(bytes)) => {
                    *bytes = custom.on_seen_new_output(now, bytes)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Notes any round.
    pub fn on_poll_complete(&self, state: &mut TerminationState) -> Result<()> {
        for pair in self.paired(state)? {
            match pair {
                (_, Leaf::Polls(polls)) => *polls = polls.saturating_add(1),
                (Self::Custom(custom), Leaf::Custom(bytes)) => {
                    *bytes = custom.on_poll_complete(bytes)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether the round that has just ended was the last.
    pub fn can_stop_polling(&self, now: Timestamp, state: &TerminationState) -> Result<bool> {
        self.holds(now, &mut state.0.iter())
    }

    fn holds(&self, now: Timestamp, leaves: &mut std::slice::Iter<'_, Leaf>) -> Result<bool> {
        // Neither operator may short-circuit: each side has to take its own leaves.
        Ok(match self {
            Self::Never => false,
            Self::EitherOf(pair) => pair[0].holds(now, leaves)? | pair[1].holds(now, leaves)?,
            Self::AllOf(pair) => pair[0].holds(now, leaves)? & pair[1].holds(now, leaves)?,
            leaf => match (leaf, leaves.next()) {
                (Self::AfterTotalOf(_), Some(Leaf::Total { end })) => now > *end,
                (Self::AfterTimeSinceNewOutput(_), Some(Leaf::Quiet { limit, last_output })) => {
                    last_output.is_some_and(|last| now.since(last) > *limit)
                }
                (Self::AfterIterations(wanted), Some(Leaf::Polls(polls))) => polls >= wanted,
                (Self::Custom(custom), Some(Leaf::Custom(bytes))) => {
                    custom.can_stop_polling(now, bytes)?
                }
                _ => return Err(changed()),
            },
        })
    }

    fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Never => vec![],
            Self::EitherOf(pair) | Self::AllOf(pair) => {
                pair.iter().flat_map(Self::leaves).collect()
            }
            leaf => vec![leaf],
        }
    }

    fn paired<'a>(
        &'a self,
        state: &'a mut TerminationState,
    ) -> Result<impl Iterator<Item = (&'a Self, &'a mut Leaf)>> {
        let leaves = self.leaves();
        if leaves.len() != state.0.len() {
            return Err(changed());
        }
        Ok(leaves.into_iter().zip(&mut state.0))
    }
}

impl<I> BitOr for Termination<I> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::EitherOf(Box::new([self, other]))
    }
}

impl<I> BitAnd for Termination<I> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self::AllOf(Box::new([self, other]))
    }
}
