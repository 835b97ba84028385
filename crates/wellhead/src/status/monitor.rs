//! Follows the turns and the commits of one read or Watch.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wellhead_core::{Resume, Ticket, Timestamp};

use super::{CommitWait, End, Report, Since};
use crate::system::{lock, now};

/// The counters, as Beam's metrics name them, and what each counts.
pub(super) const COUNTERS: [(&str, &str); 15] = [
    (
        "records",
        "Records that were read, or outputs that were emitted.",
    ),
    ("polls", "Calls of the poll function."),
    (
        "duplicates_dropped",
        "Outputs of Watch whose key had been seen.",
    ),
    ("retries", "Transient errors."),
    (
        "failed_acknowledgements",
        "Marks whose finalization failed or came too late.",
    ),
    (
        "late_outputs",
        "Outputs that were behind the watermark of their input.",
    ),
    (
        "late_rows",
        "Rows that were behind the watermark of their split.",
    ),
    ("bad_rows", "Rows and files that could not be decoded."),
    ("files_read", "Files that were read to their ends."),
    (
        "files_skipped",
        "Files that arrived behind the timestamp cursor.",
    ),
    (
        "files_with_lost_lines",
        "Files that have lost lines, or may have.",
    ),
    ("bytes_lost", "Bytes of logs that are known to be lost."),
    ("lines_cut", "Records that were longer than the limit."),
    (
        "lines_with_invalid_bytes",
        "Records in which bytes were replaced.",
    ),
    (
        "lines_without_timestamp",
        "Records whose time could not be parsed.",
    ),
];
const LONGEST_ERROR: usize = 2000;
/// A restriction with no name that is this late for its turn has moved to another worker.
const MOVED_AFTER: Duration = Duration::from_secs(300);

/// One restriction's run of turns.
struct Part {
    /// Only a session gives it one.
    name: Option<String>,
    at: Resume,
    moved: Timestamp,
    backlog: Option<u64>,
    in_turn: Option<Timestamp>,
    retrying: Option<Timestamp>,
    /// Whether its last turn met a failure.
    has_failed: bool,
}

impl Part {
    fn new(name: Option<String>, at: Resume) -> Self {
        Self {
            name,
            at,
            moved: now(),
            backlog: None,
            in_turn: None,
            retrying: None,
            has_failed: false,
        }
    }

    fn name(&self) -> String {
        self.name.clone().unwrap_or_default()
    }
}

#[derive(Default)]
struct Run {
    started: Option<Timestamp>,
    end: Option<End>,
    /// `None` for what this run does not count.
    counts: [Option<u64>; COUNTERS.len()],
    parts: HashMap<Ticket, Part>,
    last_commit: Option<Timestamp>,
    last_error: Option<Since<String>>,
    in_step: Option<Since<(String, Timestamp)>>,
    /// What the driver's handler has failed at, and is to try again.
    failing: Option<Since<String>>,
    commit: Option<Since<CommitWait>>,
    /// Whether a split or input has ended with some of its files left out.
    has_left_gap: bool,
}

impl Run {
    fn count(&mut self, metric: &str, value: u64) {
        if let Some(place) = COUNTERS.iter().position(|(name, _)| *name == metric) {
            *self.counts[place].get_or_insert(0) += value;
        }
    }

    /// The part that has the earliest such time.
    fn longest(&self, since: impl Fn(&Part) -> Option<Timestamp>) -> Option<Since<String>> {
        let all = self.parts.values().filter_map(|it| Some((since(it)?, it)));
        let (time, part) = all.min_by_key(|&(time, part)| (time, &part.name))?;
        let what = part.name();
        Some(Since { time, what })
    }
}

/// All its clones follow the same run.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Run>>);

impl std::fmt::Debug for Monitor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Monitor")
    }
}

impl Monitor {
    /// Begins a run, after the one that left `earlier`.
    pub(crate) fn start(&self, earlier: Option<Report>) {
        let (last_commit, last_error) = earlier.map(|it| (it.last_commit, it.last_error)).unzip();
        let mut run = lock(&self.0);
        *run = Run {
            started: Some(now()),
            counts: run.counts.map(|count| count.and(Some(0))),
            last_commit: last_commit.flatten(),
            last_error: last_error.flatten(),
            ..Run::default()
        };
    }

    /// Gives a new restriction its name.
    pub(crate) fn add(&self, name: String, at: Resume) {
        (lock(&self.0).parts).insert(at.ticket, Part::new(Some(name), at));
    }

    pub(crate) fn begin_turn(&self, from: &Resume, now: Timestamp) {
        let mut run = lock(&self.0);
        let part = (run.parts.entry(from.ticket)).or_insert_with(|| Part::new(None, *from));
        part.in_turn.get_or_insert(now);
    }

