//! `wellhead tail`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;

use serde_json::json;
use wellhead::driver::ReadOptions;
use wellhead::files::Glob;
use wellhead::read::UnboundedSource;
use wellhead::tail::{Line, LineTime, TailFiles};
use wellhead::{Error, ErrorKind, Timestamped};

use crate::arguments::TailArguments;
use crate::job::{Job, resolved, usage};
use crate::{Failure, terminal};

/// What can be wrong with a line.
const FLAWS: [&str; 3] = [
    "cut at --max-line-bytes",
    "printed with invalid bytes replaced",
    "given the time of the line before",
];

fn source_of(job: &Job, arguments: &TailArguments) -> TailFiles {
    // The tailer finds out by itself whether a plain name is a folder's, which may change.
    let is_plain = Glob::escape(&job.pattern) == job.pattern;
    let mut source = TailFiles::new(if is_plain {
        job.pattern.clone()
    } else {
        resolved(&job.pattern)
    });
    source.selection = job.selection.clone();
    (source.from_end, source.follow) = (arguments.start == "end", !arguments.once);
    source.encoding = (!arguments.raw).then(|| arguments.encoding.clone());
    source.strict = arguments.errors == "strict";
    source.max_line_bytes = arguments.max_line_bytes;
    source
        .multiline_start
        .clone_from(&arguments.multiline_start);
    source.multiline_timeout = arguments.multiline_timeout;
    source.time = arguments.timestamp_format.as_ref().map(|format| {
        let mut time = LineTime::new(format);
        (time.pattern, time.zone) = (
            arguments.timestamp_pattern.clone(),
            arguments.timezone.clone(),
        );
        time
    });
    source
}

fn print(records: &[Timestamped<Line>], arguments: &TailArguments) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    for Timestamped {
        value: line,
        timestamp,
    } in records
    {
        if arguments.json {
            let mut fields = json!({
                "path": line.path.to_string_lossy(),
                "offset": line.offset,
                "time": timestamp.micros() as f64 / 1e6,
                "text": String::from_utf8_lossy(&line.text),
            });
            if line.path.to_str().is_none() {
                fields["path_hex"] = crate::hex(line.path.as_os_str().as_bytes()).into();
            }
            writeln!(output, "{fields}")?;
        } else {
            output.write_all(&line.text)?;
            output.write_all(if arguments.null { b"\0" } else { b"\n" })?;
        }
    }
    // The batch is committed only after this.
    output.flush()
}

/// Counts flawed lines, and names the first of each kind.
fn count_flaws(counts: &mut [usize; 3], line: &Line) {
    let flaws = [line.is_cut, line.has_replacements, line.lacks_time];
    for ((count, what), _) in counts
        .iter_mut()
        .zip(FLAWS)
        .zip(flaws)
        .filter(|(_, has)| *has)
    {
        *count += 1;
        if *count == 1 {
            log::warn!(
                "The line at byte {} of {:?} was {what}.",
                line.offset,
                line.path
            );
        }
    }
}

pub(crate) fn run(arguments: &TailArguments) -> Result<u8, Failure> {
    let job = Job::new(&arguments.files)?;
    let source = source_of(&job, arguments);
    source.validate().map_err(usage)?;
    let mut options = ReadOptions::default();
    options.limits.poll_interval = arguments.interval;
    (options.max_num_records, options.max_read_time) = (arguments.records, arguments.total);

    // On one terminal, the lines themselves show the progress.
    let shows_status = !arguments.quiet && !io::stdout().is_terminal();
    let (mut printed, mut flawed, mut output_error) = (0, [0; 3], None);
    let outcome = job.driver.read(source, options, |batch| {
        if !batch.records.is_empty() {
            terminal::clear_status();
        }
        if let Err(error) = print(&batch.records, arguments) {
            output_error = Some(error);
            return Err(Error::new(
                ErrorKind::UserCode,
                "the output cannot be written",
            ));
        }
        printed += batch.records.len();
        for record in &batch.records {
            count_flaws(&mut flawed, &record.value);
        }
        if shows_status {
            terminal::show_status(format_args!("Following. Records: {printed}"));
        }
        Ok(())
    });
    for (count, what) in flawed
        .into_iter()
        .zip(FLAWS)
        .filter(|&(count, _)| count > 1)
    {
        log::warn!("In all, {count} lines were {what}.");
    }
    output_error.map_or(outcome.map_err(Failure::from), |error| {
        Err(Failure::Output(error))
    })?;
    Ok(job.ending.exit_code().unwrap_or(0))
}
