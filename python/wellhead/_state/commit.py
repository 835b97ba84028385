"""The transforms that mark the end of the work on a source's records."""

import functools
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import DoOutputsTuple, PCollection, PDone
from apache_beam.transforms.window import GlobalWindows

from wellhead import _native
from wellhead._beam import internals
from wellhead._beam.graph import Bookkeeping, Graph, Step, dofn_of, label_of
from wellhead._state.binding import (
    PATH,
    PATHS,
    TICK,
    TICKS,
    EmitsPaths,
    Finish,
    WorkEnds,
    finish_after,
    steps_with_state,
)
from wellhead._state.gate import Gate
from wellhead._state.state import State, check_state
from wellhead._state.taps import Tap, tap_for
from wellhead._time import DurationLike, duration_micros


def hold_micros(hold: DurationLike | None) -> int:
    return 0 if hold is None else duration_micros(hold, "hold", positive=True)


def source_of(graph: Graph, state: State, end: str) -> tuple[Step, int]:
    """The step that has `state`, and its token."""
    found = steps_with_state(graph, state)
    if not found:
        raise ValueError(f"No read or Watch before this {end} has state={state}.")
    return found[0][0], found[0][1].token


class _EmitPaths(EmitsPaths):
    """The state keeps each path until the steps that are fused behind this one are done with it."""

    def __init__(self, token: int, state: State, writer: int) -> None:
        super().__init__(token)
        self._state = state
        self._writer = writer

    def start_bundle(self) -> None:
        self._emitted: list[str] = []

    def process(
        self, published: Any, finalizer: Any = beam.DoFn.BundleFinalizerParam
    ) -> Iterator[str]:
        writer, path = published
        if writer == self._writer:
            if not self._emitted:
                finalizer.register(
                    functools.partial(_native.forget_paths, self._state, self._emitted)
                )
            self._emitted.append(path)
            yield path


def _end_work(results: list[PCollection[Any]], state: State, hold: int, end: str) -> None:
    """Has the gate of `state` wait for `results` too. The first call makes the gate."""
    graph = Graph.of_work(results[0].pipeline)
    source, token = source_of(graph, state, end)
    watched: list[tuple[PCollection[Any], Bookkeeping]] = []
    comes_of_paths = graph.after(graph.bookkeeping(_EmitPaths, token))
    for number, result in enumerate(results):
        if result.producer not in comes_of_paths:
            watched.append((result, WorkEnds(token, hold, end)))
        elif end != "Commit" or source in graph.leading_to([result]):
            raise ValueError(
                f"This {end} takes what comes of the paths of a WriteFiles with the same state. "
                "Those are emitted only after the commit, which would have to wait for them. Watch "
                "that folder in a job of its own."
            )
        else:
            result | f"Note{number}" >> beam.ParDo(WorkEnds(token, hold, end))
    if not watched:
        return
    waited_for = graph.leading_to([result for result, _ in watched])
    if source not in waited_for:
        raise ValueError(
            f"{end} must come after the work on the records of {source.full_label}, but none of "
            "its inputs comes of them."
        )
    tapped = {(it.inputs[0], vars(dofn_of(it))["step"]) for it in graph.bookkeeping(Tap, token)}
    for shuffle in graph.shuffles_after(source):
        is_new = (shuffle.pcollection, label_of(shuffle.consumer)) not in tapped
        if is_new and shuffle.consumer in waited_for:
            watched.append((shuffle.pcollection, tap_for(token, shuffle)))
    # These have no elements. They are here for their watermarks.
    streams = [p | f"Follow{n}" >> beam.ParDo(fn) for n, (p, fn) in enumerate(watched)]
    if gates := graph.bookkeeping(Gate, token):
        ticks = [_as_ticks(stream, n) for n, stream in enumerate(streams)]
        internals.add_to_flatten(gates[0].inputs[0], ticks)
        return
    streams.append(source.outputs[TICKS])
    merged = [_as_ticks(stream, n) for n, stream in enumerate(streams)] | beam.Flatten()
    merged.element_type = TICK
    finish_after(merged | "Gate" >> beam.ParDo(Gate(token)), token, only_if_fused=False)


