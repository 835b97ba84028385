//! The binary that `cargo install` makes. `tests/test_command.py` has the command's behaviour.
#![cfg(test)]

use std::process::Command;

#[test]
fn an_output_that_is_closed_is_told_from_one_that_is_discarded() {
    let folder = tempfile::tempdir().unwrap();
    let code = |redirection: &str| {
        let script = format!("\"$0\" tail . --once {redirection}");
        let mut shell = Command::new("sh");
        shell
            .current_dir(&folder)
            .args(["-c", &script, env!("CARGO_BIN_EXE_wellhead")]);
        shell.output().unwrap().status.code()
    };
    assert_eq!(
        [">&-", "<&- >&-", ">/dev/null", "1<>/dev/null"].map(code),
        [1, 1, 0, 0].map(Some)
    );
}

#[test]
fn it_prints_a_file_once_and_gives_its_exit_code() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.txt"), "").unwrap();
    let run = |more: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wellhead"));
        command
            .current_dir(&folder)
            .args(["watch", "*.txt", "--state=db", "--once"]);
        let output = command.args(more).output().unwrap();
        (
            output.status.code(),
            output.stdout,
            output.stderr.is_empty(),
        )
    };
    assert_eq!(run(&["--exec", "false"]), (Some(1), Vec::new(), false));
    assert_eq!(run(&[]), (Some(0), b"a.txt\n".to_vec(), true));
    assert_eq!(run(&[]), (Some(0), Vec::new(), true));
}
