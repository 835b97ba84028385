//! Judges a job by its report: whether it is well, and what holds it back.

use std::time::Duration;

use wellhead::Timestamp;
use wellhead::state::JobStatus;
use wellhead::status::{CommitWait, End, Report, Since};

use crate::table::{span, time};

/// A turn or a step that has taken less is not worth naming. A report may be as old.
const SHORT: Duration = Duration::from_secs(2);

pub(crate) enum Health {
    Running,
    /// With the reason.
    Stalled(String),
    Ended(End),
    Killed,
    /// Its last run has finished, too long ago.
    Overdue,
    /// It does not run, and has left no report.
    Unknown,
}

impl Health {
    pub(crate) fn word(&self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stalled(_) => "stalled",
            Self::Ended(End::Finished) => "finished",
            Self::Ended(End::Stopped) | Self::Unknown => "stopped",
            Self::Ended(End::Failed) => "failed",
            Self::Killed => "killed",
            Self::Overdue => "overdue",
        }
    }

    /// `None` if it is well.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        match self {
            Self::Running | Self::Ended(End::Finished) => None,
            Self::Stalled(_) => Some(4),
            Self::Ended(_) | Self::Killed | Self::Overdue | Self::Unknown => Some(3),
        }
    }
}

/// What a commit waits for.
pub(crate) struct Holder {
    /// The split, input, step or folder, if it is one.
    pub(crate) name: Option<String>,
    pub(crate) text: String,
    /// Since when it has made no progress, unless it is a wait that the job has asked for.
    stuck_since: Option<Timestamp>,
}

/// The step or the turn that has been at work for long. A step that keeps returning is not stuck.
fn at_work(report: &Report) -> Option<Since<Holder>> {
    let is_long = |since: Timestamp| report.time.since(since) >= SHORT;
    let step = report.in_step.as_ref().filter(|it| is_long(it.time));
    let turn = report.in_turn.as_ref().filter(|it| is_long(it.time));
    let of_turn = turn.map(|it| format!("the turn of {:?}", it.what));
    let (time, name, text, stuck_since) = match step {
        Some(Since {
            time,
            what: (name, moved),
        }) => {
            // The step may be the turn's own poll or reader.
            let both = of_turn.map(|it| format!(", and {it}")).unwrap_or_default();
            (*time, name, format!("the step {name:?}{both}"), *moved)
        }
        None => (turn?.time, &turn?.what, of_turn?, turn?.time),
    };
    let (name, stuck_since) = (Some(name.clone()), Some(stuck_since));
    Some(Since {
        time,
        what: Holder {
            name,
            text,
            stuck_since,
        },
    })
}

pub(crate) fn commit_held_by(report: &Report) -> Option<Since<Holder>> {
    let Some(Since {
        time: since,
        what: wait,
    }) = &report.commit
    else {
        return at_work(report);
    };
    let (name, text, stuck_since) = match (wait, at_work(report), &report.watermark) {
        (CommitWait::Watermark(step, until), None, Some(least)) if least.what.0 < *until => {
            let split = &least.what.1;
            let text = format!(
                "the watermark of {split:?} to reach {}, for {step:?}",
                time(*until)
            );
            (Some(split), text, Some(least.time.max(*since)))
        }
        (_, Some(busy), _) => {
            return Some(Since {
                time: busy.time.min(*since),
                ..busy
            });
        }
        (CommitWait::Watermark(step, until), ..) => {
            let text = format!(
                "the watermark behind {step:?} to reach {}. The source's has, so the runner or \
                 another source holds it",
                time(*until)
            );
            (Some(step), text, Some(*since).max(report.last_commit))
        }
        (CommitWait::Bundle, ..) => (None, "the work on its last records".into(), Some(*since)),
        (CommitWait::Hold(step), ..) => (Some(step), format!("the hold of {step:?}"), None),
        (CommitWait::Files(folder), ..) => (
            Some(folder),
            format!("the roll_interval of the files in {folder:?}"),
            None,
        ),
        (CommitWait::End, ..) => (None, "the end of the job".into(), None),
    };
    let name = name.cloned();
    Some(Since {
        time: *since,
        what: Holder {
            name,
            text,
            stuck_since,
        },
    })
}

fn why_stalled(report: &Report, now: Timestamp, limit: Duration) -> Option<String> {
    let too_long = |since: Timestamp| {
        Some(report.time.since(since))
            .filter(|it| *it >= limit)
            .map(span)
    };
    if now.since(report.time) >= limit.saturating_add(SHORT) {
        return Some(format!(
            "its process has not reported for {}",
            span(now.since(report.time))
        ));
    }
    if let Some(Since { time, what }) = &report.retrying
        && let Some(so_far) = too_long(*time)
    {
        return Some(format!("{what:?} has been failing for {so_far}"));
    }
    [at_work(report), commit_held_by(report)]
        .into_iter()
        .flatten()
        .find_map(|held| {
            let so_far = too_long(held.what.stuck_since?)?;
            Some(format!(
                "it has waited {so_far} in vain for {}",
                held.what.text
            ))
        })
}

/// A job is stalled once something has held it up for `limit`, and overdue `every` after its end.
pub(crate) fn health_of(
    job: &JobStatus,
    now: Timestamp,
    limit: Duration,
    every: Duration,
) -> Health {
    let end = job.report.as_ref().map(|report| report.end);
    match (job.is_running, end, &job.report) {
        (_, Some(Some(End::Finished)), Some(last)) if now.since(last.time) > every => {
            Health::Overdue
        }
        // `wellhead state seek` holds the name too, and so may a job whose bundle has failed.
        (_, Some(Some(end)), _) => Health::Ended(end),
        (true, Some(None), Some(report)) => {
            why_stalled(report, now, limit).map_or(Health::Running, Health::Stalled)
        }
        (true, ..) => Health::Running,
        (false, Some(None), _) => Health::Killed,
        (false, None, _) => Health::Unknown,
    }
}
