"""Takes over SIGINT and SIGTERM while the main thread waits for a job."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from apache_beam.runners.portability.job_server import StopOnExitJobServer

from wellhead import _native

_DEFAULTS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Interrupted(SystemExit, KeyboardInterrupt):
    """It ends a program with no traceback, and a program that catches Ctrl-C still does."""


def _on_signal(number: int, _frame: object) -> None:
    """Python calls it only after other code has replaced the native handler, and put this back."""
    _native.note_signal(number)


def _users_handler(number: signal.Signals) -> object:
    """Beam's own handler stops Prism, and then calls the one that it has replaced."""
    handler = signal.getsignal(number)
    while isinstance(server := getattr(handler, "__self__", None), StopOnExitJobServer):
        handler = server._original_sigint_handler
    return handler


@contextlib.contextmanager
def caught() -> Iterator[bool]:
    """Gives whether a signal asks for a stop within the block. If one has, the block ends in
    `SystemExit`, with the code that a shell gives a program which that signal has ended."""
    is_main = threading.current_thread() is threading.main_thread()
    free = [it for it, default in _DEFAULTS.items() if is_main and _users_handler(it) == default]
    if not free:
        yield False
        return
    before = {number: signal.signal(number, _on_signal) for number in free}
    try:
        for number in free:
            _native.catch_signal(number)
        yield True
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is _on_signal:
                signal.signal(number, handler)
        received = _native.received_signal()
        _native.forget_signal()
    if received:
        raise (Interrupted if received == signal.SIGINT else SystemExit)(128 + received) from None
