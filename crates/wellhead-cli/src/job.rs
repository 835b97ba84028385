//! What the subcommands share: their files, their state and their end.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use wellhead::driver::Driver;
use wellhead::files::{Glob, Selection, resolved};
use wellhead::state::State;
use wellhead::status::{export, serve_metrics};

use crate::Failure;
use crate::arguments::{FileArguments, StateArguments};
use crate::ending::Ending;

pub(crate) struct Job {
    /// As it was given.
    pub(crate) pattern: Vec<u8>,
    pub(crate) selection: Selection,
    pub(crate) driver: Driver,
    pub(crate) ending: Ending,
}

pub(crate) fn usage(error: wellhead::Error) -> Failure {
    Failure::Usage(error.to_string())
}

/// A driver with the state that is asked for, and what stops it on a signal.
pub(crate) fn driver(command: &str, kept: &StateArguments) -> Result<(Driver, Ending), Failure> {
    let mut driver = Driver::new();
    if let Some(path) = &kept.state {
        driver = driver.with_state(State::new(path, &kept.name));
    }
    if let Some(address) = kept.metrics {
        let name = if kept.state.is_some() { &kept.name } else { "" };
        export(command, name, Some(driver.monitor().clone()));
        serve_metrics(address)?;
    }
    let ending = Ending::install(driver.stop())
        .map_err(|error| Failure::Other(format!("cannot handle signals: {error}")))?;
    Ok((driver, ending))
}

impl Job {
    pub(crate) fn new(command: &str, arguments: &FileArguments) -> Result<Self, Failure> {
        let [pattern] = arguments.patterns.as_slice() else {
            let message =
                "give one pattern, in quotes, so that the shell does not expand it: 'inbox/*'";
            return Err(Failure::Usage(message.into()));
        };
        Glob::new(&resolved(pattern.as_bytes())).map_err(usage)?;
        let rules =
            |given: &[OsString]| given.iter().map(|rule| rule.as_bytes().to_vec()).collect();
        let mut selection = Selection::default();
        (selection.include, selection.exclude) =
            (rules(&arguments.include), rules(&arguments.exclude));
        (selection.recursive, selection.skip_temporary) =
            (arguments.recursive, arguments.skip_temporary);
        // Output that is sent to a matching file would otherwise feed on itself.
        let output = Path::new("/dev/stdout").canonicalize().ok();
        selection
            .own_files
            .extend(arguments.kept.state.clone().into_iter().chain(output));
        selection.validate().map_err(usage)?;
        let (driver, ending) = driver(command, &arguments.kept)?;
        Ok(Self {
            pattern: pattern.as_bytes().to_vec(),
            selection,
            driver,
            ending,
        })
    }
}
