//! `wellhead watch`.

use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use serde_json::json;
use wellhead::driver::{Found, Stop};
use wellhead::files::FileMetadata;
use wellhead::read::CheckpointMark;
use wellhead::status::Monitor;
use wellhead::watch::{Dedup, Termination, TerminationCondition, WatchSpec};
use wellhead::{Result, Timestamp};

use crate::arguments::{Retention, WatchArguments};
use crate::ending::Ending;
use crate::files::{Files, NothingHeld};
use crate::job::Job;
use crate::{Failure, exec, output, terminal};

/// Unlike `after_time_since_new_output`, it counts from the start when there has been no output.
struct Idle(Duration);

impl TerminationCondition<Vec<u8>> for Idle {
    fn for_new_input(&self, now: Timestamp, _: &Vec<u8>) -> Result<Vec<u8>> {
        now.micros().encode()
    }

    fn on_seen_new_output(&self, now: Timestamp, _: &[u8]) -> Result<Vec<u8>> {
        now.micros().encode()
    }

    fn can_stop_polling(&self, now: Timestamp, state: &[u8]) -> Result<bool> {
        Ok(now.since(Timestamp::from_micros(i64::decode(state)?)) > self.0)
    }
}

fn spec_of(arguments: &WatchArguments) -> WatchSpec<Vec<u8>> {
    let conditions = [
        (arguments.polls.or(arguments.once.then_some(1))).map(Termination::AfterIterations),
        arguments.total.map(Termination::after_total_of),
        arguments
            .idle
            .map(|limit| Termination::Custom(Box::new(Idle(limit)))),
    ];
    WatchSpec {
        termination: conditions
            .into_iter()
            .flatten()
            .fold(Termination::Never, |a, b| a | b),
        dedup: match arguments.retention {
            Retention::All => Dedup::AllKeys,
            Retention::Listed => Dedup::WhileListed,
        },
        max_bytes: usize::MAX,
        ..WatchSpec::every(arguments.interval)
    }
}

/// Hands the files of each round to the user.
struct Delivery<'a> {
    arguments: &'a WatchArguments,
    ending: Ending,
    stop: Stop,
    monitor: &'a Monitor,
    polls: u64,
    done: usize,
    /// The files whose program failed in the latest round.
    failing: usize,
    warned_of_newline: bool,
}

impl Delivery<'_> {
    fn handle(&mut self, found: &mut Found<'_, Files>) -> Result<(), Failure> {
        let mut files: Vec<_> = found
            .outputs()
            .iter()
            .map(|o| &o.value)
            .enumerate()
            .collect();
        files.sort_unstable_by_key(|(_, file)| file.path.as_os_str());
        (self.polls, self.failing) = (self.polls + 1, 0);
        if !files.is_empty() {
            terminal::clear_status();
        }
        if self.arguments.exec.is_empty() {
            self.print(&files).map_err(Failure::Output)?;
        } else {
            self.execute(&files, found)?;
        }
        if self.failing == 0 {
            self.monitor.note_failing(None);
        }
        if !self.arguments.quiet {
            let Self {
                done,
                polls,
                failing,
                ..
            } = self;
            let failing = if *failing > 0 {
                format!(", failing: {failing}")
            } else {
                String::new()
            };
            terminal::show_status(format_args!(
                "Watching. Files: {done}{failing}, polls: {polls}"
            ));
        }
        Ok(())
    }

    fn print(&mut self, files: &[(usize, &FileMetadata)]) -> io::Result<()> {
        let mut output = BufWriter::new(io::stdout().lock());
        for (_, file) in files {
            let path = file.path.as_os_str().as_bytes();
            if self.arguments.json {
                let text = file.path.to_string_lossy();
                let mut line =
                    json!({"path": text, "size": file.size, "modified": file.modified_seconds});
                if file.path.to_str().is_none() {
                    line["path_hex"] = crate::hex(path).into();
                }
                writeln!(output, "{line}")?;
                continue;
            }
            if !self.arguments.null && path.contains(&b'\n') && !self.warned_of_newline {
                self.warned_of_newline = true;
                log::warn!(
                    "{:?} has a newline in its name. Use -0 or --json.",
                    file.path
                );
            }
            output.write_all(path)?;
            output.write_all(if self.arguments.null { b"\0" } else { b"\n" })?;
        }
        // The round is committed only after this.
        output.flush()?;
        self.done += files.len();
        Ok(())
    }

    fn execute(
        &mut self,
        files: &[(usize, &FileMetadata)],
        found: &mut Found<'_, Files>,
    ) -> Result<(), Failure> {
        let is_ending = || self.ending.exit_code().is_some() || self.stop.is_requested();
        for &(index, file) in files {
            if is_ending() {
                found.put_back_rest();
                break;
            }
            let status = exec::run(&self.arguments.exec, &file.path)?;
            if status.success() {
                found.commit(index)?;
                self.done += 1;
                continue;
            }
            found.put_back_rest();
            if !is_ending() {
                self.failing += 1;
                let what = format!(
                    "{:?} is not done, and will be tried again: its program ended with {status}",
                    file.path
                );
                log::warn!("{what}");
                self.monitor.note_error(&what);
                self.monitor
                    .note_failing(Some(file.path.display().to_string()));
            }
        }
        Ok(())
    }
}

pub(crate) fn run(arguments: &WatchArguments) -> Result<u8, Failure> {
    exec::check(&arguments.exec)?;
    if arguments.exec.is_empty() {
        output::prepare(arguments.files.kept.state.is_some(), arguments.null)?;
    }
    let job = Job::new("watch", &arguments.files)?;
    let files = Files::new(&job, arguments)?;
    let Job {
        pattern,
        driver,
        ending,
        ..
    } = job;
    let mut delivery = Delivery {
        arguments,
        ending,
        stop: driver.stop(),
        monitor: driver.monitor(),
        polls: 0,
        done: 0,
        failing: 0,
        warned_of_newline: false,
    };
    let mut outcome = Ok(());
    let watched = driver.watch(
        &files,
        &[pattern],
        &spec_of(arguments),
        &NothingHeld,
        |found| {
            if let Err(failure) = delivery.handle(found) {
                failure.report_to(driver.monitor());
                outcome = Err(failure);
                found.put_back_rest();
                delivery.stop.request();
            }
            Ok(())
        },
    );
    outcome.and(watched.map_err(Failure::from))?;
    Ok(delivery
        .ending
        .exit_code()
        .unwrap_or(u8::from(delivery.failing > 0)))
}
