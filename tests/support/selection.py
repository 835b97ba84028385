"""Marks each test by the engines that it needs, and shares the tests out among the workers."""

import pytest

# The fixtures that start an engine. A test may also name one of them as a parameter.
ENGINES = frozenset({"azurite", "flink", "gcs", "kafka", "minio", "prism", "redis_url"})
# These are costly to set up, so all the tests of one go to one worker, in turn. That also gives a
# test the broker to freeze or kill, and both of Flink's slots. A test of two goes with the first.
_SHARED = ("flink", "kafka", "minio", "azurite", "rust")


def needs(item):
    """The fixtures that a test takes, names as a parameter, or declares with the mark `engine`."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    named = {value for value in parameters if isinstance(value, str)} & ENGINES
    declared = {name for mark in item.iter_markers("engine") for name in mark.args}
    return {*item.fixturenames, *named, *declared}


# Before `-m` reads the marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        needed = needs(item)
        if needed & ENGINES:
            item.add_marker(pytest.mark.engine(*needed & ENGINES))
        shared = next((name for name in _SHARED if name in needed), None)
        if shared and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(shared))
    # The long tests come first, so that no worker is left with one at the end.
    items.sort(key=lambda item: [not item.get_closest_marker(m) for m in ("slow", "engine")])


@pytest.fixture(autouse=True)
def _engines_are_declared(request):
    declared = needs(request.node)
    yield
    hidden = ENGINES.intersection(request.fixturenames) - declared
    assert not hidden, f"The test needs the mark engine({', '.join(map(repr, hidden))})."
