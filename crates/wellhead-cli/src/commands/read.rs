//! `wellhead read`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde_json::json;
use wellhead::read_files::arrow_schema::SchemaRef;
use wellhead::read_files::{
    AfterRead, BadRow, DecimalMark, Decoding, EpochUnit, FileRows, Format, ReadFiles, RepeatedHour,
    Row,
};
use wellhead_formats::{Cell, print_json};

use crate::arguments::{FileArguments, ReadArguments, SettleArguments, duration};
use crate::files::settle_of;
use crate::job::{Job, usage};
use crate::records::{Joined, Reading};
use crate::{Failure, schema};

const EXAMPLES: &str = "\
Examples:
  Print the rows of one file:
    wellhead read orders.parquet --once
  Follow a folder, with types, and keep the bad rows aside:
    wellhead read 'inbox/*.csv' --schema 'user:str,amount:float,note:str?' --bad-rows bad.jsonl
  From cron, load the rows that no earlier run has, and move their files away:
    wellhead read 's3://bucket/in/*' --state jobs.db --once --after-read s3://bucket/done --exec ./load.sh";

/// The longest pause between two turns. The source paces its own listings.
const TURN_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, mut_arg("skip_temporary", |it| it.hide(true)))]
pub(crate) struct RowArguments {
    #[command(flatten)]
    files: FileArguments,
    /// Read hidden and temporary names too, such as .a, _a and a.tmp
    #[arg(long, conflicts_with = "skip_temporary")]
    temporary: bool,
    /// The pause between listings: by default 1s, or 10s in a bucket
    #[arg(long, value_name = "TIME", value_parser = duration)]
    interval: Option<Duration>,
    #[command(flatten)]
    complete: SettleArguments,
    /// Delete each file, or move it to this folder, once its rows are done
    #[arg(long, value_name = "delete|FOLDER")]
    after_read: Option<OsString>,

    /// By default, each file's suffix tells it
    #[arg(long, value_parser = ["text", "csv", "jsonl", "parquet", "avro"], help_heading = "Rows")]
    format: Option<String>,
    /// Such as user:str,amount:float,note:str? with the types str, bytes, int, float, bool, decimal,
    /// date and timestamp. A ? makes a field optional
    #[arg(long, value_name = "FIELDS", value_parser = schema::parse, help_heading = "Rows")]
    schema: Option<SchemaRef>,
    /// Append bad rows and unreadable files to this file, as JSON lines, and read on
    #[arg(long, value_name = "FILE", help_heading = "Rows")]
    bad_rows: Option<PathBuf>,
    /// A larger row is bad
    #[arg(long, value_name = "N", default_value_t = Decoding::default().max_row_bytes, help_heading = "Rows")]
    max_row_bytes: usize,
    /// The encoding of text without a byte-order mark
    #[arg(long, default_value = "utf-8", help_heading = "Rows")]
    encoding: String,
    /// Pass over so many lines at the start of each file
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Rows")]
    skip_lines: u64,
    /// What separates CSV's fields. By default the header shows it
    #[arg(long, value_name = "CHAR", value_parser = character, help_heading = "Rows")]
    delimiter: Option<u8>,
    /// What may enclose a field of CSV, or nothing for ''
    #[arg(long, value_name = "CHAR", default_value = "\"", help_heading = "Rows")]
    quote: String,
    /// What takes the meaning from the next character within quotes
    #[arg(long, value_name = "CHAR", value_parser = character, help_heading = "Rows")]
    escape: Option<u8>,
    /// Whether CSV has a header. Without one, its columns are the schema's, in order
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set, help_heading = "Rows")]
    header: bool,
    /// What stands before the fraction of a number
    #[arg(long, value_parser = [".", ","], help_heading = "Values")]
    decimal: Option<String>,
    /// Whether 01/02/2026 is the first of February
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Values")]
    day_first: Option<bool>,
    /// A strptime format to try before the usual spellings
    #[arg(long, value_name = "FORMAT", help_heading = "Values")]
    date_format: Option<String>,
    /// The zone of times that name none
    #[arg(
        long,
        default_value = "UTC",
        value_name = "ZONE",
        help_heading = "Values"
    )]
    timezone: String,
    /// Which is meant by a local time that came twice, as the clocks went back
    #[arg(long, value_parser = ["first", "second"], help_heading = "Values")]
    repeated_hour: Option<String>,
    /// What a number counts since 1970. By default its size shows that
    #[arg(long, value_parser = ["s", "ms", "us", "ns"], help_heading = "Values")]
    epoch_unit: Option<String>,

    #[command(flatten)]
    read: ReadArguments,
    /// Print {"path": ..., "row": ...} for each row
    #[arg(long, help_heading = "Output")]
    with_path: bool,
}

fn character(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        br"\t" => Ok(b'\t'),
        &[byte] => Ok(byte),
        _ => Err("give one ASCII character, or \\t for a tab"),
    }
}

