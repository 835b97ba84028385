//! Patterns and local listing.
#![cfg(test)]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use wellhead_core::ErrorKind;
use wellhead_sources::files::{Glob, Lister, LocalFiles};

/// The matches of `pattern` below `root`, without the root.
fn listed(root: &Path, pattern: &str) -> Vec<Vec<u8>> {
    let skip = root.as_os_str().len() + 1;
    let mut paths = Vec::new();
    let pattern = root.join(pattern);
    LocalFiles::default()
        .list(pattern.as_os_str().as_bytes(), &mut |path, describe| {
            paths.extend(describe()?.map(|_| path[skip..].to_vec()));
            Ok(())
        })
        .unwrap();
    paths.sort();
    paths
}

#[test]
fn patterns_follow_beams_rules() {
    for (pattern, path, expected) in [
        ("*.txt", ".hidden.txt", true),
        ("*.txt", "a/b.txt", false),
        ("**.txt", "a/b/c.txt", true),
        ("a/**/c", "a/c", false),
        ("a?c", "a/c", true),
        ("?", "é", true),
        ("[a-c]x", "bx", true),
        ("[!a-c]x", "bx", false),
        ("[]a]", "]", true),
        ("[^a]", "^", true),
        ("[a-]", "-", true),
        ("[ab", "[ab", true),
        ("{a,b}", "a", false),
        ("logs/", "logs/a\nb", true),
    ] {
        let glob = Glob::new(pattern.as_bytes()).unwrap();
        assert_eq!(glob.matches(path.as_bytes()), expected, "{pattern} {path}");
    }
}

#[test]
fn a_pattern_that_can_match_nothing_is_refused() {
    for pattern in ["", "a\0", "[z-a]"] {
        let error = Glob::new(pattern.as_bytes()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Configuration, "{pattern:?}");
    }
}

#[test]
fn links_to_files_count_and_other_links_do_not() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    fs::write(root.join("file"), "").unwrap();
    symlink(root.join("file"), root.join("link")).unwrap();
    symlink(root, root.join("folder-link")).unwrap();
    symlink(root.join("gone"), root.join("broken")).unwrap();
    symlink(root.join("loop"), root.join("loop")).unwrap();
    assert_eq!(listed(root, "**"), [b"file", b"link"]);
}

#[test]
fn a_missing_folder_matches_nothing() {
    let root = tempfile::tempdir().unwrap();
    assert!(listed(root.path(), "later/*").is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_byte_that_is_not_utf8_is_one_character() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join(OsStr::from_bytes(b"a\xe9b")), "").unwrap();
    assert_eq!(listed(root.path(), "a?b"), [b"a\xe9b"]);
    assert!(listed(root.path(), "a??b").is_empty());
}
