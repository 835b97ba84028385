//! Commits offsets to the group, as acknowledgements.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wellhead_core::read::Acknowledgement;
use wellhead_core::{Error, ErrorKind, Result};

use super::client::{Client, lock};
use super::mark::Offsets;

/// After a failure, commits fail at once for this long. Many may be due together, and each would
/// otherwise wait for a broker that is down.
const REST: Duration = Duration::from_secs(5);

struct Shared {
    client: Arc<Client>,
    /// The offsets that need no commit.
    settled: Mutex<Offsets>,
    /// The number of the last commit, and its failure. It is held during one.
    last: Mutex<(u64, Option<(Instant, String)>)>,
}

pub(super) struct Commits {
    shared: Arc<Shared>,
    count: u64,
}

impl Commits {
    pub(super) fn new(client: Arc<Client>, settled: Offsets) -> Self {
        let shared = Shared {
            client,
            settled: Mutex::new(settled),
            last: Mutex::default(),
        };
        Self {
            shared: Arc::new(shared),
            count: 0,
        }
    }

    /// What commits `offsets`. Later ones make up for one that fails or is lost.
    pub(super) fn of(&mut self, mut offsets: Offsets) -> Option<Acknowledgement> {
        self.count += 1;
        let (shared, number) = (Arc::clone(&self.shared), self.count);
        shared
            .keep_unsettled(&mut offsets)
            .then(|| Box::new(move || shared.commit(number, offsets)) as _)
    }
}

impl Shared {
    /// Says whether any are left.
    fn keep_unsettled(&self, offsets: &mut Offsets) -> bool {
        let settled = lock(&self.settled);
        offsets.retain(|id, offset| settled.get(id) != Some(offset));
        !offsets.is_empty()
    }

    fn commit(&self, number: u64, mut offsets: Offsets) -> Result<()> {
        let mut last = lock(&self.last);
        if number < last.0 || !self.keep_unsettled(&mut offsets) {
            return Ok(());
        }
        if let Some((_, why)) = last.1.as_ref().filter(|(when, _)| when.elapsed() < REST) {
            return Err(Error::new(ErrorKind::Transient, why));
        }
        let outcome = self.client.commit(&offsets);
        *last = (
            number,
            outcome
                .as_ref()
                .err()
                .map(|error| (Instant::now(), error.to_string())),
        );
        outcome.map(|()| lock(&self.settled).extend(offsets))
    }
}
