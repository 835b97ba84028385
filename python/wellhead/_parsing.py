"""Lets Python parse source text while the rest of the process carries on.

Python 3.11 raises `SystemError` if one parse begins within another (CPython's gh-106905). A garbage
collection lets that happen: it runs finalizers and other threads, and to format a traceback is to
parse.
"""

import ast
import contextlib
import gc
import os
import threading
from collections.abc import Iterator

# Without it, the first of two threads would resume the collector while the second parses.
_pause = threading.RLock()

# A child that is forked during a pause would never collect again.
os.register_at_fork(
    before=_pause.acquire, after_in_parent=_pause.release, after_in_child=_pause.release
)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    with _pause:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if was_enabled:
                gc.enable()


def tree_of(text: bytes | str) -> ast.Module:
    with collector_paused():
        return ast.parse(text)  # noqa: TID251
