//! `wellhead state`.

mod cursor;
mod forget;
mod marks;
mod plan;
mod seek;
mod show;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use wellhead::state::{self, State};

use crate::table::print;
use crate::{Failure, terminal};

pub(crate) const EXAMPLES: &str = "\
Examples:
  wellhead state show jobs.db
  wellhead state backup jobs.db monday.db
  wellhead state seek jobs.db orders --to 1d --brokers 127.0.0.1:19092 --execute
  wellhead state forget jobs.db inbox --path inbox/a.csv --execute
  wellhead state reset jobs.db orders";

/// One name in a state file.
#[derive(Debug, Args)]
pub(crate) struct Named {
    /// The state file
    file: PathBuf,
    /// The name. By default it is the file's only one, or else "default"
    name: Option<String>,
}

impl Named {
    fn state(&self) -> Result<State, Failure> {
        let Self { file, name } = self;
        let names = name
            .clone()
            .map_or_else(|| state::names(file), |name| Ok(vec![name]))?;
        match names.as_slice() {
            [only] => Ok(State::new(file, only)),
            several if several.iter().any(|it| it == "default") => Ok(State::new(file, "default")),
            [] => Err(Failure::Other(format!(
                "the state file {file:?} has nothing under any name"
            ))),
            several => Err(Failure::Other(format!(
                "the state file {file:?} has the names {several:?}. Give one of them."
            ))),
        }
    }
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
    /// Show where each split or input under one name has got to
    Show {
        #[command(flatten)]
        named: Named,
        /// Print a line of JSON for each split or input
        #[arg(long)]
        json: bool,
    },
    /// Set Kafka's partitions or tailed files to a time, an offset, the start or the end
    Seek(Box<seek::SeekArguments>),
    /// Make files or inputs new again
    Forget(forget::ForgetArguments),
    /// Copy a state file, even while its jobs run
    Backup {
        /// The state file
        file: PathBuf,
        /// Where the copy goes. No file may be there
        copy: PathBuf,
    },
    /// Forget all that is under one name, so that its job starts afresh
    Reset {
        /// The state file
        file: PathBuf,
        /// The name. That of `wellhead watch` is "default", unless it was given another
        name: String,
    },
}

pub(crate) fn run(command: StateCommand) -> Result<(), Failure> {
    match command {
        StateCommand::List { file, json } => print(&show::list(&state::list(&file)?, json)),
        StateCommand::Show { named, json } => print(&show::show(&named.state()?.summary()?, json)),
        StateCommand::Seek(arguments) => seek::run(&arguments),
        StateCommand::Forget(arguments) => forget::run(&arguments),
        StateCommand::Backup { file, copy } => Ok(state::backup(&file, &copy)?),
        StateCommand::Reset { file, name } => {
            State::new(file, &name).reset()?;
            terminal::say(format_args!(
                "{name:?} is reset, and its next run starts afresh"
            ));
            Ok(())
        }
    }
}