fn decoding_of(arguments: &RowArguments) -> Result<Decoding, Failure> {
    let mut decoding = Decoding::default();
    decoding.format = arguments.format.as_deref().and_then(Format::named);
    (decoding.schema, decoding.max_row_bytes) = (arguments.schema.clone(), arguments.max_row_bytes);
    (decoding.encoding, decoding.skip_lines) = (arguments.encoding.clone(), arguments.skip_lines);
    (decoding.delimiter, decoding.escape) = (arguments.delimiter, arguments.escape);
    let quote = (!arguments.quote.is_empty()).then(|| character(&arguments.quote));
    decoding.quote = quote
        .transpose()
        .map_err(|why| Failure::Usage(format!("--quote: {why}")))?;
    (decoding.header, decoding.day_first) = (arguments.header, arguments.day_first);
    decoding.decimal = arguments.decimal.as_deref().and_then(DecimalMark::named);
    (decoding.date_format, decoding.timezone) =
        (arguments.date_format.clone(), arguments.timezone.clone());
    decoding.repeated_hour = arguments
        .repeated_hour
        .as_deref()
        .and_then(RepeatedHour::named);
    decoding.epoch_unit = arguments.epoch_unit.as_deref().and_then(EpochUnit::named);
    Ok(decoding)
}

fn source_of(job: &Job, arguments: &RowArguments) -> Result<ReadFiles, Failure> {
    let mut source = ReadFiles::new(job.pattern.clone());
    source.selection = job.selection.clone();
    source.selection.skip_temporary = !arguments.temporary;
    source
        .selection
        .own_files
        .extend(arguments.bad_rows.clone());
    (source.settle, source.decoding) = (settle_of(&arguments.complete)?, decoding_of(arguments)?);
    (source.follow, source.interval) = (!arguments.read.once, arguments.interval);
    source.passes_bad_rows = arguments.bad_rows.is_some();
    if let Some(text) = &arguments.after_read {
        source.after_read = AfterRead::named(text.as_bytes()).map_err(usage)?;
    }
    Ok(source)
}

fn write_bad(mut file: &File, row: &Row, bad: &BadRow) -> io::Result<()> {
    let mut fields = json!({
        "path": row.path().to_string_lossy(),
        "line": bad.line,
        "data": String::from_utf8_lossy(&bad.data),
        "error": bad.error,
    });
    if str::from_utf8(&bad.data).is_err() {
        fields["data_hex"] = crate::hex(&bad.data).into();
    }
    file.write_all(format!("{fields}\n").as_bytes())
}

fn write_good(output: &mut Vec<u8>, row: &Row, value: Cell<'_>, with_path: bool) {
    if with_path {
        output.extend(br#"{"path":"#);
        print_json(output, Cell::Text(&row.path().to_string_lossy()));
        output.extend(br#","row":"#);
    }
    print_json(output, value);
    output.extend(if with_path { "}\n" } else { "\n" }.bytes());
}

pub(crate) fn run(arguments: &RowArguments) -> Result<u8, Failure> {
    let job = Job::new("read", &arguments.files)?;
    let source = source_of(&job, arguments)?;
    let open = |path: &PathBuf| {
        let file = File::options().create(true).append(true).open(path);
        file.map_err(|error| Failure::Other(format!("cannot open {path:?}: {error}")))
    };
    let (aside, mut bad_rows) = (arguments.bad_rows.as_ref().map(open).transpose()?, 0);
    job.driver.monitor().count("bad_rows", 0);
    // The files of bad rows are about to be removed.
    let is_file = |file: &File| file.metadata().is_ok_and(|it| it.is_file());
    let is_only_copy = arguments.after_read.is_some() && aside.as_ref().is_some_and(is_file);
    let reading = Reading {
        driver: &job.driver,
        ending: &job.ending,
        arguments: &arguments.read,
        interval: arguments
            .interval
            .map_or(TURN_PAUSE, |it| it.min(TURN_PAUSE)),
        resumes: arguments.files.kept.state.is_some(),
        ends_with_nul: false,
        joined: Joined::default(),
    };
    let outcome = reading.run(FileRows(source), |output, record| {
        match (record.value.get(), &aside) {
            (Ok(value), _) => {
                write_good(output, &record.value, value, arguments.with_path);
                Ok(())
            }
            (Err(bad), Some(file)) => {
                bad_rows += 1;
                job.driver.monitor().count("bad_rows", 1);
                // A closed pipe would be taken for a reader of the rows that has had enough.
                write_bad(file, &record.value, bad)
                    .and_then(|()| {
                        if is_only_copy {
                            file.sync_data()
                        } else {
                            Ok(())
                        }
                    })
                    .map_err(|error| io::Error::other(format!("--bad-rows: {error}")))
            }
            (Err(bad), None) => Err(io::Error::other(bad.error.clone())),
        }
    });
    if let (Some(path), 1..) = (&arguments.bad_rows, bad_rows) {
        log::warn!("{bad_rows} bad rows or files are in {path:?}.");
    }
    outcome.map(|()| job.ending.exit_code().unwrap_or(0))
}
