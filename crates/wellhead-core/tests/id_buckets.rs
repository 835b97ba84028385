//! Record ids in a runner's state are remembered for the horizon, and not stored for much longer.
#![cfg(test)]

mod seeded;

use std::collections::HashMap;
use std::time::Duration;

use proptest::prelude::*;
use wellhead_core::read::id_buckets::{BUCKETS, IdBuckets};
use wellhead_core::{Ticket, Timestamp};

const HORIZON: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Runner {
    header: Option<Vec<u8>>,
    buckets: [Vec<(Timestamp, Vec<u8>)>; BUCKETS],
}

impl Runner {
    fn load(&self) -> IdBuckets {
        let mut shard = IdBuckets::new(self.header.as_deref()).unwrap();
        for (_, value) in self.buckets.iter().flatten() {
            shard.load(value).unwrap();
        }
        shard
    }

    fn admit(&mut self, shard: &mut IdBuckets, ids: &[[u8; 1]], now: Timestamp) -> Vec<bool> {
        let admitted = shard.admit(ids, (now, Ticket(7)), HORIZON).unwrap();
        for bucket in admitted.expired {
            self.buckets[bucket].clear();
        }
        if let Some((bucket, value)) = admitted.added {
            assert!(value.len() <= 24 * ids.len() + 16);
            self.buckets[bucket].push((now, value));
        }
        self.header = Some(admitted.header);
        admitted.answers
    }
}

proptest! {
    #![proptest_config(seeded::config())]

    #[test]
    fn a_worker_that_loads_the_buckets_knows_what_one_that_kept_running_does(
        steps in prop::collection::vec(
            (prop_oneof![9 => 0..6u64, 1 => 0..70u64], any::<bool>(), prop::collection::vec(prop::array::uniform1(0..60u8), 0..5)),
            0..80,
        ),
    ) {
        let (mut runner, mut first_seen) = (Runner::default(), HashMap::new());
        let (mut shard, mut now) = (runner.load(), Timestamp::from_micros(0));
        for (seconds, restarts, ids) in steps {
            now = now + Duration::from_secs(seconds);
            if restarts {
                shard = runner.load();
            }
            first_seen.retain(|_, &mut time| now.since(time) <= HORIZON);
            let mut is_new = |id: &[u8; 1]| !first_seen.contains_key(id) && first_seen.insert(*id, now).is_none();
            let wanted = Vec::from_iter(ids.iter().map(&mut is_new));
            prop_assert_eq!(runner.admit(&mut shard, &ids, now), wanted);
            let mut stored = runner.buckets.iter().flatten();
            prop_assert!(stored.all(|(time, _)| now.since(*time) <= 2 * HORIZON));
        }
    }
}

#[test]
fn a_steady_stream_stores_a_third_more_than_its_horizon() {
    let mut runner = Runner::default();
    let mut shard = runner.load();
    for second in 0..=255 {
        let now = Timestamp::from_micros(0) + Duration::from_secs(second.into());
        runner.admit(&mut shard, &[[second]], now);
        assert!(runner.buckets.iter().flatten().count() <= 41, "{second}");
    }
}

#[test]
fn a_header_keeps_its_bytes() {
    let mut runner = Runner::default();
    let mut shard = runner.load();
    for second in [0, 10] {
        runner.admit(
            &mut shard,
            &[[second]],
            Timestamp::from_micros(i64::from(second) * 1_000_000),
        );
    }
    let stored = include_bytes!("format-1/id-buckets");
    assert_eq!(runner.header.unwrap(), stored);
    IdBuckets::new(Some(stored)).unwrap();
}
