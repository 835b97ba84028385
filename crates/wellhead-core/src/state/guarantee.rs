//! Works out whether the files of a job get each row once, and which of them a commit publishes.

use std::collections::BTreeSet;

use super::{CommitPolicy, Work};
use crate::graph::{Edge, Graph, StepKind::*};
use crate::{Error, ErrorKind, Result};

/// What event time a source gives a record that it reads again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EventTimes {
    /// The same, because it is in the record.
    InRecords,
    /// A later one.
    OfReading,
    /// Only its author knows.
    #[default]
    Unknown,
}

/// How the files of one `WriteFiles` are committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guarantee {
    /// Whether its rows are the whole results of windows. A commit then publishes only the windows
    /// that a restart keeps closed, and a restart writes none of those again.
    pub is_by_window: bool,
    /// Why a crash may repeat rows, if it may.
    pub repeats_because: Option<String>,
}

impl Guarantee {
    /// For the step `writer` of `work`. It fails if a commit could not cover all of its rows.
    pub fn of(graph: &Graph, work: &Work, policy: CommitPolicy, writer: usize) -> Result<Self> {
        let label = |step: usize| &graph.0[step].label;
        let own = graph.main_path(work.source, writer);
        let later = own.iter().filter(|&&step| step != work.source);
        let inputs = later.flat_map(|&step| &graph.0[step].inputs);
        let others = inputs.filter(|input| !input.1 && !own.contains(&input.0));
        let others = Vec::from_iter(others.map(|input| input.0));
        let joined = graph.main_inputs_of(&others);
        if let Some(&other) = work.other_sources.iter().find(|it| joined.contains(it)) {
            let message = format!(
                "{} has the state of {}, but also takes the records of {}, which would not wait for \
                 its files. Leave state out of WriteFiles, and apply a wellhead.Commit for each \
                 source's state to its result.",
                label(writer),
                work.name,
                label(other)
            );
            return Err(Error::new(ErrorKind::Configuration, message));
        }
        let mut edges = graph.edges_after([work.source]);
        edges.retain(|edge| own.contains(&edge.producer) && own.contains(&edge.consumer));
        let shape = (others.first())
            .map(|&other| format!("it also takes the records of {}", label(other)))
            .or_else(|| not_in_whole_windows(graph, &edges, writer));
        let (is_by_window, repeats_because) = match policy {
            CommitPolicy::Fused => (false, None),
            CommitPolicy::End => (shape.is_none(), None),
            CommitPolicy::Watermark {
                closes_windows,
                stamps_bundles,
                ..
            } => {
                let why = "the job has other steps behind which windows cannot stay closed";
                let shape = shape.or_else(|| (!closes_windows).then(|| why.into()));
                let times = match work.times {
                    EventTimes::InRecords => None,
                    EventTimes::OfReading if stamps_bundles => None,
                    EventTimes::OfReading => Some(
                        "records that are read again get later event times, and not all of the \
                         job's shuffles group in the same fixed windows",
                    ),
                    EventTimes::Unknown => {
                        Some("the source may give other event times to records that it reads again")
                    }
                };
                (shape.is_none(), shape.or(times.map(Into::into)))
            }
        };
        Ok(Self {
            is_by_window,
            repeats_because,
        })
    }
}

/// Why not, unless every row that reaches `writer` along `edges` is the result of a window that fires
/// once, and is still in that window.
fn not_in_whole_windows(graph: &Graph, edges: &[Edge], writer: usize) -> Option<String> {
    // The steps that get a record which no grouping has had, and those that get results.
    let mut ungrouped = BTreeSet::from_iter(edges.first().map(|edge| edge.producer));
    let mut grouped = BTreeSet::new();
    for edge in edges {
        let step = &graph.0[edge.consumer];
        let takes_results = grouped.contains(&edge.producer);
        let why = match step.kind {
            SessionGrouping => "groups in sessions",
            Grouping if step.fires_once_in.is_none() => "can fire a window more than once",
            Grouping => {
                grouped.insert(edge.consumer);
                continue;
            }
            WindowInto if takes_results => "takes results out of their windows",
            Stateful | Unbounded | GlobalGrouping | MergingGrouping | TriggeredGrouping => {
                "keeps records in a way that cannot be seen"
            }
            _ if takes_results && !edge.is_fused => "shuffles the results of windows",
            _ => {
                grouped.extend(takes_results.then_some(edge.consumer));
                ungrouped.extend((ungrouped.contains(&edge.producer)).then_some(edge.consumer));
                continue;
            }
        };
        return Some(format!("{} {why}", step.label));
    }
    let why = "the job has a shuffle, and these rows are not the results of windows";
    (ungrouped.contains(&writer) || edges.is_empty()).then(|| why.into())
}
