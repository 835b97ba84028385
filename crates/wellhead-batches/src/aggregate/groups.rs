//! The running results of each key, and the bytes in which they cross the shuffle.
//!
//! Those are an `A` frame with the aggregation's id and the number of groups. Each group then has its
//! key as bytes, and a count and a [`Scalar`] for each result. A key's bytes are its `Scalar`s.

use std::cmp::Ordering;

use indexmap::IndexSet;
use wellhead_core::codec::{Kind, Reader, Writer};
use wellhead_core::{Error, ErrorKind, Result};

use super::scalar::Unfit;
use super::{Aggregation, Function, Scalar};
use crate::refusal;

/// One result of one group, so far.
#[derive(Clone, Debug, Default)]
pub struct Accumulator {
    /// How many values went into it.
    pub count: u64,
    /// Their sum, or the least or the greatest. It is null for a count, and for no values.
    pub value: Scalar<'static>,
}

impl Accumulator {
    /// Takes in the result of `count` more values.
    #[inline]
    pub(super) fn fold(
        &mut self,
        function: Function,
        value: Scalar<'_>,
        count: u64,
    ) -> Result<(), Unfit> {
        let (is_first, wanted) = (self.count == 0, Ordering::Less);
        self.count = self.count.saturating_add(count);
        let wanted = match function {
            _ if count == 0 => return Ok(()),
            Function::Count => return Ok(()),
            Function::Sum | Function::Mean => return self.value.add(&value),
            Function::Min => wanted,
            Function::Max => wanted.reverse(),
        };
        if is_first || value.compare(&self.value)? == wanted {
            self.value = value.into_owned();
        }
        Ok(())
    }
}

pub(super) fn unfit(field: Option<&String>, why: Unfit) -> Error {
    refusal(format_args!(
        "the field {:?} {why}",
        field.map_or("", String::as_str)
    ))
}

/// Groups are numbered in the order in which they came.
pub(super) struct Groups {
    pub(super) keys: IndexSet<Box<[u8]>, ahash::RandomState>,
    /// Those of the first group, then those of the second.
    pub(super) accumulators: Vec<Accumulator>,
    pub(super) width: usize,
}

impl Groups {
    pub(super) fn new(aggregation: &Aggregation) -> Self {
        Self {
            keys: IndexSet::default(),
            accumulators: Vec::new(),
            width: aggregation.results.len(),
        }
    }

    /// The number of the group of `key`, which may be new.
    #[inline]
    pub(super) fn number_of(&mut self, key: &[u8]) -> usize {
        self.keys.get_index_of(key).unwrap_or_else(|| {
            let length = self.accumulators.len() + self.width;
            self.accumulators.resize(length, Accumulator::default());
            self.keys.insert_full(key.into()).0
        })
    }

    fn of(&self, number: usize) -> &[Accumulator] {
        &self.accumulators[number * self.width..][..self.width]
    }

    /// The groups with these `numbers`, each without the first `skipped` bytes of its key.
    pub(super) fn encode(
        &self,
        id: u64,
        numbers: impl ExactSizeIterator<Item = usize>,
        skipped: usize,
    ) -> Result<Vec<u8>> {
        let mut writer = Writer::new(Kind::Partial);
        writer.put(&(id, numbers.len()))?;
        for number in numbers {
            writer.put_bytes(&self.keys[number][skipped..])?;
            for accumulator in self.of(number) {
                writer.put(&(accumulator.count, &accumulator.value))?;
            }
        }
        Ok(writer.finish())
    }
}

/// The partial results of one window, folded together.
pub struct Merged {
    aggregation: Aggregation,
    id: u64,
    groups: Groups,
}

impl Merged {
    /// With no group.
    pub fn new(aggregation: Aggregation) -> Result<Self> {
        Ok(Self {
            id: aggregation.id()?,
            groups: Groups::new(&aggregation),
            aggregation,
        })
    }

    /// Takes the bytes of a [`Partial`](super::Partial), or those of [`Self::encode`].
    pub fn add(&mut self, partial: &[u8]) -> Result<()> {
        let mut reader = Reader::open(Kind::Partial, partial)?;
        let (id, groups): (u64, usize) = reader.take()?;
        if id != self.id {
            return Err(Error::new(
                ErrorKind::State,
                "an open window has the partial results of an Aggregate with other keys, fields, \
                 functions or triggers. Start from the savepoint with the Aggregate that it was \
                 taken of, and give the new one another label.",
            ));
        }
        for _ in 0..groups {
            let first = self.groups.number_of(reader.take()?) * self.groups.width;
            let own = &mut self.groups.accumulators[first..];
            for (accumulator, (field, function)) in own.iter_mut().zip(&self.aggregation.results) {
                let (count, value) = reader.take()?;
                (accumulator.fold(*function, value, count))
                    .map_err(|why| unfit(field.as_ref(), why))?;
            }
        }
        reader.finish()
    }

    /// All that was added, as one partial result.
    pub fn encode(&self) -> Result<Vec<u8>> {
        self.groups.encode(self.id, 0..self.count(), 0)
    }

    /// How many groups it has.
    pub fn count(&self) -> usize {
        self.groups.keys.len()
    }

    /// The keys of a group, and its results in the aggregation's order.
    pub fn group(
        &self,
        number: usize,
    ) -> (
        impl Iterator<Item = Result<Scalar<'_>>>,
        impl Iterator<Item = (Function, &Accumulator)>,
    ) {
        let mut rest = &*self.groups.keys[number];
        let keys = self.aggregation.keys.iter().map(move |_| {
            let key;
            (key, rest) = postcard::take_from_bytes(rest).map_err(refusal)?;
            Ok(key)
        });
        let functions = self.aggregation.results.iter().map(|result| result.1);
        (keys, functions.zip(self.groups.of(number)))
    }
}
