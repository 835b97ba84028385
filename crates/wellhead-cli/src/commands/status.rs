//! `wellhead status`.

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};
use wellhead::Timestamp;
use wellhead::state::{JobStatus, statuses};
use wellhead::status::Report;
use wellhead::system::now;

use crate::Failure;
use crate::arguments::duration;
use crate::health::{Health, commit_held_by, health_of};
use crate::table::{columns, print, printable, span, time};

const EXAMPLES: &str = "\
Examples:
  wellhead status jobs.db --watch
  wellhead status jobs.db orders --stalled-after 10m >/dev/null || echo 'orders is not well'

Exit codes:
  0 each job runs, or has finished     1 an error     2 wrong arguments
  3 a job is stopped, failed, killed or overdue       4 a job is stalled";

const WATCH_EVERY: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct StatusArguments {
    /// The state file
    file: PathBuf,
    /// Show only the job with this name
    name: Option<String>,
    /// Print a line of JSON for each job
    #[arg(long)]
    json: bool,
    /// Show it again each second, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// A job is stalled once something has held it up for this long
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = duration)]
    stalled_after: Duration,
    /// A job that has finished is overdue once it has not run for this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    overdue_after: Option<Duration>,
}

/// One job, as it is shown.
struct Shown<'a> {
    job: &'a JobStatus,
    health: Health,
    /// The report, if it is that of a run which is going on.
    live: Option<&'a Report>,
    now: Timestamp,
}

impl Shown<'_> {
    fn watermark(&self) -> Timestamp {
        let live = self.live.and_then(|it| it.watermark.as_ref());
        live.map_or(self.job.stored_watermark, |least| least.what.0)
    }

    fn ago(&self, then: Timestamp) -> String {
        format!("{}, {} ago", time(then), span(self.now.since(then)))
    }

    fn lines(&self) -> Vec<String> {
        let (report, mut rows) = (self.job.report.as_ref(), Vec::new());
        let mut add = |head: &str, text: String| rows.push([format!("  {head}"), text]);
        add("source", self.job.source.clone());
        if let Health::Stalled(why) = &self.health {
            add("stalled", why.clone());
        }
        match (self.live, report) {
            (Some(live), _) => {
                add(
                    "process",
                    format!("{}, since {}", live.process, self.ago(live.started)),
                );
                add(
                    "rate",
                    format!(
                        "{:.1} records a second, {} in this run",
                        live.rate,
                        HumanCount(live.records)
                    ),
                );
                add(
                    "backlog",
                    live.backlog
                        .map_or("-".into(), |it| HumanBytes(it).to_string()),
                );
            }
            (None, Some(last)) => add("last ran", self.ago(last.time)),
            (None, None) => {}
        }
        let held = self.live.and_then(|it| it.watermark.as_ref()).map(|least| {
            format!(
                ", held by {:?} for {}",
                least.what.1,
                span(self.now.since(least.time))
            )
        });
        add(
            "watermark",
            time(self.watermark()) + &held.unwrap_or_default(),
        );
        let last_commit = report.and_then(|it| it.last_commit);
        add(
            "last commit",
            last_commit.map_or("-".into(), |it| self.ago(it)),
        );
        if let Some(held) = self.live.and_then(commit_held_by) {
            add(
                "next commit",
                format!(
                    "has waited {} for {}",
                    span(self.now.since(held.time)),
                    held.what.text
                ),
            );
        }
        let error = report.and_then(|it| it.last_error.as_ref());
        add(
            "last error",
            error.map_or("-".into(), |it| {
                format!("{}: {}", self.ago(it.time), it.what)
            }),
        );
        let head = printable(&format!("{}: {}", self.job.name, self.health.word()));
        std::iter::once(head).chain(columns(rows)).collect()
    }

    fn json(&self) -> Value {
        let seconds = |it: Timestamp| (it > Timestamp::MIN).then(|| it.micros() as f64 / 1e6);
        let (report, live) = (self.job.report.as_ref(), self.live);
        json!({
            "name": self.job.name,
            "source": self.job.source,
            "status": self.health.word(),
            "stalled": match &self.health { Health::Stalled(why) => Some(why), _ => None },
            "reported": report.and_then(|it| seconds(it.time)),
            "process": live.map(|it| it.process),
            "records": report.map(|it| it.records),
            "records_per_second": live.map(|it| it.rate),
            "backlog_bytes": live.and_then(|it| it.backlog),
            "watermark": seconds(self.watermark()),
            "watermark_held_by": live.and_then(|it| it.watermark.as_ref()).map(|least| {
                json!({"name": least.what.1, "since": seconds(least.time)})
            }),
            "last_commit": report.and_then(|it| it.last_commit).and_then(seconds),
            "commit_held_by": live.and_then(commit_held_by).map(|held| {
                json!({"name": held.what.name, "since": seconds(held.time), "text": held.what.text})
            }),
            "last_error": report.and_then(|it| it.last_error.as_ref()).map(|error| {
                json!({"time": seconds(error.time), "text": error.what})
            }),
        })
    }
}

/// Gives the lines and the exit code.
fn look(arguments: &StatusArguments) -> Result<(Vec<String>, u8), Failure> {
    let (StatusArguments { file, name, .. }, mut jobs) = (arguments, statuses(&arguments.file)?);
    jobs.retain(|job| name.as_ref().is_none_or(|name| job.name == *name));
    if jobs.is_empty() {
        let which = name
            .as_ref()
            .map_or("any name".into(), |it| format!("the name {it:?}"));
        return Err(Failure::Other(format!(
            "the state file {file:?} has nothing under {which}"
        )));
    }
    let (now, mut lines, mut codes) = (now(), Vec::new(), Vec::new());
    for job in &jobs {
        let shown = Shown {
            job,
            health: health_of(
                job,
                now,
                arguments.stalled_after,
                arguments.overdue_after.unwrap_or(Duration::MAX),
            ),
            live: (job.report.as_ref()).filter(|it| job.is_running && it.end.is_none()),
            now,
        };
        match arguments.json {
            true => lines.push(shown.json().to_string()),
            false => lines.extend(shown.lines()),
        }
        codes.extend(shown.health.exit_code());
    }
    Ok((lines, codes.into_iter().min().unwrap_or(0)))
}

pub(crate) fn run(arguments: &StatusArguments) -> Result<u8, Failure> {
    loop {
        let (mut lines, code) = look(arguments)?;
        match (arguments.watch && !arguments.json, stdout().is_terminal()) {
            (true, true) => lines[0].insert_str(0, CLEAR_SCREEN),
            (true, false) => lines.push(String::new()),
            (false, _) => {}
        }
        match print(&lines) {
            Ok(()) if arguments.watch => {}
            Err(failure) if !failure.is_closed_pipe() => return Err(failure),
            // The code is the job's, however much of the output was read.
            _ => return Ok(code),
        }
        std::thread::sleep(WATCH_EVERY);
    }
}
