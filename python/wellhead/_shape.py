"""Works out from a pipeline's shape when the work on a record is done, if that can be told."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import apache_beam as beam
from apache_beam.transforms.trigger import AfterWatermark, DefaultTrigger
from apache_beam.transforms.window import GlobalWindows

from wellhead._dedup import DropSeenIds
from wellhead._graph import (
    Bookkeeping,
    Edge,
    Graph,
    Step,
    dofn_of,
    label_of,
    leading_to,
    reshuffle_around,
    signature_of,
)


class WorkEnds(Bookkeeping):
    """Takes in one of the PCollections that were given to `Commit`."""


@dataclass(frozen=True)
class Safety:
    """When a turn may be committed: with its bundle, by the watermark, or at the job's end."""

    when: Literal["fused", "watermark", "end"]
    levels: int = 0
    closes_windows: bool = False
    endless: bool = False


def is_grouping(step: Step) -> bool:
    return isinstance(step.transform, beam.GroupByKey) and not reshuffle_around(step)


def shuffles(edges: list[Edge]) -> list[tuple[Edge, int]]:
    """Each of `edges` that is not fused, with the most others that lie on a path before it."""
    before: dict[Step, int] = defaultdict(int)
    found = []
    for edge in edges:
        level = before[edge.producer]
        before[edge.consumer] = max(before[edge.consumer], level + (not edge.is_fused))
        if not edge.is_fused:
            found.append((edge, level))
    return found


def _hidden_from_the_watermark(edge: Edge) -> str | None:
    """Why the watermark does not show when the consumer is done with an element, if it does not."""
    step = edge.consumer
    if edge.is_side:
        return "takes the records as a side input"
    if reshuffle_around(step) or isinstance(step.transform, beam.Flatten):
        return None
    if is_grouping(step):
        windowing = edge.pcollection.windowing
        trigger = windowing.triggerfn
        if isinstance(windowing.windowfn, GlobalWindows):
            return "groups in the global window, which never ends"
        if windowing.windowfn.is_merging():
            return "groups in windows that merge, whose ends are not known beforehand"
        on_time = isinstance(trigger, AfterWatermark) and trigger.late is None
        if not (on_time or isinstance(trigger, DefaultTrigger)):
            return "has a trigger that does not follow the watermark"
        return None
    signature = signature_of(step)
    if signature is None:
        return "runs outside this worker"
    if signature.is_stateful_dofn() and not isinstance(dofn_of(step), DropSeenIds):
        return "has state or timers, and may keep a record for any length of time"
    if signature.is_splittable_dofn() and signature.is_unbounded_per_element():
        return "may work on one element for ever"
    return None


def _first_uncovered(edges: list[Edge], ends: list[Step]) -> Step | None:
    """A step that may still be at work when everything has passed `ends`."""
    waited_for = leading_to(ends)
    for edge in edges:
        # Each consumer of a shuffle's output gets bundles of its own.
        in_a_bundle = signature_of(edge.producer) and not reshuffle_around(edge.producer)
        if edge.consumer not in waited_for and not (edge.is_fused and in_a_bundle):
            return edge.consumer
    return None


def regroups(edges: list[Edge]) -> Step | None:
    """A grouping of the results of an earlier one, in other windows."""
    grouped: set[Step] = set()
    rewindowed: set[Step] = set()
    for edge in edges:
        step = edge.consumer
        if edge.producer in rewindowed and is_grouping(step):
            return step
        if edge.producer in grouped or is_grouping(step):
            grouped.add(step)
        assigns = isinstance(step.transform, beam.WindowInto) and not reshuffle_around(step)
        if edge.producer in rewindowed or (assigns and edge.producer in grouped):
            rewindowed.add(step)
    return None


def safety_of(graph: Graph, source: Step, token: int, live: bool, endless: bool) -> Safety:
    """Raises unless the work after `source` can be followed to its end.

    `live` says that the runner runs later stages while the source does.
    """
    edges = graph.edges_after(source)
    unfused = shuffles(edges)
    if not unfused:
        return Safety("fused")
    ends = [
        s for s in graph.all_steps if isinstance(fn := dofn_of(s), WorkEnds) and fn.token == token
    ]
    name = source.parent.full_label if source.parent else source.full_label
    if not ends:
        raise ValueError(
            f"{name} has state, but {label_of(unfused[0][0].consumer)} is not fused with it, so "
            "records would be committed before the work on them is done. Mark the end of that "
            "work: `results | wellhead.Commit(state)`."
        )
    if uncovered := _first_uncovered(edges, ends):
        raise ValueError(
            f"{label_of(uncovered)} works on the records of {name}, but does not lead to its "
            "Commit, which would not wait for it. Give Commit the result of every branch: "
            "`(first, second) | wellhead.Commit(state)`."
        )
    if not live:
        return Safety("end")
    for edge, _ in unfused:
        if reason := _hidden_from_the_watermark(edge):
            if not endless:
                return Safety("end")
            raise ValueError(
                f"Commit cannot tell when the records of {name} are done, because "
                f"{label_of(edge.consumer)} {reason}. Do without that step, or give the source a "
                "termination or a max_read_time: everything is then committed when the job ends."
            )
    windowed = any(is_grouping(edge.consumer) for edge, _ in unfused)
    levels = 1 + max(level for _, level in unfused)
    return Safety("watermark", levels, windowed and not regroups(edges), endless)
