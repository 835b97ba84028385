//! Stored restrictions: their format, and what damage does.
#![cfg(test)]

mod seeded;

use std::time::Duration;

use proptest::prelude::*;
use wellhead_core::read::{Bounds, ReadRestriction};
use wellhead_core::watch::*;
use wellhead_core::{ErrorKind, Result, Ticket, Timestamp, Timestamped};

const TIME: i64 = 1_700_000_000_123_457;

fn read() -> ReadRestriction {
    let until = Some(Timestamp::from_micros(TIME));
    let mut restriction = ReadRestriction::initial(
        Bounds {
            records: Some(5),
            until,
        },
        Ticket(9),
    );
    if let ReadRestriction::Reading(reading) = &mut restriction {
        reading.resume.watermark = Timestamp::from_micros(TIME);
        reading.mark = Some(b"mark".to_vec());
    }
    restriction
}

fn watches() -> [WatchRestriction<Vec<u8>>; 2] {
    let timestamp = Timestamp::from_micros(TIME);
    let minute = Duration::from_secs(60);
    let spec = WatchSpec {
        termination: Termination::AfterIterations(5) | Termination::after_total_of(minute),
        dedup: Dedup::TimestampCursor { lateness: minute },
        max_outputs: 1,
        ..WatchSpec::every(minute)
    };
    let now = timestamp.into();
    let from = spec.initial(&(), Timestamp::MIN, now, Ticket(1)).unwrap();
    let polled = spec.round(
        &from,
        &RawBytes,
        || Ok(now),
        Ticket(2),
        |round| {
            round.offer(b"a", timestamp, Vec::new);
            round.offer(b"b", timestamp, || b"held".to_vec());
            round.set_cursor(b"page".to_vec());
            Ok(Promise::Inferred)
        },
    );
    let value = b"output".to_vec();
    [
        WatchRestriction::Polling(polled.unwrap().residual.unwrap()),
        WatchRestriction::Replay([Timestamped { value, timestamp }].into()),
    ]
}

fn samples() -> Vec<Vec<u8>> {
    let watches = watches().map(|watch| watch.encode(&RawBytes).unwrap());
    [&[read().encode().unwrap()][..], &watches].concat()
}

fn decode_watch(bytes: &[u8]) -> Result<WatchRestriction<Vec<u8>>> {
    WatchRestriction::decode(bytes, &RawBytes)
}

fn errors(bytes: &[u8]) -> [Option<ErrorKind>; 2] {
    let read = ReadRestriction::decode(bytes).err();
    [read, decode_watch(bytes).err()].map(|error| error.map(|error| error.kind()))
}

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.len() - 4);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

#[test]
fn restrictions_come_back_to_the_microsecond() {
    let samples = samples();
    assert_eq!(ReadRestriction::decode(&samples[0]).unwrap(), read());
    for (bytes, watch) in samples[1..].iter().zip(watches()) {
        assert_eq!(decode_watch(bytes).unwrap(), watch);
    }
}

#[test]
fn every_cut_and_every_flipped_bit_is_an_error() {
    for sample in samples() {
        for at in 0..sample.len() {
            assert_eq!(errors(&sample[..at]), [Some(ErrorKind::State); 2]);
            for bit in 0..8 {
                let mut flipped = sample.clone();
                flipped[at] ^= 1 << bit;
                assert_eq!(errors(&flipped), [Some(ErrorKind::State); 2]);
            }
        }
    }
}

#[test]
fn a_newer_format_and_another_transforms_state_are_named() {
    let mut bytes = read().encode().unwrap();
    let error = decode_watch(&bytes).unwrap_err();
    assert!(error.to_string().contains("another kind"), "{error}");
    bytes[3] = 200;
    let error = ReadRestriction::decode(&with_checksum(bytes)).unwrap_err();
    assert!(error.to_string().contains("version 200"), "{error}");
}

proptest! {
    #![proptest_config(seeded::config())]

    #[test]
    fn nonsense_under_a_valid_checksum_is_an_error_or_a_restriction(
        mut bytes in prop::sample::select(samples()),
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
    ) {
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        for error in errors(&with_checksum(bytes)).into_iter().flatten() {
            prop_assert_eq!(error, ErrorKind::State);
        }
    }
}
