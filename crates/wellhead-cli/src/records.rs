//! Prints the records of a source, or hands them to a program.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use wellhead::driver::{Driver, ReadOptions};
use wellhead::read::{Record, UnboundedSource};
use wellhead::status::End;
use wellhead::{Error, ErrorKind, Timestamped};

use crate::arguments::ReadArguments;
use crate::ending::Ending;
use crate::job::usage;
use crate::{Failure, exec, output, terminal};

/// About how many bytes are written at a time.
const BLOCK: usize = 64 << 10;
/// The first and the longest pause before a program gets a batch again.
const PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(30));

/// Writes whole records in each call, so that a kill between two leaves no half of one.
fn write_batch<R>(
    records: &[R],
    (mut file, block): (&File, &mut Vec<u8>),
    format: &mut impl FnMut(&mut Vec<u8>, &R) -> io::Result<()>,
) -> io::Result<()> {
    block.clear();
    for record in records {
        format(block, record)?;
        if block.len() >= BLOCK {
            file.write_all(block)?;
            block.clear();
        }
    }
    file.write_all(block)
}

/// The most bytes of records that are printed between two commits. Larger batches gain nothing
/// unless each starts a program.
const PRINTED_BATCH: usize = 32 << 20;

/// One run of `read`, `tail` or `kafka`.
pub(crate) struct Reading<'a> {
    pub(crate) driver: &'a Driver,
    pub(crate) ending: &'a Ending,
    pub(crate) arguments: &'a ReadArguments,
    pub(crate) interval: Duration,
    /// Whether it carries on from an earlier run.
    pub(crate) resumes: bool,
    pub(crate) ends_with_nul: bool,
    pub(crate) joined: Joined,
}

/// A source may join the records that are only printed, which saves the cost of each.
#[derive(Default)]
pub(crate) struct Joined {
    /// The most further ones that a record holds, if there is such a limit.
    pub(crate) most: usize,
    /// How many further ones were printed and have yet to be counted.
    printed: Cell<usize>,
}

impl Joined {
    pub(crate) fn is_possible(arguments: &ReadArguments) -> bool {
        arguments.records.is_none() && arguments.exec.is_empty()
    }

    pub(crate) fn count(&self, further: usize) {
        self.printed.update(|count| count + further);
    }
}

impl Reading<'_> {
    /// Reads `source` to its end. A batch is committed only once it has been written, or its program
    /// has succeeded.
    pub(crate) fn run<S>(
        &self,
        source: S,
        mut format: impl FnMut(&mut Vec<u8>, &Timestamped<Record<S>>) -> io::Result<()>,
    ) -> Result<(), Failure>
    where
        S: UnboundedSource<Reader: Send> + Clone + Send + Sync,
        Record<S>: Send,
    {
        source.validate().map_err(usage)?;
        let (arguments, mut options) = (self.arguments, ReadOptions::default());
        options.limits.poll_interval = self.interval;
        options.limits.max_records /= 1 + self.joined.most;
        if arguments.exec.is_empty() {
            options.limits.max_bytes = PRINTED_BATCH;
        }
        (options.max_num_records, options.max_read_time) = (arguments.records, arguments.total);
        let printed_to = arguments
            .exec
            .is_empty()
            .then(|| self.open_output())
            .transpose()?;

        // On one terminal, the records themselves show the progress.
        let shows_status = !arguments.quiet && !io::stdout().is_terminal();
        let (mut block, mut done, mut stopped) = (Vec::with_capacity(2 * BLOCK), 0, None);
        let (monitor, mut progress) = (self.driver.monitor(), terminal::Progress::default());
        self.ending.set_starting(true);
        let outcome = self.driver.read(source, options, |batch| {
            self.ending.set_starting(false);
            if !batch.records.is_empty() {
                terminal::clear_status();
                let mut write =
                    |file: &File| write_batch(&batch.records, (file, &mut block), &mut format);
                let handed = match &printed_to {
                    Some(output) => write(output).map_err(Failure::Output),
                    None => self.execute(write),
                };
                if let Err(failure) = handed {
                    match self.ending.exit_code() {
                        Some(_) => monitor.end(End::Stopped),
                        None => failure.report_to(monitor),
                    }
                    stopped = Some(failure);
                    return Err(Error::new(ErrorKind::UserCode, "the batch is not done"));
                }
            }
            let further = self.joined.printed.take();
            monitor.count("records", further as u64);
            done += batch.records.len() + further;
            if shows_status {
                progress.show(done, monitor.backlog().unwrap_or(0));
            }
            Ok(())
        });
        match stopped {
            // Ctrl-C reaches the program too.
            Some(Failure::Other(_)) if self.ending.exit_code().is_some() => Ok(()),
            Some(failure) => Err(failure),
            None => Ok(outcome?),
        }
    }

    /// Standard output, without the buffer that would divide a write at a newline.
    fn open_output(&self) -> Result<File, Failure> {
        output::prepare(self.resumes, self.ends_with_nul)?;
        let output = io::stdout().as_fd().try_clone_to_owned();
        output.map(File::from).map_err(Failure::Output)
    }

    /// Runs the program on one batch until it succeeds, or once if the read is to end.
    ///
    /// Its input is a file that is whole before it starts. A pipe would end in mid-record if this
    /// process were killed, and the program could not tell that from the batch's end.
    fn execute(&self, write: impl FnOnce(&File) -> io::Result<()>) -> Result<(), Failure> {
        let unkept =
            |error: io::Error| Failure::Other(format!("cannot keep a batch for --exec: {error}"));
        let batch = memfd_create("wellhead-batch", MemfdFlags::CLOEXEC)
            .map_err(|error| unkept(error.into()))?;
        let mut batch = File::from(batch);
        write(&batch).map_err(unkept)?;
        let ReadArguments {
            once,
            records,
            total,
            exec,
            ..
        } = self.arguments;
        let (is_bounded, mut pause) = (*once || records.is_some() || total.is_some(), PAUSES.0);
        let is_ending = || self.ending.exit_code().is_some() || self.driver.stop().is_requested();
        loop {
            let input = batch
                .rewind()
                .and_then(|()| batch.try_clone())
                .map_err(unkept)?;
            let status = exec::run_with_input(exec, input)?;
            (self.driver.monitor()).note_failing((!status.success()).then(|| "--exec".into()));
            if status.success() {
                return Ok(());
            }
            let what = format!("A batch is not done: its program ended with {status}.");
            self.driver.monitor().note_error(&what);
            let again = Instant::now() + pause;
            if !is_bounded && !is_ending() {
                log::warn!("{what} It is tried again in {pause:?}.");
            }
            while !is_bounded && !is_ending() && Instant::now() < again {
                std::thread::sleep(PAUSES.0 / 4);
            }
            if is_bounded || is_ending() {
                return Err(Failure::Other(format!("{what} It was not committed.")));
            }
            pause = PAUSES.1.min(2 * pause);
        }
    }
}