class Commit(beam.PTransform[Any, Any]):
    """Marks the end of the work on the records of the transform that has `state`.

    Apply it to the result of the last step, or to a tuple with that of each branch. Progress is
    stored, and the source acknowledged, only for records that have been through all of them.

    Args:
        hold: the longest that a step whose end cannot be seen, such as a stateful DoFn, keeps a
            record before it has emitted all that depends on it.
    """

    def __init__(self, state: State, *, hold: DurationLike | None = None) -> None:
        super().__init__()
        if check_state(state) is None:
            raise TypeError("Commit needs the wellhead.State that the source was given")
        self._state = state
        self._hold = hold_micros(hold)

    def default_label(self) -> str:
        return f"Commit({self._state.name})".replace("/", "_")

    def __ror__(self, left: Any, label: str | None = None) -> Any:
        # Beam finds no pipeline in the result of `with_outputs`.
        results = tuple(left) if isinstance(left, DoOutputsTuple) else left
        return super().__ror__(results, label)  # type: ignore[no-untyped-call]

    def expand(self, input_or_inputs: Any) -> PDone:
        results = _results_in(input_or_inputs)
        graph = Graph.of_work(results[0].pipeline)
        ends = graph.bookkeeping(WorkEnds, source_of(graph, self._state, "Commit")[1])
        if any(vars(dofn_of(end))["name"] == "Commit" for end in ends):
            raise ValueError(
                f"{self._state} has a Commit already. Give one Commit the result of every branch: "
                "`(first, second) | wellhead.Commit(state)`."
            )
        _end_work(results, self._state, self._hold, "Commit")
        return PDone(results[0].pipeline)


class CommitFiles(beam.PTransform[Any, Any]):
    """Follows the step that writes files, and gives their paths as they are published."""

    def __init__(self, state: State, hold: int, writer: int) -> None:
        super().__init__()
        self._state = state
        self._hold = hold
        self._writer = writer

    def expand(self, input_or_inputs: Any) -> PCollection[str]:
        _end_work([input_or_inputs], self._state, self._hold, "WriteFiles")
        graph = Graph.of_work(input_or_inputs.pipeline)
        source, token = source_of(graph, self._state, "WriteFiles")
        paths = source.outputs[PATHS] | "UnwindowPaths" >> beam.WindowInto(GlobalWindows())
        paths.element_type = PATH
        # FnApiRunner runs nothing behind a Flatten until the source has ended.
        if not vars(dofn_of(source))["primitive"].needs.never_ends:
            finishes = graph.bookkeeping(Finish, token)
            last = next(it for it in finishes if not vars(dofn_of(it))["only_if_fused"])
            paths = (paths, last.outputs[None]) | "WithLastPaths" >> beam.Flatten()
        emit = beam.ParDo(_EmitPaths(token, self._state, self._writer))
        emitted: PCollection[str] = paths | "EmitPaths" >> emit
        emitted.is_bounded = input_or_inputs.is_bounded
        return emitted


def _results_in(given: object) -> list[PCollection[Any]]:
    if isinstance(given, dict):
        given = list(given.values())
    results: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not results or not all(isinstance(result, PCollection) for result in results):
        raise TypeError(
            f"Apply Commit to a PCollection, or to a tuple of them, not to {given!r}. The last "
            "step of the work has to return its output, even if that is empty."
        )
    return results


def _as_ticks(stream: PCollection[Any], number: int) -> PCollection[Any]:
    stream.element_type = TICK
    ticks: PCollection[Any] = stream | f"Unwindow{number}" >> beam.WindowInto(GlobalWindows())
    ticks.element_type = TICK
    return ticks
