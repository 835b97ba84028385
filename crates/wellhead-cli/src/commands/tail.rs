//! `wellhead tail`.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use wellhead::Timestamped;
use wellhead::files::{Glob, resolved};
use wellhead::tail::{Line, LineTime, TailFiles};

use crate::Failure;
use crate::arguments::TailArguments;
use crate::job::Job;
use crate::records::{Joined, Reading};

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
    (source.from_end, source.follow) = (arguments.start == "end", !arguments.read.once);
    source.encoding = (!arguments.raw).then(|| arguments.encoding.clone());
    source.container_logs = arguments.container_logs;
    source.strict = arguments.errors == "strict";
    let joins_lines = arguments.multiline_start.is_some() || arguments.container_logs;
    source.gives_runs =
        Joined::is_possible(&arguments.read) && !(arguments.json || arguments.null || joins_lines);
    source.max_line_bytes = arguments.max_line_bytes;
    source
        .multiline_start
        .clone_from(&arguments.multiline_start);
    source.multiline_timeout = arguments.multiline_timeout;
    // No later run could give the rest of a line.
    let is_only_run = arguments.read.once && arguments.files.kept.state.is_none();
    source.line_ending_timeout =
        (arguments.line_ending_timeout).or(is_only_run.then_some(Duration::ZERO));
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

fn write(
    output: &mut Vec<u8>,
    record: &Timestamped<Line>,
    arguments: &TailArguments,
) -> io::Result<()> {
    let line = &record.value;
    if !arguments.json {
        output.write_all(&line.text)?;
        return output.write_all(if arguments.null { b"\0" } else { b"\n" });
    }
    let mut fields = json!({
        "path": line.path.to_string_lossy(),
        "offset": line.offset,
        "time": record.timestamp.micros() as f64 / 1e6,
        "text": String::from_utf8_lossy(&line.text),
    });
    if line.path.to_str().is_none() {
        fields["path_hex"] = crate::hex(line.path.as_os_str().as_bytes()).into();
    }
    writeln!(output, "{fields}")
}

/// Counts flawed lines, and names the first of each kind.
fn count_flaws(counts: &mut [usize; 3], line: &Line) {
    let flaws = [line.is_cut, line.has_replacements, line.lacks_time];
    if flaws == [false; 3] {
        return;
    }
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
    let job = Job::new("tail", &arguments.files)?;
    let source = source_of(&job, arguments);
    let path = Path::new(OsStr::from_bytes(&job.pattern));
    if Glob::escape(&job.pattern) == job.pattern && matches!(path.try_exists(), Ok(false)) {
        log::warn!("{path:?} does not exist yet.");
    }
    let reading = Reading {
        driver: &job.driver,
        ending: &job.ending,
        arguments: &arguments.read,
        interval: arguments.interval,
        resumes: arguments.files.kept.state.is_some(),
        ends_with_nul: arguments.null,
        joined: Joined::default(),
    };
    let (mut flawed, gives_runs) = ([0; 3], source.gives_runs);
    let outcome = reading.run(source, |output, record| {
        if gives_runs {
            let further = memchr::memchr_iter(b'\n', &record.value.text).count();
            reading.joined.count(further);
        }
        count_flaws(&mut flawed, &record.value);
        write(output, record, arguments)
    });
    for (count, what) in flawed
        .into_iter()
        .zip(FLAWS)
        .filter(|&(count, _)| count > 1)
    {
        log::warn!("In all, {count} lines were {what}.");
    }
    outcome.map(|()| job.ending.exit_code().unwrap_or(0))
}
