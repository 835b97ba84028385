//! Whatever decodes survives a round trip, and every step that a host takes with it.

#![no_main]

use std::time::Duration;

use wellhead::driver::ReadOptions;
use wellhead_core::read::{Progress, ReadRestriction, ReadStatus};
use wellhead_core::{Error, ErrorKind, Ticket, Timestamp};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = ReadRestriction::decode(bytes);
    let Ok(restriction) = ReadRestriction::decode(&wellhead_fuzz::framed(b'R', bytes)) else {
        return;
    };
    let again = ReadRestriction::decode(&restriction.encode().unwrap()).unwrap();
    assert_eq!(again, restriction);
    let (limits, now) = (
        ReadOptions::default().limits,
        Timestamp::from_micros(1 << 50),
    );
    let _ = (restriction.drained(), restriction.rescheduled(&limits, now));
    if let ReadRestriction::Reading(reading) = restriction {
        let watermark = reading.resume.watermark;
        assert!((Timestamp::MIN..=Timestamp::MAX).contains(&watermark));
        let progress = Progress {
            status: ReadStatus::Idle,
            records: 7,
            watermark,
            backlog: None,
            mark: None,
        };
        reading.after_turn(progress, &reading.narrow(limits, now), now, Ticket(1));
        let error = Error::new(ErrorKind::Transient, "");
        reading.retry(&error, 7, Duration::MAX, now, Ticket(1));
    }
});
