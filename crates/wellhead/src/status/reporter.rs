//! Keeps a run's latest report in the lock file of its name, as JSON.
//!
//! The file is written in place and never synced. A report that cannot be read counts as none.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{End, Monitor, Report};

const EVERY: Duration = Duration::from_secs(1);
/// The rate is that over so many reports.
const REPORTS_IN_RATE: usize = 60;

/// It writes a last report when it is dropped.
pub(crate) struct Reporter {
    monitor: Monitor,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

fn write(file: &File, report: &Report) -> io::Result<()> {
    let text = serde_json::to_vec(report)?;
    file.write_all_at(&text, 0)?;
    file.set_len(text.len() as u64)
}

/// The report in the lock file at `path`. A read may fall within a write, so it makes a few.
pub(crate) fn read_report(path: &Path) -> Option<Report> {
    (0..3).find_map(|_| {
        let text = std::fs::read(path).ok()?;
        let mut values = serde_json::Deserializer::from_slice(&text).into_iter();
        values.next()?.ok()
    })
}

impl Reporter {
    pub(crate) fn start(monitor: Monitor, file: File) -> io::Result<Self> {
        let ((running, ended), watched) = (mpsc::channel(), monitor.clone());
        let (began, mut earlier) = (Instant::now(), VecDeque::new());
        let mut report = move || {
            let (mut report, time) = (watched.report(), began.elapsed());
            earlier.push_front((time, report.records));
            earlier.truncate(REPORTS_IN_RATE + 1);
            let (then, records) = earlier[earlier.len() - 1];
            report.rate =
                (report.records - records) as f64 / (time - then).max(EVERY).as_secs_f64();
            // A full disk fails the next commit, which says so.
            let _ = write(&file, &report);
        };
        report();
        let thread = std::thread::Builder::new().spawn(move || {
            while ended.recv_timeout(EVERY) == Err(RecvTimeoutError::Timeout) {
                report();
            }
            report();
        })?;
        let running = Some((running, thread));
        Ok(Self { monitor, running })
    }
}

impl Drop for Reporter {
    /// The thread shares the lock on the name, so it has to end first.
    fn drop(&mut self) {
        self.monitor.end(End::Stopped);
        if let Some((running, thread)) = self.running.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}
