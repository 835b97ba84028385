//! The `wellhead` command, as a function that the Python package can call too. Only the command line
//! is kept in later releases.

mod arguments;
mod commands;
mod ending;
mod exec;
mod files;
mod health;
mod job;
mod output;
mod records;
mod schema;
pub mod signals;
mod table;
mod terminal;

use std::ffi::OsString;
use std::{fmt, io};

use clap::Parser;
use wellhead::status::{End, Monitor};

use arguments::{Cli, Command};

/// Why a command failed.
#[derive(Debug)]
enum Failure {
    /// The arguments are wrong.
    Usage(String),
    /// Standard output cannot be written.
    Output(io::Error),
    Other(String),
}

impl Failure {
    /// Whether whoever read the output has had enough.
    fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }

    /// Has `wellhead status` show that it ends the run.
    fn report_to(&self, monitor: &Monitor) {
        match self.is_closed_pipe() {
            true => monitor.end(End::Stopped),
            false => monitor.fail(self),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Output(error) => write!(formatter, "cannot write the output: {error}"),
            Self::Usage(message) | Self::Other(message) => formatter.write_str(message),
        }
    }
}

impl From<wellhead::Error> for Failure {
    fn from(error: wellhead::Error) -> Self {
        Self::Other(error.to_string())
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Runs the command line `arguments`, whose first is the program's name, and gives the exit code.
///
/// It takes over SIGINT and SIGTERM for the rest of the process's life.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) => {
            // There is nowhere to report a failure to print.
            let _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    terminal::install_logger();
    let outcome = match cli.command {
        Command::Watch(arguments) => commands::watch::run(&arguments),
        Command::Read(arguments) => commands::read::run(&arguments),
        Command::Tail(arguments) => commands::tail::run(&arguments),
        #[cfg(feature = "kafka")]
        Command::Kafka(arguments) => commands::kafka::run(&arguments),
        Command::Status(arguments) => commands::status::run(&arguments),
        Command::State(command) => commands::state::run(command).map(|()| 0),
    };
    terminal::clear_status();
    match outcome {
        Ok(code) => code,
        Err(failure) if failure.is_closed_pipe() => 0,
        Err(failure) => {
            terminal::say(&failure);
            1 + u8::from(matches!(failure, Failure::Usage(_)))
        }
    }
}
