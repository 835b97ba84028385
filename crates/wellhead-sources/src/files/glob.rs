//! Beam's file patterns.
//!
//! They differ from the shell's and from `globset`'s: `**` needs no slash beside it, `?` and `[!a]`
//! also match a slash, braces are plain text, and nothing can be escaped.

use std::borrow::Cow;
use std::sync::OnceLock;

use regex::Regex;
use wellhead_core::{Error, ErrorKind, Result};

/// A compiled pattern over the bytes of a path.
///
/// ```
/// use wellhead_sources::files::Glob;
///
/// let glob = Glob::new(b"logs/*.txt")?;
/// assert!(glob.matches(b"logs/a.txt"));
/// assert!(!glob.matches(b"logs/old/a.txt"));
/// # Ok::<(), wellhead_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Glob {
    pattern: Vec<u8>,
    regex: Regex,
    /// The length of the folder part before the first wildcard, if there is a wildcard.
    root: Option<usize>,
    /// The place of the `*`, if that is the only wildcard. Such a pattern needs no regex.
    only_star: Option<usize>,
    /// The most slashes that a match can have, unless `**` makes that any number.
    slashes: Option<usize>,
    /// Matches every start of a match. It is compiled when a folder is first asked about, and is
    /// `None` if it is too large.
    starts: OnceLock<Option<Regex>>,
}

impl Glob {
    /// Compiles `pattern`. One that ends in a slash means all files in that folder.
    pub fn new(pattern: &[u8]) -> Result<Self> {
        let refuse = |why: &str| {
            let pattern = String::from_utf8_lossy(pattern);
            let message = format!("the file pattern {pattern:?} {why}");
            Error::new(ErrorKind::Configuration, message)
        };
        if pattern.is_empty() || pattern.contains(&0) {
            return Err(refuse("must not be empty or hold a NUL character"));
        }
        let mut full = pattern.to_vec();
        if pattern.ends_with(b"/") || pattern.ends_with(b"\\") {
            full.push(b'*');
        }
        let (parts, slashes) = translate(&text(&full));
        let regex = Regex::new(&format!(r"(?s)\A{}\z", parts.concat())).map_err(|error| {
            refuse("is too long, or has a [range] whose ends are the wrong way round")
                .caused_by(error)
        })?;
        let root = full
            .iter()
            .position(|b| b"*?[".contains(b))
            .map(|wildcard| {
                let slash = full[..wildcard].iter().rposition(|&b| b == b'/');
                slash.map_or(0, |slash| slash + 1)
            });
        let mut wildcards = memchr::memchr3_iter(b'*', b'?', b'[', &full);
        let only_star = wildcards.next().filter(|&at| {
            full[at] == b'*' && wildcards.next().is_none() && str::from_utf8(&full).is_ok()
        });
        Ok(Self {
            only_star,
            pattern: full,
            regex,
            root,
            slashes,
            starts: OnceLock::new(),
        })
    }

    /// The pattern that matches `path` alone.
    pub fn escape(path: &[u8]) -> Vec<u8> {
        let escape = |&byte: &u8| match byte {
            b'*' | b'?' | b'[' => vec![b'[', byte, b']'],
            _ => vec![byte],
        };
        path.iter().flat_map(escape).collect()
    }

    /// Whether the whole of `path` matches.
    pub fn matches(&self, path: &[u8]) -> bool {
        let Some(star) = self.only_star else {
            return self.regex.is_match(&text(path));
        };
        let (before, after) = (&self.pattern[..star], &self.pattern[star + 1..]);
        let between = path
            .strip_prefix(before)
            .and_then(|rest| rest.strip_suffix(after));
        between.is_some_and(|name| memchr::memchr2(b'/', b'\\', name).is_none())
    }

    pub(crate) fn pattern(&self) -> &[u8] {
        &self.pattern
    }

    /// The folder to list, empty or ending in a slash, or `None` if the pattern names one path.
    pub(crate) fn root(&self) -> Option<&[u8]> {
        self.root.map(|length| &self.pattern[..length])
    }

    /// Whether anything below `folder`, which ends in a slash, is shallow enough to match.
    pub(super) fn reaches_into(&self, folder: &[u8]) -> bool {
        self.slashes
            .is_none_or(|most| folder.iter().filter(|&&b| b == b'/').count() <= most)
    }

    /// Whether a path that starts with `folder`, which ends in a slash, can match.
    pub(crate) fn may_match_below(&self, folder: &[u8]) -> bool {
        let compile = || {
            let (parts, _) = translate(&text(&self.pattern));
            let or_end: String = parts.iter().map(|part| format!(r"(?:{part}|\z)")).collect();
            Regex::new(&format!(r"(?s)\A{or_end}\z")).ok()
        };
        self.reaches_into(folder)
            && (self.starts.get_or_init(compile).as_ref())
                .is_none_or(|starts| starts.is_match(&text(folder)))
    }
}

/// Gives each byte that is not UTF-8 a character of its own, as Python's file names do, so that
/// `?` matches exactly one.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let stand_in = |&byte: &u8| char::from_u32(0x10_FE00 + u32::from(byte));
    let chunks = bytes.utf8_chunks().flat_map(|chunk| {
        let invalid = chunk.invalid().iter().filter_map(stand_in);
        chunk.valid().chars().chain(invalid)
    });
    Cow::Owned(chunks.collect())
}

/// The regular expression of each wildcard or character of `pattern`, and the most slashes that it
/// can match.
fn translate(pattern: &str) -> (Vec<String>, Option<usize>) {
    let mut parts = Vec::new();
    let mut slashes = Some(0);
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        let mut expression = String::new();
        let (length, may_be_slash) = if rest.starts_with("**") {
            expression.push_str(".*");
            slashes = None;
            (2, true)
        } else if first == '*' {
            expression.push_str(r"[^/\\]*");
            (1, false)
        } else if first == '?' {
            expression.push('.');
            (1, true)
        } else if let Some(members) = class(rest) {
            push_class(&mut expression, members);
            (members.len() + 2, true)
        } else {
            push_literal(&mut expression, first);
            (first.len_utf8(), first == '/')
        };
        slashes = slashes.map(|count| count + usize::from(may_be_slash));
        rest = &rest[length..];
        parts.push(expression);
    }
    (parts, slashes)
}

/// What stands between the brackets, if `text` starts with a closed class. A `]` that comes first
/// is a member.
fn class(text: &str) -> Option<&str> {
    let inside = text.strip_prefix('[')?;
    let members = inside.strip_prefix('!').unwrap_or(inside);
    let searched = members.strip_prefix(']').unwrap_or(members);
    Some(&inside[..inside.len() - searched.len() + searched.find(']')?])
}

fn push_class(expression: &mut String, members: &str) {
    let negated = members.strip_prefix('!');
    expression.push_str(if negated.is_some() { "[^" } else { "[" });
    let members: Vec<char> = negated.unwrap_or(members).chars().collect();
    let mut rest = members.as_slice();
    while let [first, after @ ..] = rest {
        push_literal(expression, *first);
        rest = after;
        if let ['-', last, after @ ..] = rest {
            expression.push('-');
            push_literal(expression, *last);
            rest = after;
        }
    }
    expression.push(']');
}

fn push_literal(expression: &mut String, literal: char) {
    expression.push_str(&regex::escape(literal.encode_utf8(&mut [0; 4])));
}
