//! The names of files, and of the subfolders that rows choose.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

use wellhead_core::Timestamp;
use wellhead_core::watch::KeyHash;
use wellhead_formats::civil_time;

use super::Window;
use crate::files::is_temporary;

/// File systems allow 255 bytes.
const LONGEST_NAME: usize = 200;

/// Tells one run's files from those of any other.
pub(super) fn fresh_id() -> String {
    let id = RandomState::new().hash_one((std::process::id(), crate::now()));
    format!("{id:016x}")
}

fn time_text(time: Timestamp) -> String {
    match civil_time(i128::from(time.micros()) * 1000) {
        Some(time) => time.strftime("%Y%m%dT%H%M%S%.fZ").to_string(),
        None => format!("{}us", time.micros()),
    }
}

/// What a file's name starts with: its window, or else the present second.
pub(super) fn time_of(window: Option<Window>) -> String {
    match window {
        Some(Window { start, end }) => format!("{}-{}", time_text(start), time_text(end)),
        None => time_text(Timestamp::from_micros(
            crate::now().micros() / 1_000_000 * 1_000_000,
        )),
    }
}

/// The name of the one subfolder for `value`. No reader takes it for a hidden or a temporary one,
/// for a pattern, or for Hive's `column=value`.
pub(super) fn folder_for(value: Option<&str>) -> String {
    let text = match value {
        None => return "%null".into(),
        Some("") => return "%empty".into(),
        Some(text) => text,
    };
    let (mut name, is_hidden) = (String::new(), is_temporary(text.as_bytes()));
    for letter in text.chars() {
        if name.len() > LONGEST_NAME {
            _ = write!(name, "%{:032x}", KeyHash::Sha256.of(text.as_bytes()));
            break;
        }
        if letter.is_alphanumeric() || (!is_hidden && "-_.@+".contains(letter)) {
            name.push(letter);
        } else {
            let bytes = letter.to_string().into_bytes();
            (bytes.iter()).for_each(|byte| _ = write!(name, "%{byte:02X}"));
        }
    }
    name
}
