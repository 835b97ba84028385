//! The first lines of a file, in which a format finds its header wherever reading has resumed.

use std::io;
use std::sync::Arc;

use super::content::{Filled, Window};
use super::records::{End, Endings, Excess, Splitter};
use super::text::Text;
use super::track::Track;

const MOST_LINES: usize = 256;
const MOST_BYTES: usize = 1 << 20;
/// How much of their starts has to agree, for two reads to be of one content.
const COMPARED: usize = 256;

/// The first lines of a file.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// In UTF-8, each with an LF.
    pub text: Vec<u8>,
    /// Whether the file had no more.
    pub is_all: bool,
    /// Where each of them ends in the file.
    ends: Vec<u64>,
}

impl Head {
    /// The offset in the file of what follows so many lines.
    pub fn end_of(&self, lines: u64) -> u64 {
        self.ends
            .iter()
            .take(lines as usize)
            .next_back()
            .map_or(0, |&end| end)
    }

    fn read(mut window: Window, text: Text, last_end: End) -> io::Result<Self> {
        let (text, mark) = text.of_file(window.head());
        let splitter = Splitter {
            text,
            limit: MOST_BYTES,
            start: None,
        };
        let (mut head, mut end) = (Self::default(), None);
        let (mut excess, mut endings) = (Excess::default(), Endings::default());
        window.consume(mark);
        while head.ends.len() < MOST_LINES && head.text.len() < MOST_BYTES && !head.is_all {
            let unread = window.unread();
            match splitter.next(
                unread,
                (&mut excess, &mut endings),
                end.unwrap_or(End::Open),
            ) {
                Some(piece) => {
                    if let Some((length, is_cut)) = piece.record {
                        head.text
                            .extend(text.decode(&unread[..length], is_cut).0.iter());
                        head.text.push(b'\n');
                        head.ends.push(window.offset() + piece.length as u64);
                    }
                    window.consume(piece.length);
                }
                None if end.is_some() => head.is_all = true,
                None => end = (window.fill(text.unit())? != Filled::More).then_some(last_end),
            }
        }
        Ok(head)
    }
}

/// Has the head of `track` cover the lines in `window`. Gives `false` if the file has been rewritten.
pub(super) fn refresh(
    track: &mut Track,
    window: &Window,
    text: Text,
    end: End,
) -> io::Result<bool> {
    let reach = window.offset() + window.unread().len() as u64;
    let covers = |head: &Arc<Head>| !head.is_all || head.end_of(u64::MAX) >= reach;
    if window.unread().is_empty() || track.head.as_ref().is_some_and(covers) {
        return Ok(true);
    }
    let file = track.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
    let (start, known) = (Window::open(file, 0)?, window.head());
    if !start
        .head()
        .starts_with(&known[..known.len().min(COMPARED).min(reach as usize)])
    {
        return Ok(false);
    }
    track.head = Some(Arc::new(Head::read(start, text, end)?));
    Ok(true)
}
