"""Tells a step whether it runs in the bundle of a read or a Watch, and how that bundle has ended.

Beam starts the steps of a bundle from the last to the first, and finishes them from the first to
the last. So a step calls `reset` when it starts, and what it finds later is of its own bundle.
"""

import threading
from dataclasses import dataclass

from wellhead import _native
from wellhead._beam import internals


@dataclass
class SourceBundle:
    engine: _native.Engine
    # That of the source's state, if it has any.
    session: _native.Session | None
    end: _native.BundleEnd | None = None
    has_outputs: bool = False


_thread = threading.local()


def reset() -> None:
    _thread.bundle = None


def begin(engine: _native.Engine, session: _native.Session | None) -> SourceBundle:
    bundle = _thread.bundle = SourceBundle(engine, session)
    return bundle


def current() -> SourceBundle | None:
    return getattr(_thread, "bundle", None)


def started_steps() -> set[object]:
    """The steps of this thread's bundle add themselves to it, so the source finds those that are
    fused behind it."""
    bundle = internals.bundle_id()
    if getattr(_thread, "started_in", None) != bundle:
        _thread.started_in, _thread.started = bundle, set()
    return _thread.started  # type: ignore[no-any-return]
