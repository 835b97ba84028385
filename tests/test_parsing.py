"""Wellhead parses a program's text while the rest of the process carries on."""

import contextlib
import gc
import os
import subprocess
import sys
import threading
import traceback

import pytest

from support import programs
from wellhead import _arguments, _parsing

# It is long enough to set off several collections while it is parsed.
PROGRAM = """
FEED = "{feed}"
UNUSED = [{unused}]

def poll(_, cursor):
    return page(FEED, cursor)
"""


@contextlib.contextmanager
def tracebacks_in_collections():
    """A finalizer may format one, or let another thread do so. To format one, Python parses."""

    def format_one(*_):
        try:
            1 / 0 + 1
        except ZeroDivisionError:
            traceback.format_exc()

    gc.callbacks.append(format_one)
    try:
        yield
    finally:
        gc.callbacks.remove(format_one)


@pytest.mark.usefixtures("inbox")
def test_a_traceback_elsewhere_neither_fails_a_job_nor_hides_an_edit(state, request):
    request.addfinalizer(lambda: sys.modules.pop("job", None))
    programs.write_feeds(a="12", b="xyz")

    def run(feed):
        return programs.run(PROGRAM.format(feed=feed, unused="0, " * 5000), state)

    with tracebacks_in_collections():
        assert run("a") == ["1", "2"]
        with pytest.raises(ValueError, match="FEED"):
            run("b")


def test_a_traceback_elsewhere_does_not_fail_the_check_of_a_built_in_function():
    thresholds = gc.get_threshold()
    with tracebacks_in_collections():
        try:
            gc.set_threshold(5)
            _arguments.check_takes(os.listdir, "poll_fn", ["input"], [])
            with pytest.raises(TypeError, match="poll_fn must take input, cursor"):
                _arguments.check_takes(os.listdir, "poll_fn", ["input", "cursor"], [])
        finally:
            gc.set_threshold(*thresholds)


@pytest.mark.parametrize("text", [b"a = 1", b"a = ("])
@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_collector_is_left_as_it_was(text, is_enabled):
    if not is_enabled:
        gc.disable()
    try:
        with contextlib.suppress(SyntaxError):
            _parsing.tree_of(text)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_one_thread_does_not_end_the_pause_of_another():
    entered, first_has_left, seen = threading.Event(), threading.Event(), []

    def second():
        with _parsing.collector_paused():
            entered.set()
            first_has_left.wait()
            seen.append(gc.isenabled())

    thread = threading.Thread(target=second)
    with _parsing.collector_paused():
        thread.start()
        entered.wait(0.2)
    first_has_left.set()
    thread.join()
    assert (seen, gc.isenabled()) == ([False], True)


FORK = """
import gc, os, signal, threading, time
from wellhead import _parsing

def parse_slowly():
    with _parsing.collector_paused():
        entered.set()
        time.sleep(0.2)

entered = threading.Event()
threading.Thread(target=parse_slowly).start()
entered.wait()
if child := os.fork():
    os.waitpid(child, 0)
signal.alarm(30)
_parsing.tree_of("a = 1")
print("parent" if child else "child", gc.isenabled(), flush=True)
os._exit(0)
"""


def test_a_child_that_is_forked_during_a_parse_collects_and_parses():
    printed = subprocess.check_output([sys.executable, "-c", FORK], text=True)
    assert printed.splitlines() == ["child True", "parent True"]
