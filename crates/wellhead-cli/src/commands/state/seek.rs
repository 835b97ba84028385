//! `wellhead state seek`.

use std::path::{Path, PathBuf};

use clap::Args;
use wellhead::Timestamp;
#[cfg(feature = "kafka")]
use wellhead::kafka::{KafkaMark, KafkaSource, Topics};
use wellhead::read::CheckpointMark;
use wellhead::seek::{Move, Target};
use wellhead::state::Edit;
use wellhead::system::now;
use wellhead::tail::{LineTime, TailFiles, TailMark};

use super::marks::{Mark, TAILED};
use super::{Named, plan};
#[cfg(feature = "kafka")]
use crate::commands::kafka::ClientArguments;
use crate::table::{table, time};
use crate::{Failure, terminal};

const EXAMPLES: &str = "\
Examples:
  Show what a day back would be, and then go there:
    wellhead state seek jobs.db orders --to 1d --brokers 127.0.0.1:19092
    wellhead state seek jobs.db orders --to 1d --brokers 127.0.0.1:19092 --execute
  Give up all that lies between the stored offset of one partition and 1042:
    wellhead state seek jobs.db orders --topic orders --partition 2 --to 1042 -b 127.0.0.1:19092
  Read a log again from noon:
    wellhead state seek jobs.db logs --path app.log --to 2026-01-31T12:00:00Z";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct SeekArguments {
    #[command(flatten)]
    named: Named,
    /// start, end, an offset, a time such as 2026-01-31T12:00:00Z, or how long ago, such as 1d
    #[arg(long, value_name = "WHERE", value_parser = target)]
    to: Target,
    /// Make the changes. Without this they are only shown
    #[arg(long)]
    execute: bool,

    /// Move only this topic, or another --topic
    #[arg(long, help_heading = "Kafka", conflicts_with = "path")]
    topic: Vec<String>,
    /// Move only the partitions with this number, or another --partition
    #[arg(
        long,
        value_name = "N",
        help_heading = "Kafka",
        conflicts_with = "path"
    )]
    partition: Vec<i32>,
    #[cfg(feature = "kafka")]
    #[command(flatten, next_help_heading = "Kafka")]
    client: ClientArguments,

    /// Move only these logs, each with its rotated files
    #[arg(long, num_args = 1.., help_heading = "Logs")]
    path: Vec<PathBuf>,
    /// How lines tell their time, as in the job: iso8601, container, or a strptime format
    #[arg(
        long,
        default_value = "iso8601",
        value_name = "FORMAT",
        help_heading = "Logs"
    )]
    timestamp_format: String,
    /// A regular expression whose first group is the text to parse instead
    #[arg(long, value_name = "REGEX", help_heading = "Logs")]
    timestamp_pattern: Option<String>,
    /// The zone of times that name none
    #[arg(
        long,
        default_value = "UTC",
        value_name = "ZONE",
        help_heading = "Logs"
    )]
    timezone: String,
    /// The encoding of files without a byte-order mark
    #[arg(long, default_value = "utf-8", help_heading = "Logs")]
    encoding: String,
    /// The files are the logs of containers
    #[arg(long, help_heading = "Logs")]
    container_logs: bool,
}

fn target(text: &str) -> Result<Target, &'static str> {
    let instant = text
        .parse::<jiff::Timestamp>()
        .map(|it| it.as_microsecond());
    match (
        text.to_lowercase().as_str(),
        text.parse(),
        instant,
        humantime::parse_duration(text),
    ) {
        ("start" | "beginning" | "earliest", ..) => Ok(Target::Start),
        ("end" | "latest", ..) => Ok(Target::End),
        (_, Ok(offset), ..) => Ok(Target::Offset(offset)),
        (_, _, Ok(micros), _) => Ok(Target::Time(Timestamp::from_micros(micros))),
        (.., Ok(ago)) => Ok(Target::Time(now() - ago)),
        _ => Err(
            "give start, end, an offset, how long ago, such as 1d or 2h, or a time with its zone, such as 2026-01-31T12:00:00Z",
        ),
    }
}

fn is_same(one: &Path, other: &Path) -> bool {
    matches!((std::path::absolute(one), std::path::absolute(other)), (Ok(a), Ok(b)) if a == b)
}

/// One run of the command, with what it was asked for and has not met yet.
struct Seeking<'a> {
    arguments: &'a SeekArguments,
    topics: Vec<String>,
    partitions: Vec<i32>,
    paths: Vec<PathBuf>,
}

