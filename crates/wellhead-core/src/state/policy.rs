//! Works out from a pipeline's graph when the work on a record is done, if that can be told.

use std::collections::BTreeSet;

use super::EventTimes;
use crate::graph::{Edge, Graph, StepKind::*};
use crate::runner::RunnerProfile;
use crate::{Error, ErrorKind, Result};

/// When the work on a turn's records is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitPolicy {
    /// When its bundle is.
    Fused,
    /// When the watermark has passed them at the end of the work.
    Watermark {
        /// The most shuffles that a record goes through.
        levels: usize,
        /// Whether windows that were written are to stay closed after a restart.
        closes_windows: bool,
        /// Whether all records of a bundle get one event time. A turn is then committed together
        /// with its window, so no record of a written window is read again at a later time.
        stamps_bundles: bool,
    },
    /// When the job is.
    End,
}

/// A read or a Watch with state, and where the work on its records ends.
#[derive(Clone, Debug, Default)]
pub struct Work {
    /// What messages call the source.
    pub name: String,
    /// Its step.
    pub source: usize,
    /// The steps whose outputs were given to `Commit`.
    pub ends: Vec<usize>,
    /// Whether the source has no stop condition.
    pub is_endless: bool,
    /// Whether the user has said how long a step may keep a record.
    pub has_hold: bool,
    /// Whether a `WriteFiles` is among the ends.
    pub writes_files: bool,
    /// Those of the source.
    pub times: EventTimes,
    /// The steps of the pipeline's other reads and Watches.
    pub other_sources: Vec<usize>,
}

impl CommitPolicy {
    /// Fails unless `work` can be followed to its end on `runner`.
    pub fn of(graph: &Graph, work: &Work, runner: &RunnerProfile) -> Result<Self> {
        let refuse = |message: String| Err(Error::new(ErrorKind::Configuration, message));
        let (name, label) = (&work.name, |edge: &Edge| &graph.0[edge.consumer].label);
        let kind = |edge: &Edge| graph.0[edge.consumer].kind;
        let edges = graph.edges_after([work.source]);
        let shuffles = graph.shuffles_after(work.source);
        let Some(first) = shuffles.first() else {
            return Ok(Self::Fused);
        };
        if work.ends.is_empty() {
            return refuse(format!(
                "{name} has state, but {} is not fused with it, so records would be committed \
                 before the work on them is done. Mark the end of that work: \
                 `results | wellhead.Commit(state)`, or give the state to WriteFiles.",
                label(first)
            ));
        }
        if let Some(uncovered) = first_uncovered(graph, &edges, &work.ends) {
            return refuse(format!(
                "{} works on the records of {name}, but does not lead to its Commit, which would \
                 not wait for it. Give Commit the result of every branch: \
                 `(first, second) | wellhead.Commit(state)`.",
                label(uncovered)
            ));
        }
        if runner.is_sequential {
            return Ok(Self::End);
        }
        if let Some(external) = edges.iter().find(|edge| kind(edge) == External) {
            return refuse(format!(
                "Commit cannot tell when the records of {name} are done, because {} runs outside \
                 this worker, where a failure cannot be seen. Do without that step, or give the \
                 source a termination or a max_read_time and pass --runner=FnApiRunner.",
                label(external)
            ));
        }
        let hidden = |edge| Some((edge, hidden_from_the_watermark(graph, edge)?));
        let hidden = Vec::from_iter(shuffles.iter().filter_map(hidden));
        let has_sessions = shuffles.iter().any(|edge| kind(edge) == SessionGrouping);
        if !work.is_endless && (work.writes_files || has_sessions || !hidden.is_empty()) {
            return Ok(Self::End);
        }
        for &(edge, reason) in &hidden {
            let why = match &graph.0[edge.consumer].outlasts_hold {
                _ if edge.is_side => format!(
                    "{reason}. Do without that step. If it writes files, use wellhead.WriteFiles"
                ),
                Some(known) => known.clone(),
                None if work.has_hold => continue,
                None => format!(
                    "{reason}. Say how long it may keep a record, with hold= on Commit or WriteFiles"
                ),
            };
            return refuse(format!(
                "Commit cannot tell when the records of {name} are done, because {} {why}. Or end \
                 the source, with follow=False, a max_read_time or a termination: everything is \
                 then committed when the job ends.",
                label(edge)
            ));
        }
        // A record that a restart drops as late must be in no open session, and be kept by no step.
        let closes_windows = shuffles.iter().any(|edge| kind(edge).is_grouping())
            && !has_sessions
            && hidden.is_empty()
            && !regroups(graph, &edges);
        let windows = |edge: &Edge| graph.0[edge.consumer].fires_once_in;
        let stamps_bundles = closes_windows
            && work.writes_files
            && work.times == EventTimes::OfReading
            && windows(first).is_some_and(|it| it.are_fixed)
            && shuffles.iter().all(|edge| windows(edge) == windows(first));
        // Groupings in the same windows are all done at the same watermark.
        let deepest = shuffles.iter().map(|edge| edge.level).max();
        Ok(Self::Watermark {
            levels: 1 + deepest.filter(|_| !stamps_bundles).unwrap_or(0),
            closes_windows,
            stamps_bundles,
        })
    }

    /// Whether all records of a bundle get one event time.
    pub fn stamps_bundles(self) -> bool {
        matches!(self, Self::Watermark { stamps_bundles, .. } if stamps_bundles)
    }
}

/// Why the watermark does not show when the consumer is done with an element, if it does not.
fn hidden_from_the_watermark(graph: &Graph, edge: &Edge) -> Option<&'static str> {
    Some(match graph.0[edge.consumer].kind {
        _ if edge.is_side => "takes the records as a side input",
        GlobalGrouping => "groups in the global window, which never ends",
        MergingGrouping => "groups in windows that merge, whose ends are not known beforehand",
        TriggeredGrouping => "has a trigger that does not follow the watermark",
        Stateful => "has state or timers, and may keep a record for any length of time",
        Unbounded => "may work on one element for ever",
        External => "runs outside this worker",
        Plain | WindowInto | Flatten | Reshuffle | WithinReshuffle | Unfused | Grouping
        | SessionGrouping => return None,
    })
}

/// The edge into a step that may still be at work when everything has passed `ends`.
fn first_uncovered<'a>(graph: &Graph, edges: &'a [Edge], ends: &[usize]) -> Option<&'a Edge> {
    let waited_for = graph.leading_to(ends);
    edges.iter().find(|edge| {
        // Each consumer of a shuffle's output gets bundles of its own.
        let producer = graph.0[edge.producer].kind;
        let is_dofn = matches!(
            producer,
            Plain | WindowInto | Unfused | Stateful | Unbounded
        );
        !(waited_for.contains(&edge.consumer) || (edge.is_fused && is_dofn))
    })
}

/// Whether the results of a grouping are grouped again in other windows.
fn regroups(graph: &Graph, edges: &[Edge]) -> bool {
    let (mut grouped, mut rewindowed) = (BTreeSet::new(), BTreeSet::new());
    edges.iter().any(|edge| {
        let kind = graph.0[edge.consumer].kind;
        let is_grouped = grouped.contains(&edge.producer);
        let is_rewindowed = rewindowed.contains(&edge.producer);
        if is_grouped || kind.is_grouping() {
            grouped.insert(edge.consumer);
        }
        if is_rewindowed || (is_grouped && kind == WindowInto) {
            rewindowed.insert(edge.consumer);
        }
        is_rewindowed && kind.is_grouping()
    })
}
