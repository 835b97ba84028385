//! The command line.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::commands::state;

const EXAMPLES: &str = "\
Examples:
  wellhead watch 'inbox/*.csv'
  wellhead watch 'inbox/*.csv' --state jobs.db --once --exec ./load.sh
  wellhead read 'inbox/*.csv' --schema user:str,amount:float
  wellhead tail '/var/log/app/*.log' --state jobs.db --name logs
  wellhead kafka orders --brokers 127.0.0.1:19092
  wellhead status jobs.db";

const WATCH_EXAMPLES: &str = "\
Examples:
  Print each new file until Ctrl-C:
    wellhead watch 'inbox/*.csv'
  From cron, load the files that no earlier run has loaded:
    wellhead watch 'inbox/*.csv' --state jobs.db --once --exec ./load.sh --from {}
  Wait for uploads to finish, in a bucket:
    wellhead watch 's3://bucket/in/*' --marker _SUCCESS
  Follow a whole tree until it has been quiet for five minutes:
    wellhead watch 'logs/**.gz' --interval 10s --idle 5m --json

Exit codes:
  0 it ended, or its reader has gone     1 an error, or a file whose program failed
  2 wrong arguments                      130, 143 stopped by SIGINT, SIGTERM";

const TAIL_EXAMPLES: &str = "\
Examples:
  Follow new lines until Ctrl-C:
    wellhead tail '/var/log/app/*.log' --start end
  From cron, pass on the lines that no earlier run has:
    wellhead tail app.log --state jobs.db --once --exec ./ship.sh
  Keep stack traces together:
    wellhead tail app.log --multiline-start '\\d{4}-' --json";

/// Watches for files, reads their rows, follows logs, reads Kafka, and looks after state files.
#[derive(Debug, Parser)]
#[command(name = "wellhead", bin_name = "wellhead", version, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Print each new file that matches a pattern, or run a program on it
    #[command(after_help = WATCH_EXAMPLES)]
    Watch(Box<WatchArguments>),
    /// Print the rows of each file that arrives, as JSON lines
    Read(Box<crate::commands::read::RowArguments>),
    /// Print each line of the files that match a pattern, through their rotations
    #[command(after_help = TAIL_EXAMPLES)]
    Tail(Box<TailArguments>),
    /// Print the records of Kafka topics
    #[cfg(feature = "kafka")]
    Kafka(Box<crate::commands::kafka::KafkaArguments>),
    /// Show how each job of a state file is doing, and what holds it back
    Status(crate::commands::status::StatusArguments),
    /// Show, rewind, copy or reset what a state file holds
    #[command(subcommand, after_help = state::EXAMPLES)]
    State(state::StateCommand),
}

#[derive(Debug, Args)]
pub(crate) struct StateArguments {
    /// Keep the progress in this state file, and carry on from earlier runs
    #[arg(long, value_name = "FILE")]
    pub(crate) state: Option<PathBuf>,
    /// The name to use in the state file
    #[arg(long, default_value = "default", requires = "state", value_parser = name)]
    pub(crate) name: String,
    /// Serve Prometheus's /metrics at this port of 127.0.0.1, or at IP:PORT
    #[arg(long, value_name = "PORT", value_parser = metrics_address)]
    pub(crate) metrics: Option<SocketAddr>,
}

/// When a read ends, and where its records go.
#[derive(Debug, Args)]
pub(crate) struct ReadArguments {
    /// Stop when all that is there has been read
    #[arg(long, help_heading = "Stopping")]
    pub(crate) once: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N", help_heading = "Stopping")]
    pub(crate) records: Option<usize>,
    /// Stop after this long
    #[arg(long = "for", value_name = "TIME", value_parser = duration, help_heading = "Stopping")]
    pub(crate) total: Option<Duration>,
    /// Hand each batch to a program's standard input, with no shell. It takes the rest of the line.
    /// A batch is done only when the program succeeds
    #[arg(long, num_args = 1.., allow_hyphen_values = true, value_name = "PROGRAM", help_heading = "Output")]
    pub(crate) exec: Vec<OsString>,
    /// Show no status line
    #[arg(short, long, help_heading = "Output")]
    pub(crate) quiet: bool,
}

/// Which files, and where to keep the progress.
#[derive(Debug, Args)]
pub(crate) struct FileArguments {
    /// A folder, or a pattern in quotes: * within a name, ** across folders, ? and [a-c]
    #[arg(required = true, value_name = "PATTERN")]
    pub(crate) patterns: Vec<OsString>,
    #[command(flatten)]
    pub(crate) kept: StateArguments,
    /// Take only files that match this, or another --include. Without a slash it matches a name
    #[arg(long, value_name = "PATTERN")]
    pub(crate) include: Vec<OsString>,
    /// Leave out the files and folders that match this
    #[arg(long, value_name = "PATTERN")]
    pub(crate) exclude: Vec<OsString>,
    /// Match the last part of the pattern in subfolders too
    #[arg(short, long)]
    pub(crate) recursive: bool,
    /// Leave out hidden and temporary names, such as .a, _a and a.tmp
    #[arg(long)]
    pub(crate) skip_temporary: bool,
}

/// What shows that a file is complete.
#[derive(Debug, Args)]
pub(crate) struct SettleArguments {
    /// Wait until a file has been still for this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub(crate) settle: Option<Duration>,
    /// Wait until a file's folder has a file of this name, such as _SUCCESS
    #[arg(long, value_name = "NAME", conflicts_with = "settle")]
    pub(crate) marker: Option<OsString>,
}