    /// `metrics` and `gap` are those of its outcome. A turn that was not `due` has left its work as it was.
    pub(crate) fn end_turn(
        &self,
        (from, residual): (&Resume, Option<&Resume>),
        due: bool,
        metrics: &[(&str, u64)],
        gap: Option<String>,
    ) {
        gap.iter().for_each(|why| self.note_error(why));
        let value_of = |metric| metrics.iter().find(|it| it.0 == metric).map(|it| it.1);
        let mut run = lock(&self.0);
        for &(metric, value) in metrics {
            run.count(metric, value);
        }
        run.has_left_gap |= gap.is_some() && residual.is_none();
        let (Some(mut part), Some(&at)) = (run.parts.remove(&from.ticket), residual) else {
            return;
        };
        if at.watermark > part.at.watermark {
            part.moved = now();
        }
        if due {
            let is_empty = value_of("records") <= Some(0);
            let has_failed = gap.is_some() || value_of("retries").is_some() && is_empty;
            // The first turn of a new reader may only connect, which shows no recovery.
            let may_fail = part.has_failed && is_empty && value_of("polls").is_none();
            part.retrying = (has_failed || may_fail).then(|| part.retrying.unwrap_or_else(now));
            part.has_failed = has_failed;
            (part.backlog, part.in_turn) = (value_of("backlog_bytes"), None);
        }
        run.parts.insert(at.ticket, Part { at, ..part });
    }

    /// Adds to a counter that no turn's outcome has. Any other metric is ignored.
    pub fn count(&self, metric: &str, value: u64) {
        lock(&self.0).count(metric, value);
    }

    /// Notes an error that the run may get over. That of a failed run stays.
    pub fn note_error(&self, error: &dyn Display) {
        let what = error.to_string().chars().take(LONGEST_ERROR).collect();
        let mut run = lock(&self.0);
        if run.end.is_none() {
            run.last_error = Some(Since { time: now(), what });
        }
    }

    /// Notes the error that ends the run.
    pub fn fail(&self, error: &dyn Display) {
        self.note_error(error);
        self.end(End::Failed);
    }

    /// Notes what the driver's handler has yet to succeed at, or that it has nothing of the kind.
    pub fn note_failing(&self, what: Option<String>) {
        let mut run = lock(&self.0);
        let time = run.failing.as_ref().map_or_else(now, |it| it.time);
        run.failing = what.map(|what| Since { time, what });
    }

    /// Only the first call counts. A run that leaves its handler failing, or a gap, has failed.
    pub fn end(&self, end: End) {
        let mut run = lock(&self.0);
        let is_undone = end == End::Finished && (run.failing.is_some() || run.has_left_gap);
        run.end
            .get_or_insert(if is_undone { End::Failed } else { end });
    }

    /// Notes the step that the oldest open bundle is in, that bundle's age, and how long ago it last
    /// entered or left a step.
    pub fn note_step(&self, step: Option<(String, Duration, Duration)>) {
        lock(&self.0).in_step = step.map(|(name, age, still)| Since {
            time: now() - age,
            what: (name, now() - still),
        });
    }

    pub(crate) fn note_commit(&self) {
        lock(&self.0).last_commit = Some(now());
    }

    /// Notes that the turn on `from` has committed some of its outputs, and so is not stuck.
    pub(crate) fn note_progress(&self, from: &Resume) {
        self.note_commit();
        if let Some(part) = lock(&self.0).parts.get_mut(&from.ticket) {
            part.in_turn = Some(now());
        }
    }

    pub(crate) fn note_wait(&self, commit: Option<Since<CommitWait>>) {
        lock(&self.0).commit = commit;
    }

    pub(super) fn counts(&self) -> [Option<u64>; COUNTERS.len()] {
        lock(&self.0).counts
    }

    /// The bytes that are left to read, if any split knows.
    pub fn backlog(&self) -> Option<u64> {
        let run = lock(&self.0);
        let known = run.parts.values().filter_map(|part| part.backlog);
        known.reduce(u64::saturating_add)
    }

    /// It has no rate, which takes several of them.
    pub(super) fn report(&self) -> Report {
        let (time, backlog, mut run) = (now(), self.backlog(), lock(&self.0));
        run.parts.retain(|_, part| {
            part.name.is_some() || part.in_turn.is_some() || time.since(part.at.due) < MOVED_AFTER
        });
        let least = (run.parts.values()).min_by_key(|it| (it.at.watermark, it.moved, &it.name));
        Report {
            time,
            process: std::process::id(),
            started: run.started.unwrap_or(time),
            end: run.end,
            records: run.counts[0].unwrap_or(0),
            rate: 0.0,
            backlog,
            watermark: least.map(|part| Since {
                time: part.moved,
                what: (part.at.watermark, part.name()),
            }),
            last_commit: run.last_commit,
            last_error: run.last_error.clone(),
            retrying: (run.failing.clone()).or_else(|| run.longest(|part| part.retrying)),
            in_turn: run.longest(|part| part.in_turn),
            in_step: run.in_step.clone(),
            commit: run.commit.clone(),
        }
    }
}
