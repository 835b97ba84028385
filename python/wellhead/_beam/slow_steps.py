"""Finds the step that the oldest open bundle of this worker is in, and whether it moves."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wellhead._beam import worker

_EVERY_SECONDS = 0.5


@dataclass(frozen=True)
class _Bundle:
    step: str
    # How often it has entered or left a step.
    transitions: int
    # When it was first seen, and when that number was first seen. Both are microseconds.
    began: int
    moved: int


def _look(cache: Any, before: dict[str, _Bundle], now: int) -> dict[str, _Bundle]:
    found = {}
    for name, (_, processor) in list(cache.active_bundle_processors.items()):
        sampler, last = processor.state_sampler, before.get(name)
        if step := getattr(sampler.current_state().name, "step_name", None):
            count = sampler.state_transition_count
            moved = last.moved if last and last.transitions == count else now
            found[name] = _Bundle(step, count, last.began if last else now, moved)
    return found


def watch(note: Callable[[tuple[str, int, int] | None], None], ended: threading.Event) -> None:
    """Gives `note` that step, the bundle's age and how long it has been still, until `ended`."""
    cache = worker.present_worker().bundle_processor_cache

    def look() -> None:
        bundles: dict[str, _Bundle] = {}
        while not ended.wait(_EVERY_SECONDS):
            now = time.monotonic_ns() // 1000
            bundles = _look(cache, bundles, now)
            oldest = min(bundles.values(), key=lambda it: it.began, default=None)
            note((oldest.step, now - oldest.began, now - oldest.moved) if oldest else None)

    threading.Thread(target=look, name="wellhead-steps", daemon=True).start()
