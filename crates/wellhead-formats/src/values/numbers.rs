//! Numbers as people write them.

use std::borrow::Cow;

use super::Flaw;
use crate::DecimalMark;

/// What is known of the decimal mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marks {
    /// The user has named it.
    Named(DecimalMark),
    /// `1.234` has a fraction, and `1,234` is unclear.
    PointIsPlain,
    /// Both of those are unclear.
    Unknown,
}

fn not_a_number(text: &str) -> Flaw {
    Flaw::of(text, "is not a number")
}

fn are_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether its one mark may as well group thousands as start a fraction.
#[inline]
fn may_be_thousands(unsigned: &str) -> bool {
    match unsigned.as_bytes() {
        [whole @ .., b'.' | b',', a, b, c] => {
            matches!(whole, [b'1'..=b'9', ..] if whole.len() <= 3)
                && whole.iter().chain([a, b, c]).all(u8::is_ascii_digit)
        }
        _ => false,
    }
}

/// The mark that `unsigned` has to have, or `None` if it is unclear or plays no part.
fn evident_mark(unsigned: &str) -> Option<DecimalMark> {
    let last = unsigned.rfind(['.', ','])?;
    let mark = &unsigned[last..=last];
    let starts_fraction = !unsigned[..last].contains(mark);
    (!may_be_thousands(unsigned)).then_some(match (mark == ".") == starts_fraction {
        true => DecimalMark::Point,
        false => DecimalMark::Comma,
    })
}

/// The decimal mark that `text` proves its writer to use.
pub(crate) fn shown_mark(text: &str) -> Option<DecimalMark> {
    let mark = evident_mark(sign_of(text.trim()).1)?;
    plain(text, Marks::Named(mark)).ok().map(|_| mark)
}

/// Whether it is negative, and the rest.
fn sign_of(text: &str) -> (bool, &str) {
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
    let negative = (text.strip_prefix(['-', '\u{2212}']))
        .or_else(|| text.strip_suffix('-'))
        .or_else(bracketed);
    negative.map_or((false, text.strip_prefix('+').unwrap_or(text)), |rest| {
        (true, rest)
    })
}

/// `text` as programs write it: with no groups, and a point for its mark.
#[inline]
pub(crate) fn plain(text: &str, marks: Marks) -> Result<Cow<'_, str>, Flaw> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = match unsigned.bytes().position(|byte| !byte.is_ascii_digit()) {
        None if !unsigned.is_empty() => return Ok(text.into()),
        at => unsigned.split_at(at.unwrap_or(0)),
    };
    let is_point = match marks {
        Marks::Named(mark) => mark == DecimalMark::Point,
        Marks::PointIsPlain => true,
        Marks::Unknown => !may_be_thousands(unsigned),
    };
    match is_point && !whole.is_empty() && fraction.strip_prefix('.').is_some_and(are_digits) {
        true => Ok(text.into()),
        false => respelt(text, marks).map(Cow::Owned),
    }
}

fn respelt(text: &str, marks: Marks) -> Result<String, Flaw> {
    let (is_negative, unsigned) = sign_of(text.trim());
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let mark = match (marks, evident_mark(digits)) {
        (Marks::Named(mark), _) | (_, Some(mark)) => mark,
        _ if !may_be_thousands(digits) => DecimalMark::Point,
        // Nobody groups the digits before an exponent.
        _ if !exponent.is_empty() && digits.contains(',') => DecimalMark::Comma,
        (marks, _) if digits.contains('.') && (marks != Marks::Unknown || !exponent.is_empty()) => {
            DecimalMark::Point
        }
        _ => {
            let (whole, fraction) = (digits.replace(['.', ','], ""), digits.replace(',', "."));
            return Err(Flaw::of(
                text,
                format_args!(
                    "is ambiguous: it may be {whole} or {fraction}. Set decimal to \".\" or \",\", \
                     whichever stands before a fraction"
                ),
            ));
        }
    };
    let (mark, other) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let separates = |c| c == other || " '\u{a0}\u{202f}\u{2009}\u{2019}".contains(c);
    let groups: Vec<_> = whole.split(separates).collect();
    let is_grouped_well = match groups.as_slice() {
        // India groups by two, but for the last three.
        [first, middle @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3
        }
        _ => !whole.is_empty() || !fraction.is_empty(),
    };
    let is_exponent = exponent.is_empty() || exponent[1..].parse::<i32>().is_ok();
    let whole = groups.concat();
    if !(is_grouped_well && is_exponent && are_digits(&whole) && are_digits(fraction)) {
        return Err(match marks {
            Marks::Named(_) if respelt(text, Marks::PointIsPlain).is_ok() => Flaw::of(
                text,
                format_args!("is not a number when decimal is \"{mark}\""),
            ),
            _ => not_a_number(text),
        });
    }
    let sign = if is_negative { "-" } else { "" };
    let zero = if whole.is_empty() { "0" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    Ok(format!("{sign}{zero}{whole}{point}{fraction}{exponent}"))
}

/// A plain number times ten to the power of `scale`, and whether that is all of it. `None` if it is
/// too large, or no finite number.
pub(crate) fn scaled(plain: &str, scale: i64) -> Option<(i128, bool)> {
    let (digits, exponent) = plain.split_once(['e', 'E']).unwrap_or((plain, "0"));
    let unsigned = digits.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut kept = whole.len() as i64 + i64::from(exponent.parse::<i32>().ok()?) + scale;
    let (mut value, mut is_exact) = (0i128, true);
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = digit.to_digit(10)?;
        match kept > 0 {
            true => value = value.checked_mul(10)?.checked_add(digit.into())?,
            false => is_exact &= digit == 0,
        }
        kept -= 1;
    }
    if kept > 0 && value != 0 {
        value = value.checked_mul(10i128.checked_pow(kept.try_into().ok()?)?)?;
    }
    Some((
        if digits.starts_with('-') {
            -value
        } else {
            value
        },
        is_exact,
    ))
}

pub(crate) fn float(text: &str, marks: Marks) -> Result<f64, Flaw> {
    let has_digits = || text.bytes().any(|byte| byte.is_ascii_digit());
    let parsed = match plain(text, marks) {
        Ok(plain) => plain.parse::<f64>(),
        // NaN and the infinities.
        Err(_) if !has_digits() => text.trim().parse(),
        Err(flaw) => return Err(flaw),
    };
    match parsed {
        Ok(value) if value.is_infinite() && has_digits() => {
            Err(Flaw::of(text, "is too large for a float"))
        }
        parsed => parsed.map_err(|_| not_a_number(text)),
    }
}

pub(crate) fn integer(text: &str, marks: Marks) -> Result<i128, Flaw> {
    if let Ok(value) = text.parse::<i64>() {
        return Ok(value.into());
    }
    // Where a whole number is wanted, `1.000` is no likelier to be one than a thousand.
    let marks = if marks == Marks::PointIsPlain {
        Marks::Unknown
    } else {
        marks
    };
    let plain = plain(text, marks)?;
    match scaled(&plain, 0) {
        // That is how a spreadsheet saves a long id, after it has dropped the last digits.
        Some((value, true)) if value.abs() >= 100_000_000_000 && plain.contains("E+") => {
            Err(Flaw::of(text, "is rounded, so its last digits are unknown"))
        }
        Some((value, true)) => Ok(value),
        Some((_, false)) => Err(Flaw::of(text, "is not a whole number")),
        None => Err(Flaw::of(text, "is too large")),
    }
}
