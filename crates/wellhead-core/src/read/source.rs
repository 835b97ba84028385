//! What the author of a source implements.

use std::time::Duration;

use crate::{Error, ErrorKind, Result, Timestamp, Timestamped};

/// How many splits a source is asked for, unless the user says otherwise.
pub const DEFAULT_SPLITS: usize = 20;

/// The configuration of an endless read. It holds no connection: its readers do.
///
/// ```
/// use wellhead_core::read::*;
/// use wellhead_core::{Result, Timestamp, Timestamped};
///
/// struct Numbers;
/// struct Counter(i64);
///
/// impl UnboundedSource for Numbers {
///     type Mark = i64;
///     type Reader = Counter;
///
///     fn open(&self, mark: Option<i64>) -> Result<Counter> {
///         Ok(Counter(mark.unwrap_or(0)))
///     }
/// }
///
/// impl UnboundedReader for Counter {
///     type Record = i64;
///     type Mark = i64;
///
///     fn read(&mut self, batch: &mut Vec<Timestamped<i64>>, budget: Budget) -> Result<ReadStatus> {
///         for _ in 0..budget.records {
///             batch.push(Timestamped { value: self.0, timestamp: Timestamp::from_micros(self.0) });
///             self.0 += 1;
///         }
///         Ok(ReadStatus::More)
///     }
///
///     fn watermark(&mut self) -> Result<Timestamp> {
///         Ok(Timestamp::from_micros(self.0))
///     }
///
///     fn checkpoint(&mut self) -> Result<Checkpoint<i64>> {
///         Ok(Checkpoint::at(self.0))
///     }
/// }
///
/// let mut batch = Vec::new();
/// let budget = Budget { records: 2, time: std::time::Duration::from_secs(1) };
/// Numbers.open(Some(7))?.read(&mut batch, budget)?;
/// assert_eq!([batch[0].value, batch[1].value], [7, 8]);
/// # Ok::<(), wellhead_core::Error>(())
/// ```
pub trait UnboundedSource: Sized {
    /// The position from which a reader resumes.
    type Mark: CheckpointMark;
    /// What reads one split.
    type Reader: UnboundedReader<Mark = Self::Mark>;

    /// Checks the configuration before the job starts.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// Divides the source into independent splits, about `desired` of them. It is called once for
    /// a job. An empty list means that the source is its own only split.
    fn split(&self, desired: usize) -> Result<Vec<Self>> {
        let _ = desired;
        Ok(Vec::new())
    }

    /// Opens a reader whose first record is the one after `mark`, or the very first.
    fn open(&self, mark: Option<Self::Mark>) -> Result<Self::Reader>;

    /// Tells this source from others in a state file, and its splits from each other. It is needed
    /// only with one, must be the same in every run, and is stored as it is, so it holds no secret.
    fn state_id(&self) -> Option<String> {
        None
    }

    /// Whether records have a [`Self::record_id`]. Beam has to know before the first one is read.
    fn requires_deduping(&self) -> bool {
        false
    }

    /// The id of a record, for a source that may deliver one again. A record whose id was seen a
    /// short while ago, in any split, is dropped.
    fn record_id(&self, record: &Record<Self>) -> Option<Vec<u8>> {
        let _ = record;
        None
    }
}

/// What the readers of `S` read.
pub type Record<S> = <<S as UnboundedSource>::Reader as UnboundedReader>::Record;

/// Reads one split, from one thread at a time.
///
/// The first call is `read`. Then `read`, `watermark`, `backlog` and `checkpoint` come in any order,
/// and `close` once at the end. After an error only `close` follows.
pub trait UnboundedReader {
    /// What it reads.
    type Record;
    /// The position from which a reader resumes.
    type Mark: CheckpointMark;

    /// Appends what is available now to `batch`, within `budget`. It does not wait for more.
    ///
    /// A reader that was opened without a mark may first say [`ReadStatus::More`] with no record.
    /// It is then asked for a checkpoint at once, so that where it started is stored.
    fn read(
        &mut self,
        batch: &mut Vec<Timestamped<Self::Record>>,
        budget: Budget,
    ) -> Result<ReadStatus>;

    /// A time before which no record that is still to be handed out lies. A step back is ignored,
    /// and so is [`Timestamp::MAX`] until `read` says [`ReadStatus::Finished`].
    fn watermark(&mut self) -> Result<Timestamp>;

