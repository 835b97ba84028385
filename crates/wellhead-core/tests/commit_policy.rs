//! When each shape of pipeline commits, on each runner.
#![cfg(test)]

use wellhead_core::graph::{Graph, Step, StepKind, StepKind::*};
use wellhead_core::runner::RunnerProfile;
use wellhead_core::state::{CommitPolicy, Work};

/// A source, and these steps one after another.
fn chain(kinds: &[StepKind]) -> Graph {
    let kinds = [Unbounded].iter().chain(kinds).enumerate();
    Graph(Vec::from_iter(kinds.map(|(place, &kind)| Step {
        label: format!("{kind:?}"),
        kind,
        environment: 0,
        fires_once_in: None,
        outlasts_hold: None,
        inputs: Vec::from_iter(place.checked_sub(1).map(|producer| (producer, false))),
    })))
}

fn policy(
    graph: &Graph,
    ends: &[usize],
    is_endless: bool,
    runner: &str,
) -> Result<CommitPolicy, String> {
    let work = Work {
        name: "Read".into(),
        source: 0,
        ends: ends.to_vec(),
        is_endless,
        ..Work::default()
    };
    CommitPolicy::of(graph, &work, &RunnerProfile::named(runner)).map_err(|it| it.to_string())
}

fn watermark(levels: usize, closes_windows: bool) -> Result<CommitPolicy, String> {
    Ok(CommitPolicy::Watermark {
        levels,
        closes_windows,
        stamps_bundles: false,
    })
}

#[test]
fn an_endless_job_on_prism_commits_with_its_bundles_or_by_the_watermark() {
    let of = |kinds: &[StepKind]| policy(&chain(kinds), &[kinds.len()], true, "prism");
    assert_eq!(of(&[Plain, WindowInto]), Ok(CommitPolicy::Fused));
    assert_eq!(of(&[Reshuffle, WithinReshuffle]), watermark(1, false));
    assert_eq!(of(&[Unfused, WindowInto, Grouping]), watermark(2, true));
    assert_eq!(of(&[Grouping, Plain, Grouping]), watermark(2, true));
    assert_eq!(of(&[Grouping, WindowInto, Grouping]), watermark(2, false));
}

#[test]
fn a_step_that_the_watermark_does_not_follow_leaves_the_commit_to_the_end() {
    for kind in [
        GlobalGrouping,
        MergingGrouping,
        TriggeredGrouping,
        Stateful,
        Unbounded,
    ] {
        let graph = chain(&[kind]);
        assert_eq!(policy(&graph, &[1], false, "prism"), Ok(CommitPolicy::End));
        assert_eq!(policy(&graph, &[1], true, "fnapi"), Ok(CommitPolicy::End));
        let refusal = policy(&graph, &[1], true, "prism").unwrap_err();
        assert!(refusal.contains(&format!("because {kind:?} ")), "{refusal}");
    }
}

#[test]
fn a_step_outside_the_worker_needs_a_runner_that_stops_at_a_failure() {
    let graph = chain(&[External]);
    assert_eq!(policy(&graph, &[1], false, "fnapi"), Ok(CommitPolicy::End));
    let refusal = policy(&graph, &[1], false, "prism").unwrap_err();
    assert!(refusal.contains("--runner=FnApiRunner"), "{refusal}");
}

#[test]
fn a_step_on_other_workers_is_not_fused() {
    let mut graph = chain(&[Plain]);
    graph.0[1].environment = 1;
    let refusal = policy(&graph, &[], true, "prism").unwrap_err();
    assert!(refusal.contains("Plain is not fused"), "{refusal}");
    assert_eq!(policy(&graph, &[1], true, "prism"), watermark(1, false));
}

#[test]
fn a_branch_beside_commit_has_to_share_the_bundles_of_a_step_that_leads_to_it() {
    let mut graph = chain(&[Grouping, Plain, Plain]);
    assert_eq!(policy(&graph, &[2], true, "prism"), watermark(1, true));
    graph.0[3].inputs = vec![(1, false)];
    let refusal = policy(&graph, &[2], true, "prism").unwrap_err();
    assert!(refusal.contains("does not lead to its Commit"), "{refusal}");
}
