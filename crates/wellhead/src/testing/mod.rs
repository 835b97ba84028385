//! Checks a source or a poll function against its contract.
//!
//! Each check makes one undisturbed run, then seeded runs with splits, retries, crashes and lost or
//! reordered acknowledgements, and compares what they commit. Nothing waits: pauses are skipped.

mod poll;
mod source;

use std::collections::BTreeMap;
use std::fmt;

use wellhead_core::{Error, ErrorKind};

pub use poll::{PollFnUnderTest, check_poll_fn};
pub use source::{SourceUnderTest, check_source};

/// How a contract was broken.
#[derive(Debug)]
#[non_exhaustive]
pub enum Fault {
    /// The undisturbed run gave nothing, so the check would prove nothing.
    Empty,
    /// This record or output was expected, or came in the undisturbed run, and did not arrive.
    Lost(String),
    /// This one arrived more often than in the undisturbed run.
    Repeated(String),
    /// This one was not expected.
    Unexpected(String),
    /// These two records have one id, so the second is dropped.
    SharedId(String, String),
    /// This output lay behind the timestamp cursor when it was first listed, so it is dropped.
    BehindCursor(String),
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
#[non_exhaustive]
pub struct Finding {
    /// `None` for the undisturbed run.
    pub seed: Option<u64>,
    /// What went wrong.
    pub fault: Fault,
}

impl Finding {
    fn undisturbed(fault: Fault) -> Self {
        Self { seed: None, fault }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fault {
            Fault::Empty => write!(f, "nothing arrived, so nothing could be checked"),
            Fault::Unexpected(record) => write!(f, "{record} was not expected"),
            Fault::SharedId(first, second) => write!(f, "{first} and {second} have one id"),
            Fault::BehindCursor(output) => write!(
                f,
                "{output} was dropped, because it lay more than the allowed lateness behind the newest"
            ),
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

/// A split or input that gives nothing, or fails, this many times in a row is given up.
const PATIENCE: usize = 20;

fn count(tally: &Tally, name: &str) -> usize {
    tally.get(name).copied().unwrap_or(0)
}

/// Fails unless `got` has each record of `wanted`, as often as that has, and no other.
fn compare(got: &Tally, wanted: &Tally) -> Result<(), Fault> {
    if let Some((name, _)) = wanted.iter().find(|&(name, &n)| count(got, name) > n) {
        return Err(Fault::Repeated(name.clone()));
    }
    if let Some((name, _)) = wanted.iter().find(|&(name, &n)| count(got, name) < n) {
        return Err(Fault::Lost(name.clone()));
    }
    match got.keys().find(|name| !wanted.contains_key(*name)) {
        Some(name) => Err(Fault::Unexpected(name.clone())),
        None => Ok(()),
    }
}

fn compare_with_expected(got: &Tally, expected: Option<&[String]>) -> Result<(), Fault> {
    let Some(expected) = expected else {
        return if got.is_empty() {
            Err(Fault::Empty)
        } else {
            Ok(())
        };
    };
    let mut wanted = Tally::new();
    for name in expected {
        *wanted.entry(name.clone()).or_default() += 1;
    }
    compare(got, &wanted)
}

/// Makes the undisturbed run and each seeded one, and gives the tally of the first.
fn compare_runs(
    seeds: impl IntoIterator<Item = u64>,
    expected: Option<&[String]>,
    run: impl Fn(Option<fastrand::Rng>) -> Result<Tally, Fault>,
) -> Result<Tally, Finding> {
    let undisturbed = run(None).map_err(Finding::undisturbed)?;
    compare_with_expected(&undisturbed, expected).map_err(Finding::undisturbed)?;
    for seed in seeds {
        let got = run(Some(fastrand::Rng::with_seed(seed)));
        let seed = Some(seed);
        (got.and_then(|got| compare(&got, &undisturbed)))
            .map_err(|fault| Finding { seed, fault })?;
    }
    Ok(undisturbed)
}

/// Gives `None` for a transient error that is to be retried. `failures` counts those in a row.
fn or_retry<T>(result: Result<T, Error>, failures: &mut usize) -> Result<Option<T>, Fault> {
    *failures = if result.is_ok() { 0 } else { *failures + 1 };
    match result {
        Err(error) if error.kind() == ErrorKind::Transient && *failures < PATIENCE => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// Whether a disturbance that comes once in `times` comes now.
fn once_in(times: u8, rng: &mut Option<fastrand::Rng>) -> bool {
    rng.as_mut().is_some_and(|rng| rng.u8(..times) == 0)
}