#[derive(Debug, Args)]
pub(crate) struct TailArguments {
    #[command(flatten)]
    pub(crate) files: FileArguments,
    /// The pause after all files have been read: seconds, or such as 500ms
    #[arg(long, default_value = "250ms", value_name = "TIME", value_parser = duration)]
    pub(crate) interval: Duration,
    /// With "end", a first run leaves out what the files already hold
    #[arg(long, default_value = "beginning", value_parser = ["beginning", "end"])]
    pub(crate) start: String,

    /// Read the logs of containers, in CRI's or Docker's format, and print what the program wrote
    #[arg(long, help_heading = "Lines")]
    pub(crate) container_logs: bool,
    /// The encoding of files without a byte-order mark
    #[arg(long, default_value = "utf-8", help_heading = "Lines")]
    pub(crate) encoding: String,
    /// Pass the bytes on as they are
    #[arg(long, conflicts_with_all = ["encoding", "errors", "json"], help_heading = "Lines")]
    pub(crate) raw: bool,
    /// Whether invalid bytes become U+FFFD, or are an error
    #[arg(long, default_value = "replace", value_parser = ["replace", "strict"], help_heading = "Lines")]
    pub(crate) errors: String,
    /// Cut a longer record
    #[arg(long, default_value_t = 10 << 20, value_name = "N", help_heading = "Lines")]
    pub(crate) max_line_bytes: usize,
    /// A regular expression for the start of a record. Other lines belong to the record before
    #[arg(long, value_name = "REGEX", help_heading = "Lines")]
    pub(crate) multiline_start: Option<String>,
    /// How long a file has to be still before its last such record is printed
    #[arg(long, default_value = "2s", value_name = "TIME", value_parser = duration, help_heading = "Lines")]
    pub(crate) multiline_timeout: Duration,
    /// How long a file has to be still before a last line with no ending is printed. By default that
    /// takes a rotation, or --once with no --state
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Lines")]
    pub(crate) line_ending_timeout: Option<Duration>,
    /// Parse the time for --json: iso8601, container, or a strptime format for the start of the line
    #[arg(long, value_name = "FORMAT", help_heading = "Lines")]
    pub(crate) timestamp_format: Option<String>,
    /// A regular expression whose first group is the text to parse instead
    #[arg(
        long,
        value_name = "REGEX",
        requires = "timestamp_format",
        help_heading = "Lines"
    )]
    pub(crate) timestamp_pattern: Option<String>,
    /// The zone of times that name none
    #[arg(
        long,
        default_value = "UTC",
        value_name = "ZONE",
        requires = "timestamp_format",
        help_heading = "Lines"
    )]
    pub(crate) timezone: String,

    #[command(flatten)]
    pub(crate) read: ReadArguments,

    /// End each record with NUL
    #[arg(short = '0', long, conflicts_with = "json", help_heading = "Output")]
    pub(crate) null: bool,
    /// Print a line of JSON for each record, with its path, offset and time
    #[arg(long, help_heading = "Output")]
    pub(crate) json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct WatchArguments {
    #[command(flatten)]
    pub(crate) files: FileArguments,
    /// The pause between polls: seconds, or such as 500ms, 2m or 1h
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = duration)]
    pub(crate) interval: Duration,
    #[command(flatten)]
    pub(crate) complete: SettleArguments,
    /// Take a file as new again when its modification time, size or ETag changes
    #[arg(long)]
    pub(crate) updates: bool,
    /// Which files to remember
    #[arg(long, value_enum, default_value_t = Retention::All)]
    pub(crate) retention: Retention,

    /// Poll once
    #[arg(long, conflicts_with = "polls", help_heading = "Stopping")]
    pub(crate) once: bool,
    /// Stop after this many polls
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Stopping")]
    pub(crate) polls: Option<u64>,
    /// Stop at the first poll after this long
    #[arg(long = "for", value_name = "TIME", value_parser = duration, help_heading = "Stopping")]
    pub(crate) total: Option<Duration>,
    /// Stop at the first poll after this long without a new file
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Stopping")]
    pub(crate) idle: Option<Duration>,

    /// End each path with NUL, for xargs -0
    #[arg(short = '0', long, group = "output", help_heading = "Output")]
    pub(crate) null: bool,
    /// Print a line of JSON for each file
    #[arg(long, group = "output", help_heading = "Output")]
    pub(crate) json: bool,
    /// Run a program on each file, with no shell. It takes the rest of the line. The path replaces
    /// an argument {}, or is added last. A file is done only when the program succeeds
    #[arg(long, group = "output", num_args = 1.., allow_hyphen_values = true, value_name = "PROGRAM", help_heading = "Output")]
    pub(crate) exec: Vec<OsString>,
    /// Show no status line
    #[arg(short, long, help_heading = "Output")]
    pub(crate) quiet: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Retention {
    /// Every file
    All,
    /// Those that are still there. One that comes back, or another of the same name, is new
    Listed,
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or_else(|| "give seconds, or a time such as 500ms, 2m or 1h".to_owned())
}

fn metrics_address(text: &str) -> Result<SocketAddr, String> {
    wellhead::status::metrics_address(text).map_err(|error| error.to_string())
}

fn name(text: &str) -> Result<String, &'static str> {
    match text.is_empty() || text.contains(char::is_control) {
        true => Err("a name is printable text, and not empty"),
        false => Ok(text.to_owned()),
    }
}
