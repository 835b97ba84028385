//! `wellhead state list` and `show`.

use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};
use wellhead::Timestamp;
use wellhead::state::{JobSummary, PartSummary};

use super::cursor;
use super::marks::{Mark, matches_files};
use crate::table::{printable, table, time};

/// Of a mark or a cursor, in a table.
const MOST_CHARACTERS: usize = 200;

pub(super) fn list(jobs: &[JobSummary], json: bool) -> Vec<String> {
    let keys = |job: &JobSummary| job.parts.iter().map(|part| part.seen_keys).sum::<usize>();
    if json {
        let line = |job: &JobSummary| json!({"name": job.name, "source": job.source, "parts": job.parts.len(), "seen_keys": keys(job)});
        return jobs.iter().map(|job| line(job).to_string()).collect();
    }
    let row = |job: &JobSummary| {
        [
            job.name.clone(),
            job.parts.len().to_string(),
            keys(job).to_string(),
            job.source.clone(),
        ]
    };
    table(
        ["NAME", "PARTS", "SEEN KEYS", "SOURCE"],
        jobs.iter().map(row),
    )
}

/// Each place that a mark holds, as a line and as JSON.
fn places_in(mark: &Mark) -> Vec<(String, Value)> {
    match mark {
        #[cfg(feature = "kafka")]
        Mark::Kafka(mark) => Vec::from_iter(mark.partitions().map(|(topic, partition, offset)| {
            let line = format!("topic {topic}, partition {partition}, offset {offset}");
            (
                line,
                json!({"topic": topic, "partition": partition, "offset": offset}),
            )
        })),
        Mark::Tail(mark) => Vec::from_iter(mark.files().map(|(path, offset)| {
            let path = String::from_utf8_lossy(path.as_os_str().as_bytes());
            (
                format!("{path}, offset {offset}"),
                json!({"path": path, "offset": offset}),
            )
        })),
        Mark::Rows(mark) => {
            let (read, begun) = mark.files().unwrap_or_default();
            let begun = begun.iter().map(|(path, rows)| {
                let path = String::from_utf8_lossy(path);
                (
                    format!("{path}, after line or row {rows}"),
                    json!({"path": path, "rows": rows}),
                )
            });
            let read = (format!("{read} file(s) read"), json!({"files_read": read}));
            std::iter::once(read).chain(begun).collect()
        }
    }
}

/// The lines of a part's mark or cursor, and its JSON.
fn position_of(job: &JobSummary, part: &PartSummary) -> (Vec<String>, Value) {
    // What a watch over files keeps there is only which of them have yet to settle.
    let Some(bytes) = part.mark.as_deref().filter(|_| !matches_files(&job.source)) else {
        return (Vec::new(), Value::Null);
    };
    if let Some(mark) = Mark::of(&part.source, Some(bytes)) {
        let (lines, values): (_, Vec<_>) = places_in(&mark).into_iter().unzip();
        return (lines, values.into());
    }
    let value = (part.is_input && part.is_of_python).then(|| cursor::decode(bytes));
    let (line, value) = match (value.flatten(), bytes) {
        (Some(value), _) => (value.to_string(), value),
        (None, [0x80, 2..=5, .., b'.']) => (cursor::pickle(bytes), Value::Null),
        (None, _) => (format!("b'{}'", bytes.escape_ascii()), Value::Null),
    };
    let rest = if line.chars().count() > MOST_CHARACTERS {
        "..."
    } else {
        ""
    };
    (
        vec![
            line.chars()
                .take(MOST_CHARACTERS)
                .chain(rest.chars())
                .collect(),
        ],
        value,
    )
}

pub(super) fn show(job: &JobSummary, json: bool) -> Vec<String> {
    if json {
        let line = |part: &PartSummary| {
            json!({
                "part": part.label,
                "watermark_micros": (part.watermark > Timestamp::MIN).then(|| part.watermark.micros()),
                "mark": position_of(job, part).1,
                "mark_hex": part.mark.as_deref().map(crate::hex),
                "seen_keys": part.seen_keys,
                "held_outputs": part.held_outputs,
            })
        };
        return Vec::from_iter(job.parts.iter().map(|part| line(part).to_string()));
    }
    let rows = |part: &PartSummary| {
        let mut lines = position_of(job, part).0.into_iter();
        let first = [
            time(part.watermark),
            lines.next().unwrap_or("-".into()),
            part.seen_keys.to_string(),
            part.held_outputs.to_string(),
            part.label.clone(),
        ];
        let further = lines.map(|line| ["", &line, "", "", ""].map(String::from));
        std::iter::once(first).chain(further)
    };
    let heads = [
        "WATERMARK",
        "MARK OR CURSOR",
        "SEEN KEYS",
        "HELD",
        "SPLIT OR INPUT",
    ];
    let mut lines = vec![printable(&format!("{}: {}", job.name, job.source))];
    lines.extend(table(heads, job.parts.iter().flat_map(rows)));
    lines
}
