//! A file gives the same records in whatever pieces it is written, and none is over the limit.

#![no_main]

// The splitter is private to its crate.
#[allow(dead_code)]
#[path = "../../crates/wellhead-sources/src/tail/records.rs"]
mod records;
#[allow(dead_code)]
#[path = "../../crates/wellhead-sources/src/tail/text.rs"]
mod text;

use std::sync::LazyLock;

use records::{End, Endings, Excess, Splitter};
use regex::bytes::Regex;
use text::Text;

/// Each record's offset and text, and whether it was cut, as `step` more bytes arrive at a time.
fn split(splitter: &Splitter<'_>, file: &[u8], step: usize) -> Vec<(usize, Vec<u8>, bool)> {
    let (mut found, mut offset, mut excess) = (Vec::new(), 0, Excess::default());
    let mut endings = Endings::default();
    let growing = (0..file.len()).step_by(step).map(|size| (size, End::Open));
    for (size, end) in growing.chain([(file.len(), End::Final)]) {
        while let Some(piece) = splitter.next(&file[offset..size], (&mut excess, &mut endings), end)
        {
            assert!(piece.length > 0);
            if let Some((length, is_cut)) = piece.record {
                assert!(length <= splitter.limit);
                let text = splitter
                    .text
                    .decode(&file[offset..offset + length], is_cut)
                    .0;
                assert!(splitter.text == Text::Raw || str::from_utf8(&text).is_ok());
                found.push((offset, text.into_owned(), is_cut));
            }
            offset += piece.length;
        }
    }
    assert_eq!(offset, file.len());
    found
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static START: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\A\d").unwrap());
    let &[kind, limit, step, ref file @ ..] = bytes else {
        return;
    };
    let encodings = [
        None,
        Some("utf-8"),
        Some("utf-16le"),
        Some("utf-16be"),
        Some("latin-1"),
        Some("shift-jis"),
    ];
    let splitter = Splitter {
        text: Text::named(encodings[usize::from(kind >> 1) % encodings.len()]).unwrap(),
        limit: usize::from(limit).max(1),
        start: (kind & 1 == 1).then_some(&START),
    };
    assert_eq!(
        split(&splitter, file, usize::from(step).max(1)),
        split(&splitter, file, usize::MAX)
    );
});
