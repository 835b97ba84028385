//! Whatever decodes survives a round trip, and a round under each kind of retention and condition.

#![no_main]

use std::time::Duration;

use wellhead_core::watch::{Dedup, Promise, RawBytes, Termination, WatchRestriction, WatchSpec};
use wellhead_core::{Ticket, Timestamp};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = WatchRestriction::decode(bytes, &RawBytes);
    let Ok(restriction) = WatchRestriction::decode(&wellhead_fuzz::framed(b'W', bytes), &RawBytes)
    else {
        return;
    };
    let again = WatchRestriction::decode(&restriction.encode(&RawBytes).unwrap(), &RawBytes);
    assert_eq!(again.unwrap(), restriction);
    restriction.drained(&RawBytes).unwrap();
    let WatchRestriction::Polling(from) = restriction else {
        return;
    };
    let (now, lateness) = (Timestamp::from_micros(1 << 50), Duration::from_secs(1));
    for (dedup, termination) in [
        (Dedup::AllKeys, Termination::Never),
        (Dedup::WhileListed, Termination::AfterIterations(9)),
        (Dedup::Off, Termination::after_total_of(lateness)),
        (Dedup::TimestampCursor { lateness }, Termination::Never),
        (
            Dedup::AllKeys,
            Termination::after_time_since_new_output(lateness),
        ),
    ] {
        let spec = WatchSpec::<()> {
            dedup,
            termination,
            max_outputs: 1,
            ..WatchSpec::every(lateness)
        };
        let polled = spec.round(
            &from,
            &RawBytes,
            || Ok(now.into()),
            Ticket(1),
            |round| {
                round.offer(b"a", now, Vec::new);
                round.offer(b"b", now, Vec::new);
                Ok(Promise::Inferred)
            },
        );
        let Ok(polled) = polled else { continue };
        polled.change(&from);
        if let Some(next) = polled.residual {
            let encoded = WatchRestriction::Polling(next).encode(&RawBytes).unwrap();
            WatchRestriction::decode(&encoded, &RawBytes).unwrap();
        }
    }
});
