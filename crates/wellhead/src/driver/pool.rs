//! Runs each turn on a worker thread when it is due, and gives its result to the calling thread.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use wellhead_core::{Result, Timestamp};

use super::{Driver, Stop};
use crate::host::{lock, now};

/// How soon a stop is noticed.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// The turns that are still to be taken.
pub(super) struct Schedule<'a, T> {
    /// By due time, and then in the order of their arrival, so that busy lanes take turns.
    waiting: BTreeMap<(Timestamp, u64), T>,
    arrivals: u64,
    workers: mpsc::Sender<T>,
    idle_workers: usize,
    stop: &'a Stop,
}

impl<T> Schedule<'_, T> {
    /// The turn may begin before this returns.
    pub(super) fn add(&mut self, due: Timestamp, turn: T) {
        self.arrivals += 1;
        self.waiting.insert((due, self.arrivals), turn);
        self.begin_due();
    }

    /// Gives how long to wait for a result before looking again.
    fn begin_due(&mut self) -> Duration {
        while let Some(first) = self.waiting.first_entry()
            && self.idle_workers > 0
            && !self.stop.is_requested()
        {
            let wait = first.key().0.since(now());
            if !wait.is_zero() {
                return wait.min(LONGEST_WAIT);
            }
            // The receiver outlives this sender.
            let _ = self.workers.send(first.remove());
            self.idle_workers -= 1;
        }
        LONGEST_WAIT
    }
}

impl Driver {
    /// Runs until no turn is left, `finish` fails or a stop is asked for. Every worker has ended by
    /// the time that it returns.
    pub(super) fn run<T: Send, R: Send>(
        &self,
        first_turns: Vec<(Timestamp, T)>,
        take: impl Fn(T) -> R + Sync,
        mut finish: impl FnMut(R, &mut Schedule<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let threads = self.threads.min(first_turns.len());
        let ((workers, turns), (report, results)) = (mpsc::channel(), mpsc::channel());
        let turns = Mutex::new(turns);
        let next_turn = || lock(&turns).recv().ok();
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    while let Some(turn) = next_turn() {
                        // A panic must reach the caller, who would otherwise wait for ever.
                        let _ = report.send(catch_unwind(AssertUnwindSafe(|| take(turn))));
                    }
                });
            }
            let mut schedule = Schedule {
                waiting: BTreeMap::new(),
                arrivals: 0,
                workers,
                idle_workers: threads,
                stop: &self.stop,
            };
            for (due, turn) in first_turns {
                schedule.add(due, turn);
            }
            loop {
                let wait = schedule.begin_due();
                let nothing_left = schedule.waiting.is_empty() || self.stop.is_requested();
                if schedule.idle_workers == threads && nothing_left {
                    return Ok(());
                }
                if let Ok(result) = results.recv_timeout(wait) {
                    schedule.idle_workers += 1;
                    finish(
                        result.unwrap_or_else(|panic| resume_unwind(panic)),
                        &mut schedule,
                    )?;
                }
            }
        })
    }
}
