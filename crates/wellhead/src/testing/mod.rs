//! Checks a source or a poll function against its contract.
//!
//! Each check makes one undisturbed run, then seeded runs with splits, retries, crashes and lost or
//! reordered acknowledgements, and compares what they commit. Nothing waits: pauses are skipped.

mod poll;
mod source;

use std::collections::BTreeMap;
use std::fmt;

use wellhead_core::Error;

pub use poll::check_poll_fn;
pub use source::{SourceUnderTest, check_source};

/// How a contract was broken.
#[derive(Debug)]
#[non_exhaustive]
pub enum Fault {
    /// This record or output of the undisturbed run did not arrive.
    Lost(String),
    /// This one arrived more often than in the undisturbed run.
    Repeated(String),
    /// The watermark had passed this one before it arrived.
    Late(String),
    /// A mark, once decoded, encodes to other bytes.
    MarkChanged,
    /// This many resources stayed open after every reader was closed.
    LeftOpen(usize),
    /// The code under test failed.
    Failed(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A fault, and the seed whose run shows it again.
#[derive(Debug)]
pub struct Finding {
    /// `None` for the undisturbed run.
    pub seed: Option<u64>,
    /// What went wrong.
    pub fault: Fault,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fault {
            Fault::Lost(record) => write!(f, "{record} was lost"),
            Fault::Repeated(record) => write!(f, "{record} was repeated"),
            Fault::Late(record) => write!(f, "the watermark passed {record} before it arrived"),
            Fault::MarkChanged => write!(f, "a mark does not round-trip through its coder"),
            Fault::LeftOpen(count) => write!(f, "readers left {count} resource(s) open"),
            Fault::Failed(error) => write!(f, "{error}"),
        }?;
        match self.seed {
            Some(seed) => write!(f, " (seed {seed})"),
            None => write!(f, " (with no disturbance)"),
        }
    }
}

impl std::error::Error for Finding {}

/// How often each record was committed.
type Tally = BTreeMap<String, usize>;

/// Makes the undisturbed run and each seeded one. `repeats` says which surplus is a fault, given
/// the counts of the seeded and the undisturbed run.
fn compare_runs(
    seeds: impl IntoIterator<Item = u64>,
    run: impl Fn(Option<fastrand::Rng>) -> Result<Tally, Fault>,
    repeats: impl Fn(usize, usize) -> bool,
) -> Result<(), Finding> {
    let expected = run(None).map_err(|fault| Finding { seed: None, fault })?;
    for seed in seeds {
        let judge = |got: Tally| {
            let count = |tally: &Tally, name: &String| tally.get(name).copied().unwrap_or(0);
            if let Some((name, _)) = got.iter().find(|&(k, &n)| repeats(n, count(&expected, k))) {
                return Err(Fault::Repeated(name.clone()));
            }
            match expected.iter().find(|&(k, &n)| count(&got, k) < n) {
                Some((name, _)) => Err(Fault::Lost(name.clone())),
                None => Ok(()),
            }
        };
        let outcome = run(Some(fastrand::Rng::with_seed(seed))).and_then(judge);
        let seed = Some(seed);
        outcome.map_err(|fault| Finding { seed, fault })?;
    }
    Ok(())
}

/// Whether a disturbance that comes once in `times` comes now.
fn once_in(times: u8, rng: &mut Option<fastrand::Rng>) -> bool {
    rng.as_mut().is_some_and(|rng| rng.u8(..times) == 0)
}
