//! A pipeline's graph and its runner, for the checks at submission. Steps go by their places.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use wellhead_core::graph::{self, Step, StepKind, Windows};
use wellhead_core::runner;
use wellhead_core::state::{CommitPolicy, EventTimes, Guarantee, Work};
use wellhead_python::boundary::raise;

/// What one runner needs.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct RunnerProfile(pub(crate) runner::RunnerProfile);

#[pymethods]
impl RunnerProfile {
    /// `with_holds` adds those to the profile, for a runner that may be Prism.
    #[new]
    #[pyo3(signature = (name, with_holds=false))]
    fn new(name: &str, with_holds: bool) -> Self {
        let mut profile = runner::RunnerProfile::named(name);
        profile.needs_holds |= with_holds;
        Self(profile)
    }

    #[getter]
    fn is_local(&self) -> bool {
        self.0.is_local
    }

    #[getter]
    fn is_sequential(&self) -> bool {
        self.0.is_sequential
    }

    #[getter]
    fn sleeps_in_finalization(&self) -> bool {
        self.0.sleeps_in_finalization
    }
}

/// A policy as plain values, which are pickled: its kind, its levels, whether it closes windows and
/// whether it stamps bundles.
pub(crate) type Policy = (String, usize, bool, bool);

pub(crate) fn policy_of((kind, levels, closes_windows, stamps_bundles): Policy) -> CommitPolicy {
    match kind.as_str() {
        "fused" => CommitPolicy::Fused,
        "watermark" => CommitPolicy::Watermark {
            levels,
            closes_windows,
            stamps_bundles,
        },
        _ => CommitPolicy::End,
    }
}

fn kind_of(name: &str) -> StepKind {
    match name {
        "plain" => StepKind::Plain,
        "window_into" => StepKind::WindowInto,
        "flatten" => StepKind::Flatten,
        "reshuffle" => StepKind::Reshuffle,
        "within_reshuffle" => StepKind::WithinReshuffle,
        "unfused" => StepKind::Unfused,
        "stateful" => StepKind::Stateful,
        "unbounded" => StepKind::Unbounded,
        "grouping" => StepKind::Grouping,
        "global_grouping" => StepKind::GlobalGrouping,
        "session_grouping" => StepKind::SessionGrouping,
        "merging_grouping" => StepKind::MergingGrouping,
        "triggered_grouping" => StepKind::TriggeredGrouping,
        _ => StepKind::External,
    }
}

/// The fields of a [`Step`], in their order.
#[derive(FromPyObject)]
struct Described(
    String,
    String,
    usize,
    Option<(usize, bool)>,
    Option<String>,
    Vec<(usize, bool)>,
);

/// The fields of a [`Work`], and the steps of its writers.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct DescribedWork {
    name: String,
    source: usize,
    ends: Vec<usize>,
    is_endless: bool,
    has_hold: bool,
    times: String,
    other_sources: Vec<usize>,
    writers: Vec<usize>,
}

/// Whether a writer goes by window, and why it may repeat rows.
type Promised = (bool, Option<String>);

#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Graph(graph::Graph);

#[pymethods]
impl Graph {
    #[new]
    fn new(steps: Vec<Described>) -> PyResult<Self> {
        let steps = steps.into_iter().enumerate();
        let steps = steps.map(|(place, described)| {
            let Described(label, kind, environment, windows, outlasts_hold, inputs) = described;
            if inputs.iter().any(|&(producer, _)| producer >= place) {
                return Err(PyValueError::new_err(format!(
                    "{label} lies before its input"
                )));
            }
            let kind = kind_of(&kind);
            Ok(Step {
                label,
                kind,
                environment,
                fires_once_in: windows.map(|(id, are_fixed)| Windows { id, are_fixed }),
                outlasts_hold,
                inputs,
            })
        });
        Ok(Self(graph::Graph(steps.collect::<PyResult<_>>()?)))
    }

    /// The consumer, its input and the level of each.
    fn shuffles_after(&self, step: usize) -> Vec<(usize, usize, usize)> {
        let edges = self.0.shuffles_after(step).into_iter();
        edges.map(|it| (it.consumer, it.input, it.level)).collect()
    }

    fn first_deeper_than(&self, step: usize) -> Option<usize> {
        self.0.first_deeper_than(step)
    }

    fn leading_to(&self, ends: Vec<usize>) -> Vec<usize> {
        self.0.leading_to(&ends).into_iter().collect()
    }

    fn commit_policy(
        &self,
        work: DescribedWork,
        runner: &RunnerProfile,
    ) -> PyResult<(Policy, Vec<Promised>)> {
        let writers = work.writers;
        let work = Work {
            name: work.name,
            source: work.source,
            ends: work.ends,
            is_endless: work.is_endless,
            has_hold: work.has_hold,
            writes_files: !writers.is_empty(),
            times: match work.times.as_str() {
                "in_records" => EventTimes::InRecords,
                "of_reading" => EventTimes::OfReading,
                _ => EventTimes::Unknown,
            },
            other_sources: work.other_sources,
        };
        let policy = CommitPolicy::of(&self.0, &work, &runner.0).map_err(raise)?;
        let promised = writers.into_iter().map(|writer| {
            let guarantee = Guarantee::of(&self.0, &work, policy, writer).map_err(raise)?;
            Ok((guarantee.is_by_window, guarantee.repeats_because))
        });
        let plain = match policy {
            CommitPolicy::Fused => ("fused".into(), 0, false, false),
            CommitPolicy::Watermark {
                levels,
                closes_windows,
                stamps_bundles,
            } => ("watermark".into(), levels, closes_windows, stamps_bundles),
            CommitPolicy::End => ("end".into(), 0, false, false),
        };
        Ok((plain, promised.collect::<PyResult<_>>()?))
    }
}
