//! Has a poll made in another native module.
//!
//! Two modules share no memory layout, so a [`Round`] crosses as bytes: the question holds the seen
//! keys, and the answer what was offered. The poll function still builds only new outputs.

use serde::{Deserialize, Serialize};

use super::remarks::Remarks;
use super::{Promise, Round};
use crate::codec::{Kind, Reader, Writer};
use crate::seen::SeenSet;
use crate::{Error, ErrorKind, Result, Timestamp, Timestamped};

/// The head of an answer. The time and key of each output follow it, then the keys listed again,
/// and then the remarks, the delay and the gap, up to the last of those that the poll has given. The
/// gap comes with whether the delay counts.
#[derive(Serialize, Deserialize)]
struct Answer {
    promise: Promise,
    cursor: Option<Vec<u8>>,
    dropped: usize,
    skipped: usize,
    outputs: usize,
    listed_again: usize,
}

/// Fills the unused `round` by `ask`, which hands the question to [`answer`].
pub fn ask<O>(
    round: &mut Round<'_, O>,
    ask: impl FnOnce(&[u8]) -> Result<(Vec<u8>, Vec<O>)>,
) -> Result<Promise> {
    let mut question = Writer::new(Kind::Poll);
    question.put(&round.terms)?;
    round.seen.write(&mut question)?;
    let (answer, values) = ask(&question.finish())?;

    let mut reader = Reader::open(Kind::Poll, &answer)?;
    let head: Answer = reader.take()?;
    if head.outputs != values.len() {
        let message = format!(
            "a poll found {} outputs, and gave {}",
            head.outputs,
            values.len()
        );
        return Err(Error::new(ErrorKind::Contract, message));
    }
    let hash = |bytes: &[u8; 16]| u128::from_le_bytes(*bytes);
    let times = reader.take_packed(head.outputs)?.iter();
    let outputs = values
        .into_iter()
        .zip(times)
        .map(|(value, micros)| Timestamped {
            value,
            timestamp: Timestamp::from_micros(i64::from_le_bytes(*micros)),
        });
    round.outputs = outputs
        .zip(reader.take_packed(head.outputs)?.iter().copied())
        .collect();
    round.listed_again = reader
        .take_packed(head.listed_again)?
        .iter()
        .map(hash)
        .collect();
    (round.cursor, round.dropped, round.skipped) = (head.cursor, head.dropped, head.skipped);
    // Remarks that cannot be read are left over, which `finish` refuses.
    if let Ok(remarks) = reader.take() {
        (round.remarks, round.delay) = (remarks, reader.take().ok());
        if let Ok((has_delay, gap)) = reader.take() {
            (round.delay, round.gap) = (round.delay.filter(|_| has_delay), Some(gap));
        }
    }
    reader.finish().map(|()| head.promise)
}

/// Runs `poll` on the round that `question` describes. Gives the answer, and the new outputs.
pub fn answer<O>(
    question: &[u8],
    poll: impl FnOnce(&mut Round<'_, O>) -> Result<Promise>,
) -> Result<(Vec<u8>, Vec<O>)> {
    let mut reader = Reader::open(Kind::Poll, question)?;
    let (terms, seen) = (reader.take()?, SeenSet::read(&mut reader)?);
    reader.finish()?;
    let mut round = Round::new(terms, &seen);
    let promise = poll(&mut round)?;

    let mut answer = Writer::new(Kind::Poll);
    answer.put(&Answer {
        promise,
        cursor: round.cursor,
        dropped: round.dropped,
        skipped: round.skipped,
        outputs: round.outputs.len(),
        listed_again: round.listed_again.len(),
    })?;
    let outputs = round.outputs;
    answer.put_packed(
        outputs
            .iter()
            .map(|(output, _)| output.timestamp.micros().to_le_bytes()),
    );
    answer.put_packed(outputs.iter().map(|&(_, hash)| hash));
    answer.put_packed(round.listed_again.iter().map(|hash| hash.to_le_bytes()));
    if round.remarks != Remarks::default() || round.delay.is_some() || round.gap.is_some() {
        answer.put(&round.remarks)?;
    }
    if round.delay.is_some() || round.gap.is_some() {
        answer.put(&round.delay.unwrap_or_default())?;
    }
    if let Some(gap) = &round.gap {
        answer.put(&(round.delay.is_some(), gap))?;
    }
    let values = outputs.into_iter().map(|(output, _)| output.value);
    Ok((answer.finish(), values.collect()))
}
