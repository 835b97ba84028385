//! Decoded rows as Python objects.

mod maker;
mod messages;
mod settings;
mod values;

use std::fmt::Write;
use std::path::Path;

pub(crate) use maker::Maker;
pub(super) use messages::{Message, Messages};
pub(crate) use settings::{RowSettings, Shape};
pub(crate) use values::Values;

/// A byte that is not UTF-8 is written as `\xe9`. Beam's coders refuse the text that Python makes
/// of such a name.
pub(super) fn path_text(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        chunk
            .invalid()
            .iter()
            .for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}
