//! Runs the user's program on one file, or on one batch of records.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use crate::Failure;

/// `line` is the program and its arguments. The path is always a whole argument: within a longer
/// one, such as the script of `sh -c`, a file's name would become code.
pub(crate) fn run(line: &[OsString], path: &Path) -> Result<ExitStatus, Failure> {
    // The program must not take the name for an option.
    let dashed = path.as_os_str().as_encoded_bytes().starts_with(b"-");
    let path = Path::new(if dashed { "." } else { "" }).join(path);
    let mut line = line.to_vec();
    if !line.iter().skip(1).any(|argument| argument == "{}") {
        line.push("{}".into());
    }
    for argument in line.iter_mut().skip(1).filter(|argument| *argument == "{}") {
        *argument = path.clone().into();
    }
    wait_for(&line, Stdio::null())
}

/// Runs `line` with `batch` as its standard input.
pub(crate) fn run_with_input(line: &[OsString], batch: File) -> Result<ExitStatus, Failure> {
    wait_for(line, batch.into())
}

fn wait_for(line: &[OsString], input: Stdio) -> Result<ExitStatus, Failure> {
    let Some((program, arguments)) = line.split_first() else {
        return Err(Failure::Usage("--exec needs a program".into()));
    };
    let status = Command::new(program).args(arguments).stdin(input).status();
    status.map_err(|error| {
        Failure::Other(format!(
            "cannot run {program:?}: {error}. --exec uses no shell, so give the program and each \
             of its arguments apart."
        ))
    })
}

/// Refuses `{}` within a longer argument, which would reach the program as it is.
pub(crate) fn check(line: &[OsString]) -> Result<(), Failure> {
    let embeds = |a: &&OsString| *a != "{}" && a.to_string_lossy().contains("{}");
    match line.iter().skip(1).find(embeds) {
        Some(argument) if !line.iter().any(|argument| argument == "{}") => {
            Err(Failure::Usage(format!(
                "{{}} stands for the path only as an argument of its own, not within {argument:?}. For \
             a shell, write: --exec sh -c 'wc -l \"$1\"' sh {{}}"
            )))
        }
        _ => Ok(()),
    }
}
