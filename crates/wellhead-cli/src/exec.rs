//! Runs the user's program on one file.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use crate::Failure;

/// `line` is the program and its arguments. The path is always a whole argument: within a longer
/// one, such as the script of `sh -c`, a file's name would become code.
pub(crate) fn run(line: &[OsString], path: &Path) -> Result<ExitStatus, Failure> {
    let Some((program, arguments)) = line.split_first() else {
        return Err(Failure::Usage("--exec needs a program".into()));
    };
    // The program must not take the name for an option.
    let dashed = path.as_os_str().as_encoded_bytes().starts_with(b"-");
    let path = Path::new(if dashed { "." } else { "" }).join(path);
    let mut command = Command::new(program);
    command.args(
        arguments
            .iter()
            .map(|a| if a == "{}" { path.as_os_str() } else { a }),
    );
    if !arguments.iter().any(|argument| argument == "{}") {
        command.arg(&path);
    }
    command.stdin(Stdio::null()).status().map_err(|error| {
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
