//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

const EXAMPLES: &str = "\
Examples:
  wellhead watch 'inbox/*.csv'
  wellhead watch 'inbox/*.csv' --state jobs.db --once --exec ./load.sh
  wellhead state list jobs.db";

const WATCH_EXAMPLES: &str = "\
Examples:
  Print each new file until Ctrl-C:
    wellhead watch 'inbox/*.csv'
  From cron, load the files that no earlier run has loaded:
    wellhead watch 'inbox/*.csv' --state jobs.db --once --exec ./load.sh --from {}
  Follow a whole tree until it has been quiet for five minutes:
    wellhead watch 'logs/**.gz' --interval 10s --idle 5m --json

Exit codes:
  0 it ended, or its output was closed   1 an error, or a file whose program failed
  2 wrong arguments                      130, 143 stopped by SIGINT, SIGTERM";

const STATE_EXAMPLES: &str = "\
Examples:
  wellhead state list jobs.db
  wellhead state show jobs.db orders --json
  wellhead state reset jobs.db orders";

/// Watches for files, and looks after state files.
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
    /// List, show or reset what a state file holds
    #[command(subcommand, after_help = STATE_EXAMPLES)]
    State(StateCommand),
}

#[derive(Debug, Args)]
pub(crate) struct WatchArguments {
    /// A folder, or a pattern in quotes: * within a name, ** across folders, ? and [a-c]
    #[arg(required = true, value_name = "PATTERN")]
    pub(crate) patterns: Vec<OsString>,
    /// Remember the files in this state file, and skip those of earlier runs
    #[arg(long, value_name = "FILE")]
    pub(crate) state: Option<PathBuf>,
    /// The name to use in the state file
    #[arg(long, default_value = "default", requires = "state", value_parser = name)]
    pub(crate) name: String,
    /// The pause between polls: seconds, or such as 500ms, 2m or 1h
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = duration)]
    pub(crate) interval: Duration,
    /// Take a file as new again when its modification time changes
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
    /// Those that are still there. One that comes back is new again
    Listed,
}

#[derive(Debug, Subcommand)]
pub(crate) enum StateCommand {
    /// List the names in a state file
    List {
        /// The state file
        file: PathBuf,
        /// Print a line of JSON for each name
        #[arg(long)]
        json: bool,
    },
    /// Show the splits or inputs under one name
    Show {
        /// The state file
        file: PathBuf,
        /// The name
        #[arg(default_value = "default")]
        name: String,
        /// Print a line of JSON for each split or input
        #[arg(long)]
        json: bool,
    },
    /// Forget all that is under one name, so that its job starts afresh
    Reset {
        /// The state file
        file: PathBuf,
        /// The name. That of `wellhead watch` is "default", unless it was given another
        name: String,
    },
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or_else(|| "give seconds, or a time such as 500ms, 2m or 1h".to_owned())
}

fn name(text: &str) -> Result<String, &'static str> {
    match text.is_empty() || text.contains(char::is_control) {
        true => Err("a name is printable text, and not empty"),
        false => Ok(text.to_owned()),
    }
}
