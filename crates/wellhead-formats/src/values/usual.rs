//! The spellings that programs write, read without a look at the others.
//!
//! Each function gives `None` for any other text, which the general rules then judge.

/// The value of up to 18 digits.
#[inline]
fn digits(text: &[u8]) -> Option<i64> {
    if !(1..=18).contains(&text.len()) {
        return None;
    }
    text.iter().try_fold(0, |value, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| value * 10 + i64::from(digit))
    })
}

/// Such as `-12`.
#[inline]
pub(super) fn integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'-', rest @ ..] => digits(rest).map(|value| -value),
        _ => digits(text),
    }
}

/// Such as `-12.5`, with up to 15 digits. Those and their power of ten are exact as floats, so
/// their quotient is the nearest float.
#[inline]
pub(super) fn float(text: &[u8]) -> Option<f64> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    if unsigned.len() > 15 {
        return None;
    }
    let value = match unsigned.iter().position(|&byte| byte == b'.') {
        None => digits(unsigned)? as f64,
        Some(point) => {
            let (whole, fraction) = (digits(&unsigned[..point])?, &unsigned[point + 1..]);
            let power = POWERS[fraction.len()];
            (whole * power + digits(fraction)?) as f64 / power as f64
        }
    };
    Some(if unsigned.len() < text.len() {
        -value
    } else {
        value
    })
}

const POWERS: [i64; 15] = {
    let (mut powers, mut place) = ([1; 15], 1);
    while place < powers.len() {
        powers[place] = powers[place - 1] * 10;
        place += 1;
    }
    powers
};

/// Reads times such as `2026-01-31T12:00:00.250+01:00`. It remembers the last minute, which the next
/// row is likely to have too.
#[derive(Clone, Debug, Default)]
pub(super) struct Times {
    /// Its text, and its seconds since 1970 on its own clock.
    minute: Option<([u8; 16], i64)>,
}

impl Times {
    /// The microseconds since 1970. A time with no offset is read only if it `is_in_utc`.
    #[inline]
    pub(super) fn micros(&mut self, text: &[u8], is_in_utc: bool) -> Option<i64> {
        let (minute, [b':', tens, ones, rest @ ..]) = text.split_first_chunk::<16>()? else {
            return None;
        };
        let start = match self.minute {
            Some((last, start)) if last == *minute => start,
            _ => self.minute.insert((*minute, start_of(minute)?)).1,
        };
        let second = digits(&[*tens, *ones]).filter(|&it| it < 60)?;
        let (fraction, east) = match *rest {
            [ref fraction @ .., b'Z'] => (fraction, 0),
            [ref fraction @ .., sign @ (b'+' | b'-'), a, b, b':', c, d] => {
                let hours = digits(&[a, b]).filter(|&it| it < 24)?;
                let east = hours * 3600 + digits(&[c, d]).filter(|&it| it < 60)? * 60;
                (fraction, if sign == b'-' { -east } else { east })
            }
            _ => (is_in_utc.then_some(rest)?, 0),
        };
        let nanos = match fraction {
            [] => 0,
            [b'.', all @ ..] if all.len() <= 9 => digits(all)? * POWERS[9 - all.len()],
            _ => return None,
        };
        Some((start + second - east) * 1_000_000 + nanos / 1000)
    }
}

/// In the years 2 to 9998, from which no offset leads out of the calendar.
fn start_of(minute: &[u8; 16]) -> Option<i64> {
    let [.., b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _] = minute else {
        return None;
    };
    let year = digits(&minute[..4]).filter(|year| (2..9999).contains(year))?;
    let part = |at: usize| Some(digits(&minute[at..at + 2])? as i8);
    let time =
        jiff::civil::DateTime::new(year as i16, part(5)?, part(8)?, part(11)?, part(14)?, 0, 0);
    Some(time.ok()?.duration_since(super::EPOCH).as_secs())
}
