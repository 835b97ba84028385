//! Folds the rows of batches into a group for each key and slice of time.

use std::collections::BTreeMap;

use wellhead_core::watch::KeyHash;
use wellhead_core::{Result, Timestamp};
use wellhead_formats::arrow_array::RecordBatch;

use super::groups::{Accumulator, Groups, unfit};
use super::scalar::{self, Scalar};
use super::{Aggregation, Function, Places};
use crate::times;

/// So many rows are folded at once.
const MOST_ROWS: usize = 4096;
/// A reducer whose groups take about this many bytes is full.
const MOST_BYTES: usize = 32 << 20;
/// What a group takes beside its key and its accumulators.
const GROUP_BYTES: usize = 48;
/// A group's key follows the start of its slice.
const SLICE_BYTES: usize = size_of::<i64>();

/// The groups of some keys in one slice.
#[derive(Debug)]
pub struct Partial {
    /// A time that is in the same windows as its rows. In the global window there is none.
    pub time: Option<Timestamp>,
    /// What to shuffle it by. A key is in the same shard in every run.
    pub shard: Vec<u8>,
    /// What [`Merged::add`](super::Merged::add) takes.
    pub bytes: Vec<u8>,
}

/// The stage before the shuffle.
pub struct Reducer {
    aggregation: Aggregation,
    groups: Groups,
    bytes: usize,
    /// The key of each row of the batch in hand. They are kept for their memory.
    keys: Vec<Vec<u8>>,
}

impl Reducer {
    /// With no group.
    pub fn new(aggregation: Aggregation) -> Self {
        Self {
            groups: Groups::new(&aggregation),
            aggregation,
            bytes: 0,
            keys: Vec::new(),
        }
    }

    /// Folds the rows of `batch` in. After an error the reducer is of no more use.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let places = self.aggregation.places_in(batch.schema_ref())?;
        let rows = batch.num_rows();
        let mut starts = (0..rows).step_by(MOST_ROWS);
        starts.try_for_each(|at| self.fold(&batch.slice(at, MOST_ROWS.min(rows - at)), &places))
    }

    fn fold(&mut self, batch: &RecordBatch, places: &Places) -> Result<()> {
        let groups = self.groups_of(batch, &places.keys)?;
        let (width, all) = (self.groups.width, &mut self.groups.accumulators);
        for (result, (name, function)) in self.aggregation.results.iter().enumerate() {
            let slot = |row: usize| groups[row] * width + result;
            let place = places.results[result];
            let (Some(place), false) = (place, *function == Function::Count) else {
                let nulls = place.and_then(|place| batch.column(place).logical_nulls());
                for row in 0..groups.len() {
                    let is_null = nulls.as_ref().is_some_and(|it| it.is_null(row));
                    all[slot(row)].count += u64::from(!is_null);
                }
                continue;
            };
            let field = batch.schema_ref().field(place);
            let folded = scalar::each(batch.column(place), field, |row, value| {
                let (own, count) = (&mut all[slot(row)], !matches!(value, Scalar::Null));
                let before = own.value.size();
                own.fold(*function, value, count.into())?;
                self.bytes += own.value.size().saturating_sub(before);
                Ok(())
            });
            folded.map_err(|why| unfit(name.as_ref(), why))?;
        }
        Ok(())
    }

    /// The number of each row's group.
    fn groups_of(&mut self, batch: &RecordBatch, places: &[usize]) -> Result<Vec<usize>> {
        self.keys
            .resize_with(self.keys.len().max(batch.num_rows()), Vec::new);
        let keys = &mut self.keys[..batch.num_rows()];
        let times = (self.aggregation.windows.map(|_| times::of(batch))).transpose()?;
        let mut slice = 0..0;
        for (row, key) in keys.iter_mut().enumerate() {
            if let (Some(windows), Some(times)) = (self.aggregation.windows, &times)
                && !slice.contains(&times[row].micros())
            {
                slice = windows.slice_of(times[row].micros());
            }
            key.clear();
            key.extend(slice.start.to_le_bytes());
        }
        for (&place, name) in places.iter().zip(&self.aggregation.keys) {
            let field = batch.schema_ref().field(place);
            let encoded = scalar::each(batch.column(place), field, |row, value| {
                let written = postcard::to_io(&value.into_key(), &mut keys[row]);
                written.map(drop).map_err(|_| "cannot be a key")
            });
            encoded.map_err(|why| unfit(Some(name), why))?;
        }
        let own = GROUP_BYTES + self.groups.width * size_of::<Accumulator>();
        let numbers = keys.iter().map(|key| {
            let (known, number) = (self.groups.keys.len(), self.groups.number_of(key));
            self.bytes += if number == known { own + key.len() } else { 0 };
            number
        });
        Ok(numbers.collect())
    }

    /// Whether it is time to [take](Self::take) its groups, to bound its memory.
    pub fn is_full(&self) -> bool {
        self.bytes >= MOST_BYTES
    }

    /// Gives all its groups, and then has none.
    pub fn take(&mut self) -> Result<Vec<Partial>> {
        let Self {
            aggregation,
            groups,
            ..
        } = std::mem::replace(self, Self::new(self.aggregation.clone()));
        let (id, mut parts) = (aggregation.id()?, BTreeMap::<_, Vec<_>>::new());
        for (number, whole) in groups.keys.iter().enumerate() {
            let Some((slice, key)) = whole.split_first_chunk::<SLICE_BYTES>() else {
                continue;
            };
            let shard = match aggregation.shards {
                Some(count) => Shard::Of((KeyHash::Murmur3.of(key) >> 64) as u16 % count),
                None => Shard::Key(key),
            };
            let part = (i64::from_le_bytes(*slice), shard);
            parts.entry(part).or_default().push(number);
        }
        let partials = parts.into_iter().map(|((slice, shard), numbers)| {
            Ok(Partial {
                time: (aggregation.windows).map(|_| Timestamp::from_micros(slice)),
                shard: match shard {
                    Shard::Of(number) => number.to_le_bytes().into(),
                    Shard::Key(key) => key.into(),
                },
                bytes: groups.encode(id, numbers.into_iter(), SLICE_BYTES)?,
            })
        });
        partials.collect()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Shard<'a> {
    Of(u16),
    Key(&'a [u8]),
}
