"""What a grouping's windows and trigger say of how long it keeps a record."""

import math
from typing import Any

import apache_beam as beam
from apache_beam.transforms import trigger
from apache_beam.transforms.window import GlobalWindows, Sessions

# Prism deletes a window's state before the timer at the window's end has fired.
LOSES_BATCHES = (
    "may lose the last batch of each window on Prism. Batch in the global window, with a "
    "max_buffering_duration_secs"
)


def kind_of(windowing: Any) -> str:
    """One of the core's `StepKind`."""
    fires = windowing.triggerfn
    if isinstance(windowing.windowfn, GlobalWindows):
        return "global_grouping"
    on_time = isinstance(fires, trigger.DefaultTrigger) or (
        isinstance(fires, trigger.AfterWatermark) and fires.late is None
    )
    if windowing.windowfn.is_merging():
        is_session = on_time and type(windowing.windowfn) is Sessions
        return "session_grouping" if is_session else "merging_grouping"
    return "grouping" if on_time else "triggered_grouping"


def fires_once(windowing: Any) -> bool:
    has_early_panes = getattr(windowing.triggerfn, "early", None) is not None
    has_late_panes = windowing.allowed_lateness.micros > 0
    return kind_of(windowing) == "grouping" and not has_early_panes and not has_late_panes


def _longest_wait(fires: Any) -> float:
    """In seconds, in the global window."""
    if isinstance(fires, trigger.AfterProcessingTime):
        return float(fires.delay)
    if isinstance(fires, trigger.Always) or fires == trigger.AfterCount(1):
        return 0
    if isinstance(fires, trigger.Repeatedly):
        return _longest_wait(fires.underlying)
    if isinstance(fires, trigger.AfterWatermark) and fires.early is not None:
        return _longest_wait(fires.early)
    waits = [_longest_wait(one) for one in getattr(fires, "triggers", ())]
    return (min if isinstance(fires, trigger.AfterAny) else max)(waits, default=math.inf)


def batches_in_windows(transform: object, windowing: Any) -> bool:
    is_global = isinstance(windowing.windowfn, GlobalWindows)
    return isinstance(transform, beam.GroupIntoBatches) and not is_global


def why_outlasts(transform: object, windowing: Any, hold: float | None) -> str | None:
    """What shows that a grouping or a `GroupIntoBatches` may keep a record for more than `hold`
    seconds, and the remedy."""
    if not isinstance(windowing.windowfn, GlobalWindows):
        return LOSES_BATCHES if batches_in_windows(transform, windowing) else None
    if isinstance(transform, beam.GroupIntoBatches):
        wait = transform.params.max_buffering_duration_secs or math.inf
        for_ever = "keeps a batch until it is full. Give it a max_buffering_duration_secs"
    elif isinstance(transform, beam.GroupByKey):
        wait = _longest_wait(windowing.triggerfn)
        for_ever = (
            "groups in the global window, which never ends, and no trigger fires it after a time. "
            "Put the records into windows first, such as FixedWindows"
        )
    else:
        return None
    if wait == math.inf:
        return for_ever
    if hold is not None and wait >= hold:
        return f"keeps a record for {wait:g} s. Give a longer hold than that"
    return None
