"""Which windows and triggers an aggregation of batches can have."""

from typing import Any

import apache_beam as beam
from apache_beam.transforms import trigger
from apache_beam.transforms.core import Windowing
from apache_beam.transforms.window import (
    FixedWindows,
    GlobalWindows,
    SlidingWindows,
    TimestampCombiner,
    WindowFn,
)

_BY_ROWS = "Use wellhead.Unbatch(), and then Beam's WindowInto and GroupBy."


def windowing_of(given: object) -> Windowing:
    if given is None or isinstance(given, WindowFn):
        given = beam.WindowInto(given or GlobalWindows())
    if not isinstance(given, beam.WindowInto):
        raise TypeError(
            f"windowing must be such as FixedWindows(60), or a beam.WindowInto, not {given!r}"
        )
    windowing: Windowing = given.windowing
    if type(windowing.windowfn) not in (GlobalWindows, FixedWindows, SlidingWindows):
        name = type(windowing.windowfn).__name__
        raise ValueError(f"Aggregate has fixed, sliding and global windows, not {name}. {_BY_ROWS}")
    if windowing.timestamp_combiner != TimestampCombiner.OUTPUT_AT_EOW:
        raise ValueError(
            f"Aggregate gives each result the end of its window as its time. {_BY_ROWS}"
        )
    if _counts_elements(windowing.triggerfn):
        raise ValueError(
            f"AfterCount would count Aggregate's partial results, not rows. {_BY_ROWS}"
        )
    return windowing


def _counts_elements(fires: Any) -> bool:
    if isinstance(fires, trigger.AfterCount):
        return int(fires.count) > 1
    parts = [getattr(fires, name, None) for name in ("underlying", "early", "late")]
    return any(map(_counts_elements, filter(None, [*parts, *getattr(fires, "triggers", ())])))


def in_micros(windows: Any) -> tuple[int, int, int] | None:
    """The size, the period and the offset."""
    if isinstance(windows, GlobalWindows):
        return None
    size, period = windows.size.micros, getattr(windows, "period", windows.size).micros
    if min(size, period) <= 0:
        raise ValueError("The size and the period of the windows must be at least a microsecond")
    return size, period, windows.offset.micros


def fires_all_keys_together(windowing: Windowing) -> bool:
    """Whether each window has one pane, whatever rows a key gets."""
    fires = windowing.triggerfn
    return fires in (trigger.DefaultTrigger(), trigger.AfterWatermark()) and (
        windowing.allowed_lateness.micros == 0
    )


def never_fires(windowing: Windowing) -> bool:
    """Whether an endless input gives no pane."""
    is_global = isinstance(windowing.windowfn, GlobalWindows)
    return is_global and windowing.triggerfn == trigger.DefaultTrigger()
