//! The binary that `cargo install` makes. `tests/test_command.py` has the command's behaviour.
#![cfg(test)]

use std::process::Command;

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
