//! Reads the cursor of a poll function in Python, which Beam's `FastPrimitivesCoder` has written.
//!
//! That coder writes numbers, text and containers itself, and pickles any other object. A pickle is
//! only measured.

use serde_json::Value;

const DEEPEST: usize = 32;

/// `None` unless all of `bytes` is one value.
pub(super) fn decode(mut bytes: &[u8]) -> Option<Value> {
    value(&mut bytes, 0).filter(|_| bytes.is_empty())
}

pub(super) fn pickle(bytes: &[u8]) -> String {
    format!("<a pickle of {} bytes>", bytes.len())
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let (number, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(number)
}

/// The outermost value has no length before it.
fn run_of<'a>(bytes: &mut &'a [u8], depth: usize) -> Option<&'a [u8]> {
    let length = match depth {
        0 => bytes.len(),
        _ => varint(bytes)?.try_into().ok()?,
    };
    bytes.split_off(..length)
}

fn value(bytes: &mut &[u8], depth: usize) -> Option<Value> {
    let inner = |bytes: &mut &[u8]| (depth < DEEPEST).then(|| value(bytes, depth + 1))?;
    Some(match bytes.split_off_first()? {
        0 => Value::Null,
        1 => varint(bytes)?.cast_signed().into(),
        2 => {
            let number = f64::from_be_bytes(bytes.split_off(..8)?.try_into().ok()?);
            if number.is_finite() {
                number.into()
            } else {
                number.to_string().into()
            }
        }
        3 => format!("b'{}'", run_of(bytes, depth)?.escape_ascii()).into(),
        4 => str::from_utf8(run_of(bytes, depth)?).ok()?.into(),
        // A list, a tuple and a set.
        5 | 6 | 8 => (0..varint(bytes)?)
            .map(|_| inner(bytes))
            .collect::<Option<_>>()?,
        7 => {
            let count = varint(bytes)?;
            let entry = |_| match (inner(bytes)?, inner(bytes)?) {
                (Value::String(key), value) => Some((key, value)),
                (key, value) => Some((key.to_string(), value)),
            };
            (0..count).map(entry).collect::<Option<_>>()?
        }
        9 => (*bytes.split_off_first()? != 0).into(),
        0xff => pickle(run_of(bytes, depth)?).into(),
        _ => return None,
    })
}
