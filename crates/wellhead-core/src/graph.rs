//! A plain description of a pipeline, and which of its steps a runner cannot fuse.

use std::collections::BTreeSet;

/// What a step does with its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    /// A DoFn that is done with each element within its bundle, or a step with no input.
    Plain,
    /// It puts elements into other windows.
    WindowInto,
    /// It merges its inputs.
    Flatten,
    /// The first step of a Reshuffle. Runners replace one as a whole.
    Reshuffle,
    /// Any later step of a Reshuffle.
    WithinReshuffle,
    /// A DoFn that starts a stage and keeps no element, such as a bounded splittable one.
    Unfused,
    /// A DoFn with state or timers.
    Stateful,
    /// An unbounded splittable DoFn.
    Unbounded,
    /// A grouping in windows that the watermark fires for the last time.
    Grouping,
    /// A grouping in the global window.
    GlobalGrouping,
    /// A grouping in Beam's own session windows, which the watermark fires for the last time.
    SessionGrouping,
    /// A grouping in other windows that merge.
    MergingGrouping,
    /// A grouping with a trigger that does not follow the watermark.
    TriggeredGrouping,
    /// A step that Python's worker does not run.
    External,
}

use StepKind::*;

impl StepKind {
    /// Whether it groups elements by key and window.
    pub fn is_grouping(self) -> bool {
        matches!(
            self,
            Grouping | GlobalGrouping | SessionGrouping | MergingGrouping | TriggeredGrouping
        )
    }
}

/// The windows of a grouping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    /// Equal for groupings in the same windows.
    pub id: usize,
    /// Whether they are fixed windows, so that a record is in just one.
    pub are_fixed: bool,
}

/// One primitive step.
#[derive(Clone, Debug)]
pub struct Step {
    /// What messages call it.
    pub label: String,
    /// What it does.
    pub kind: StepKind,
    /// Equal for steps that run on the same workers.
    pub environment: usize,
    /// The windows of a grouping that has no early or late panes.
    pub fires_once_in: Option<Windows>,
    /// Why it may keep an element for longer than the user's `hold`, if that is known.
    pub outlasts_hold: Option<String>,
    /// The step that makes each of its inputs, and whether that is a side input.
    pub inputs: Vec<(usize, bool)>,
}

/// The way from one step's output to an input of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The step that it comes from.
    pub producer: usize,
    /// The step that it goes to.
    pub consumer: usize,
    /// Its place among the consumer's inputs.
    pub input: usize,
    /// Whether that is a side input.
    pub is_side: bool,
    /// Whether the consumer gets an element within the bundle that made it.
    pub is_fused: bool,
    /// The most edges that are not fused on any path before it.
    pub level: usize,
}

/// The steps of a pipeline, each after its inputs. A step is named by its place.
#[derive(Clone, Debug)]
pub struct Graph(pub Vec<Step>);

impl Graph {
    /// All that the outputs of `starts` travel along, each after those that lead to it.
    pub fn edges_after(&self, starts: impl IntoIterator<Item = usize>) -> Vec<Edge> {
        let mut levels = vec![None; self.0.len()];
        starts.into_iter().for_each(|start| levels[start] = Some(0));
        let mut edges = Vec::new();
        for (consumer, step) in self.0.iter().enumerate() {
            for (input, &(producer, is_side)) in step.inputs.iter().enumerate() {
                let Some(level) = levels[producer] else {
                    continue;
                };
                let is_fused = !is_side
                    && step.environment == self.0[producer].environment
                    && matches!(step.kind, Plain | WindowInto | WithinReshuffle);
                levels[consumer] = levels[consumer].max(Some(level + usize::from(!is_fused)));
                edges.push(Edge {
                    producer,
                    consumer,
                    input,
                    is_side,
                    is_fused,
                    level,
                });
            }
        }
        edges
    }

    /// Those of the edges after `start` that go through a shuffle or another buffer.
    pub fn shuffles_after(&self, start: usize) -> Vec<Edge> {
        let edges = self.edges_after([start]).into_iter();
        edges.filter(|edge| !edge.is_fused).collect()
    }

    /// A step, on any branch, that has more stages before it than `step` has.
    pub fn first_deeper_than(&self, step: usize) -> Option<usize> {
        let edges = self.edges_after(0..self.0.len());
        let depth = |edge: &Edge| edge.level + usize::from(!edge.is_fused);
        let own = edges.iter().filter(|edge| edge.consumer == step).map(depth);
        let own = own.max().unwrap_or(0);
        Some(edges.iter().find(|edge| depth(edge) > own)?.consumer)
    }

    /// These steps, and all whose outputs reach them.
    pub fn leading_to(&self, ends: &[usize]) -> BTreeSet<usize> {
        self.before(ends, true)
    }

    /// The same, but not through side inputs.
    pub fn main_inputs_of(&self, ends: &[usize]) -> BTreeSet<usize> {
        self.before(ends, false)
    }

    /// The steps through which the outputs of `start` reach `end`, but not as side inputs.
    pub fn main_path(&self, start: usize, end: usize) -> BTreeSet<usize> {
        let (before, mut path) = (self.main_inputs_of(&[end]), BTreeSet::from([start, end]));
        for edge in self.edges_after([start]) {
            if !edge.is_side && path.contains(&edge.producer) && before.contains(&edge.consumer) {
                path.insert(edge.consumer);
            }
        }
        path
    }

    fn before(&self, ends: &[usize], with_sides: bool) -> BTreeSet<usize> {
        let mut found: BTreeSet<_> = ends.iter().copied().collect();
        for (place, step) in self.0.iter().enumerate().rev() {
            if found.contains(&place) {
                let inputs = step.inputs.iter().filter(|input| with_sides || !input.1);
                found.extend(inputs.map(|&(producer, _)| producer));
            }
        }
        found
    }
}
