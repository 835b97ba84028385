//! Watches a text file for words that it has not had before.

use std::path::PathBuf;

use serde::Deserialize;
use wellhead_core::watch::{PollFn, Promise, Round};
use wellhead_core::{Error, ErrorKind, Result};

/// Its fields are the keyword arguments of the Python class.
#[derive(Deserialize)]
pub struct Words {
    /// The word that ends the watch.
    last: Option<String>,
}

impl PollFn for Words {
    type Input = PathBuf;
    type Output = String;

    fn poll(&self, path: &PathBuf, round: &mut Round<'_, String>) -> Result<Promise> {
        let text = std::fs::read_to_string(path).map_err(|error| {
            Error::new(
                ErrorKind::Transient,
                format!("cannot read {path:?}: {error}"),
            )
        })?;
        for word in text.split_whitespace() {
            if self.last.as_deref() == Some(word) {
                return Ok(Promise::Complete);
            }
            round.offer(word.as_bytes(), round.time(), || word.to_owned());
        }
        Ok(Promise::Watermark(round.time()))
    }
}
