//! The `wellhead` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    wellhead_cli::run(std::env::args_os()).into()
}
