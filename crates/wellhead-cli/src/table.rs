//! Text for people: times, and rows in columns.

use std::io::{Write, stdout};
use std::time::Duration;

use wellhead::Timestamp;

use crate::Failure;

pub(crate) fn time(time: Timestamp) -> String {
    match jiff::Timestamp::from_microsecond(time.micros()) {
        _ if time == Timestamp::MIN => "-".into(),
        Ok(time) => format!("{time:.3}"),
        Err(_) => format!("{} µs", time.micros()),
    }
}

/// In whole seconds.
pub(crate) fn span(span: Duration) -> String {
    humantime::format_duration(Duration::from_secs(span.as_secs())).to_string()
}

/// A name or a message from a file must not steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(escape).collect()
}

pub(crate) fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows = Vec::from_iter(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(2 + width - cell.chars().count()));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub(crate) fn table<const N: usize>(
    heads: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    columns(std::iter::once(heads.map(String::from)).chain(rows))
}

pub(crate) fn print(lines: &[String]) -> Result<(), Failure> {
    let mut output = stdout().lock();
    let written = lines.iter().try_for_each(|line| writeln!(output, "{line}"));
    written.map_err(Failure::Output)
}