    /// The position after the records handed out so far. Prefetched records do not count.
    fn checkpoint(&mut self) -> Result<Checkpoint<Self::Mark>>;

    /// About how many bytes are left to read, if that is known. Runners scale by it.
    fn backlog(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Why it leaves out some of its input until a failure has passed, if it does.
    #[doc(hidden)]
    fn gap(&mut self) -> Option<String> {
        None
    }

    /// About how much memory `records` take, for [`ReadLimits::max_bytes`](super::ReadLimits). The
    /// default leaves out what they hold on the heap.
    fn bytes_in(records: &[Timestamped<Self::Record>]) -> usize
    where
        Self: Sized,
    {
        size_of_val(records)
    }

    /// Whether the records of the last `read` share memory with the reader, as Python's may. No
    /// other call should then come before they are emitted.
    #[doc(hidden)]
    fn has_lent(&self) -> bool {
        false
    }

    /// Releases what the reader holds. Its acknowledgements may still run afterwards.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The most that one call of [`UnboundedReader::read`] may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Append no more records than this. It is at least 1.
    pub records: usize,
    /// Return after about this long, even with room for more records.
    pub time: Duration,
}

/// Why [`UnboundedReader::read`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadStatus {
    /// The budget ran out, and more may be available at once.
    More,
    /// Nothing more is available now.
    Idle,
    /// Nothing more will ever come.
    Finished,
}

/// A position in a split. Its bytes end up in savepoints, so later versions must read them.
pub trait CheckpointMark: Sized {
    /// The bytes to store.
    fn encode(&self) -> Result<Vec<u8>>;
    /// Reads what [`Self::encode`] wrote.
    fn decode(bytes: &[u8]) -> Result<Self>;
}

impl CheckpointMark for Vec<u8> {
    fn encode(&self) -> Result<Vec<u8>> {
        Ok(self.clone())
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(bytes.to_vec())
    }
}

impl CheckpointMark for i64 {
    fn encode(&self) -> Result<Vec<u8>> {
        Ok(self.to_le_bytes().to_vec())
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.try_into().map_err(|_| {
            crate::codec::damaged(format_args!("its mark has {} bytes, not 8", bytes.len()))
        })?;
        Ok(Self::from_le_bytes(bytes))
    }
}

/// Tells the upstream system that records are safe. It runs at most once, perhaps never, and
/// perhaps on another thread while the reader reads on.
pub type Acknowledgement = Box<dyn FnOnce() -> Result<()> + Send>;

/// Where to resume, and what to do once the records before that point are safe.
#[non_exhaustive]
pub struct Checkpoint<M> {
    /// The mark to resume from. With `None` the next reader is opened without one.
    pub mark: Option<M>,
    /// Runs after the records have been committed.
    pub acknowledgement: Option<Acknowledgement>,
}

impl<M> Checkpoint<M> {
    /// A checkpoint that may lack either part.
    pub fn new(mark: Option<M>, acknowledgement: Option<Acknowledgement>) -> Self {
        Self {
            mark,
            acknowledgement,
        }
    }

    /// A checkpoint that acknowledges nothing.
    pub fn at(mark: M) -> Self {
        Self::new(Some(mark), None)
    }

    /// Adds an acknowledgement.
    #[must_use]
    pub fn on_commit(mut self, run: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        self.acknowledgement = Some(Box::new(run));
        self
    }
}

/// The outcome of [`initial_splits`].
pub struct Splits<S> {
    /// At least one split.
    pub splits: Vec<S>,
    /// Why the source was left whole, if its `split` failed. The caller warns of it.
    pub failure: Option<Error>,
}

/// Splits `source`. A source that fails to split is read whole, unless its contract is broken or
/// its configuration is wrong.
pub fn initial_splits<S: UnboundedSource>(source: S, desired: usize) -> Result<Splits<S>> {
    let (splits, failure) = match source.split(desired) {
        Ok(splits) if splits.is_empty() => (vec![source], None),
        Ok(splits) => (splits, None),
        Err(error) if matches!(error.kind(), ErrorKind::Contract | ErrorKind::Configuration) => {
            return Err(error);
        }
        Err(error) => (vec![source], Some(error)),
    };
    Ok(Splits { splits, failure })
}
