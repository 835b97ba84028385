"""Tells when a worker has shut down. A worker is known by its cache of bundle processors.

Beam does not wait for the open bundles of a job that is cancelled, so one may ask afterwards.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from apache_beam.runners.worker.sdk_worker import BundleProcessorCache

_lock = threading.Lock()
_waiting: "weakref.WeakKeyDictionary[Any, list[Callable[[], None]]]" = weakref.WeakKeyDictionary()
_ended: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _shut_down(shutdown: Callable[[Any], None], cache: Any) -> None:
    try:
        shutdown(cache)
    finally:
        with _lock:
            _ended.add(cache)
            calls = _waiting.pop(cache, [])
        # All run, in order, even if one raises.
        with contextlib.ExitStack() as stack:
            for call in reversed(calls):
                stack.callback(call)


def note_all() -> None:
    """Has every worker of this process note its shutdown from now on."""
    with _lock:
        present = BundleProcessorCache.shutdown
        if not hasattr(present, "is_noted"):

            @functools.wraps(present)
            def shutdown(cache: Any) -> None:
                _shut_down(present, cache)

            vars(shutdown)["is_noted"] = True
            BundleProcessorCache.shutdown = shutdown  # type: ignore[assignment,method-assign]


def call_after(cache: Any, call: Callable[[], None]) -> None:
    """Calls `call` when the worker has shut down, or now if it already has."""
    note_all()
    with _lock:
        if cache not in _ended:
            _waiting.setdefault(cache, []).append(call)
            return
    call()
