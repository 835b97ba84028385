"""Tells when a worker has ended. A worker is known by its cache of bundle processors.

Beam does not wait for the open bundles of a job that is cancelled, so one may ask afterwards. That
is why the ends of all workers are noted, from this module's import on.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from apache_beam.runners.worker.sdk_worker import BundleProcessorCache, SdkHarness

_lock = threading.Lock()
_waiting: "weakref.WeakKeyDictionary[Any, list[Callable[[], None]]]" = weakref.WeakKeyDictionary()
_ended: "weakref.WeakSet[Any]" = weakref.WeakSet()


def call_after(cache: Any, call: Callable[[], None]) -> None:
    """Calls `call` when the worker has ended, or now if it already has."""
    with _lock:
        if cache not in _ended:
            _waiting.setdefault(cache, []).append(call)
            return
    call()


def _note_end(cache: Any) -> None:
    with _lock:
        _ended.add(cache)
        calls = _waiting.pop(cache, [])
    # All run, in order, even if one raises.
    with contextlib.ExitStack() as stack:
        for call in reversed(calls):
            stack.callback(call)


def _note_end_after(owner: type, name: str, cache_of: Callable[[Any], Any]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def noted(self: Any) -> None:
        try:
            method(self)
        finally:
            _note_end(cache_of(self))

    setattr(owner, name, noted)


_note_end_after(BundleProcessorCache, "shutdown", lambda cache: cache)
# A worker that loses its runner does not shut its cache down.
_note_end_after(SdkHarness, "run", lambda harness: harness._bundle_processor_cache)