impl Seeking<'_> {
    #[cfg(feature = "kafka")]
    fn in_kafka(&mut self, mark: &mut KafkaMark) -> Result<Vec<Move>, Failure> {
        let SeekArguments {
            topic,
            partition,
            client,
            to,
            ..
        } = self.arguments;
        let chosen = |name: &str, number| {
            (topic.is_empty() || topic.iter().any(|it| it == name))
                && (partition.is_empty() || partition.contains(&number))
        };
        for (name, number, _) in mark.partitions().filter(|it| chosen(it.0, it.1)) {
            self.topics.retain(|it| it != name);
            self.partitions.retain(|it| *it != number);
        }
        let mut source = KafkaSource::new(Topics::Named(Vec::new()));
        source.properties = client.properties()?;
        Ok(mark.seek(&source, chosen, *to)?)
    }

    fn in_logs(&mut self, id: &str, mark: &mut TailMark) -> Result<Vec<Move>, Failure> {
        let here = format!(
            " in {}",
            std::env::current_dir().unwrap_or_default().display()
        );
        if !id[TAILED.len()..].starts_with('/') && !id.ends_with(&here) {
            let message = format!("the paths of {id:?} are relative. Run this in that folder.");
            return Err(Failure::Other(message));
        }
        let (arguments, mut source) = (self.arguments, TailFiles::new(""));
        let mut time = LineTime::new(&arguments.timestamp_format);
        (time.pattern, time.zone) = (
            arguments.timestamp_pattern.clone(),
            arguments.timezone.clone(),
        );
        source.time = matches!(arguments.to, Target::Time(_)).then_some(time);
        (source.encoding, source.container_logs) =
            (Some(arguments.encoding.clone()), arguments.container_logs);
        // An offset is that of one file, and not of its rotations.
        let with_rotations = !matches!(arguments.to, Target::Offset(_));
        let chosen = |path: &Path, log: &Path| {
            let names =
                |given: &PathBuf| is_same(given, path) || with_rotations && is_same(given, log);
            self.paths.retain(|given| !names(given));
            arguments.path.is_empty() || arguments.path.iter().any(names)
        };
        Ok(mark.seek(&source, chosen, arguments.to)?)
    }

    fn first_unmet(&self) -> Option<String> {
        let topics = self.topics.iter().map(|it| format!("the topic {it:?}"));
        let partitions = self.partitions.iter().map(|it| format!("partition {it}"));
        let paths = self.paths.iter().map(|it| format!("the file {it:?}"));
        topics.chain(partitions).chain(paths).next()
    }
}

pub(super) fn run(arguments: &SeekArguments) -> Result<(), Failure> {
    let editing = arguments.named.state()?.edit()?;
    let mut seeking = Seeking {
        arguments,
        topics: arguments.topic.clone(),
        partitions: arguments.partition.clone(),
        paths: arguments.path.clone(),
    };
    let (mut edits, mut all) = (Vec::new(), Vec::new());
    for (place, part) in editing.parts.iter().enumerate() {
        let (moves, mark) = match Mark::of(part.source(), part.saved.position.mark.as_deref()) {
            #[cfg(feature = "kafka")]
            Some(Mark::Kafka(mut mark)) => (seeking.in_kafka(&mut mark)?, mark.encode()?),
            Some(Mark::Tail(mut mark)) => {
                (seeking.in_logs(part.source(), &mut mark)?, mark.encode()?)
            }
            Some(Mark::Rows(_)) | None => {
                return Err(Failure::Other(format!(
                    "only the marks of Kafka and of tailed files can be moved, and this name is that \
                     of {:?}. To read files or inputs again, use `wellhead state forget`.",
                    editing.source
                )));
            }
        };
        let stored = &part.saved.position;
        if stored.mark.as_ref() != Some(&mark) || stored.watermark > Timestamp::MIN {
            edits.push((place, Edit::Mark(mark)));
        }
        all.extend(moves);
    }
    if let Some(unmet) = seeking.first_unmet() {
        let renamed = match (arguments.to, arguments.path.as_slice()) {
            (Target::Offset(_), [_, ..]) => {
                " Give a file that was renamed since the last commit by its new name."
            }
            _ => "",
        };
        let message = format!(
            "no offset is stored for {unmet}. `wellhead state show` lists those that are.{renamed}"
        );
        return Err(Failure::Other(message));
    }
    if let (Target::Offset(_), [first, second, ..]) = (arguments.to, all.as_slice()) {
        return Err(Failure::Usage(format!(
            "an offset is that of one partition or file, and this would move both {:?} and {:?}. \
             Choose one with --topic and --partition, or with --path.",
            first.name, second.name
        )));
    }
    let skipping = all.iter().filter(|it| it.to > it.from).count();
    if skipping > 0 {
        terminal::say(format_args!(
            "This moves {skipping} offset(s) forward. The records in between are not committed, so \
             they may be in no output, and no run will read them."
        ));
    }
    if all.is_empty() {
        terminal::say(
            "No partition or file is stored under this name, so none is moved. One that has appeared \
             since the last commit is read from its start.",
        );
    }
    // A mark may lie before windows that are written, so those come again though it does not go back.
    // Those before a time are opened too, because the job may take its event times from elsewhere.
    let reopens = all.iter().any(|it| it.to < it.from)
        || match arguments.to {
            Target::Start | Target::Offset(_) => true,
            Target::Time(time) => Some(time) < editing.frontier,
            Target::End => false,
        };
    if let Some(frontier) = editing.frontier.filter(|_| !reopens) {
        terminal::say(format_args!(
            "The windows before {} stay closed, so records with earlier times are late.",
            time(frontier)
        ));
    }
    let row = |Move { name, from, to }| {
        let from = if from == u64::MAX {
            "-".into()
        } else {
            from.to_string()
        };
        [from, to.to_string(), name]
    };
    let shown = table(
        ["OFFSET", "NEW OFFSET", "PARTITION OR FILE"],
        all.into_iter().map(row),
    );
    plan::carry_out(editing, (edits, reopens), &shown, arguments.execute)
}
