//! What is left to do for one input.

use std::sync::Arc;

use super::seen::SeenSet;
use super::{KeyHash, TerminationState};
use crate::codec::{Kind, Reader, Writer, damaged};
use crate::{Result, Resume, Timestamp, Timestamped};

/// The new outputs of one round, oldest first.
pub type Outputs<O> = Arc<[Timestamped<O>]>;

const POLLING: u8 = 0;
const REPLAY: u8 = 1;

/// An input that is being polled. Cloning it does not copy the seen keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Polling {
    /// When to poll next, and the watermark so far.
    pub resume: Resume,
    pub(super) hash: KeyHash,
    /// The latest event time that was emitted, under the timestamp cursor.
    pub(super) newest: Option<Timestamp>,
    pub(super) termination: TerminationState,
    pub(super) seen: Arc<SeenSet>,
}

impl Polling {
    /// How many keys are remembered.
    pub fn seen_keys(&self) -> usize {
        self.seen.len()
    }
}

/// The work that remains for one input.
#[derive(Debug, PartialEq, Eq)]
pub enum WatchRestriction<O> {
    /// Poll on.
    Polling(Polling),
    /// Emit these and stop. This is the primary of a split, so a retry gives the same outputs.
    Replay(Outputs<O>),
}

impl<O> Clone for WatchRestriction<O> {
    fn clone(&self) -> Self {
        match self {
            Self::Polling(polling) => Self::Polling(polling.clone()),
            Self::Replay(outputs) => Self::Replay(Arc::clone(outputs)),
        }
    }
}

impl<O> WatchRestriction<O> {
    /// The versioned bytes to store. Only a replay calls `encode_output`.
    pub fn encode(&self, mut encode_output: impl FnMut(&O) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let mut writer = Writer::new(Kind::Watch);
        match self {
            Self::Polling(p) => {
                writer.put(&(POLLING, p.resume, p.hash, p.newest, &p.termination))?;
                p.seen.write(&mut writer)?;
            }
            Self::Replay(outputs) => {
                writer.put(&(REPLAY, outputs.len()))?;
                for output in outputs.iter() {
                    writer.put(&(output.timestamp, encode_output(&output.value)?))?;
                }
            }
        }
        Ok(writer.finish())
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8], mut decode_output: impl FnMut(&[u8]) -> Result<O>) -> Result<Self> {
        let mut reader = Reader::open(Kind::Watch, bytes)?;
        let restriction = match reader.take()? {
            POLLING => {
                let (resume, hash, newest, termination) = reader.take()?;
                Self::Polling(Polling {
                    resume,
                    hash,
                    newest,
                    termination,
                    seen: Arc::new(SeenSet::read(&mut reader)?),
                })
            }
            REPLAY => {
                let stored: Vec<(Timestamp, &[u8])> = reader.take()?;
                let outputs = stored.into_iter().map(|(timestamp, bytes)| {
                    decode_output(bytes).map(|value| Timestamped { value, timestamp })
                });
                Self::Replay(outputs.collect::<Result<_>>()?)
            }
            tag => return Err(damaged(format_args!("it is of the unknown sort {tag}"))),
        };
        reader.finish()?;
        Ok(restriction)
    }
}
