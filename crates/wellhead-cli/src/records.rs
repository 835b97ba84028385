//! Prints the records of a source.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::time::Duration;

use wellhead::driver::{Driver, ReadOptions};
use wellhead::read::{Record, UnboundedSource};
use wellhead::{Error, ErrorKind, Timestamped};

use crate::arguments::ReadArguments;
use crate::ending::Ending;
use crate::job::usage;
use crate::{Failure, terminal};

pub(crate) type Output = BufWriter<StdoutLock<'static>>;

/// Reads `source` to its end. A batch is committed only once its output has been flushed.
pub(crate) fn print<S>(
    (driver, ending): (&Driver, &Ending),
    source: S,
    (arguments, interval): (&ReadArguments, Duration),
    mut write: impl FnMut(&mut Output, &Timestamped<Record<S>>) -> io::Result<()>,
) -> Result<(), Failure>
where
    S: UnboundedSource<Reader: Send> + Clone + Send + Sync,
    Record<S>: Send,
{
    source.validate().map_err(usage)?;
    let mut options = ReadOptions::default();
    options.limits.poll_interval = interval;
    (options.max_num_records, options.max_read_time) = (arguments.records, arguments.total);

    // On one terminal, the records themselves show the progress.
    let shows_status = !arguments.quiet && !io::stdout().is_terminal();
    let mut output = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let (mut printed, mut output_error) = (0, None);
    ending.set_starting(true);
    let outcome = driver.read(source, options, |batch| {
        ending.set_starting(false);
        if !batch.records.is_empty() {
            terminal::clear_status();
        }
        let written = batch
            .records
            .iter()
            .try_for_each(|record| write(&mut output, record));
        if let Err(error) = written.and_then(|()| output.flush()) {
            output_error = Some(error);
            return Err(Error::new(
                ErrorKind::UserCode,
                "the output cannot be written",
            ));
        }
        printed += batch.records.len();
        if shows_status {
            terminal::show_status(format_args!("Following. Records: {printed}"));
        }
        Ok(())
    });
    output_error.map_or(outcome.map_err(Failure::from), |error| {
        Err(Failure::Output(error))
    })
}
