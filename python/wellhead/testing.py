"""Checks your source or poll function against its contract, with no runner and no waiting.

Each check makes one undisturbed run, then seeded runs with splits, retries, crashes and lost or
reordered finalization. A fault is an `AssertionError` that names the seed.
"""

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from wellhead import _arguments, _beam, _native
from wellhead._source_adapter import AnySource, ReaderAdapter, SourceAdapter, requires_deduping
from wellhead._watch import Watch

__all__ = ["check_poll_fn", "check_source"]


def _state(mark: object) -> object:
    """Something that is equal for equal marks, whether or not their class says so."""
    return getattr(mark, "__dict__", mark) if type(mark).__eq__ is object.__eq__ else mark


class _CheckedReader(ReaderAdapter):
    def encode(self, mark: object) -> bytes:
        encoded = super().encode(mark)
        once = self._coder.decode(encoded)
        # The first decoding may drop what is not part of the position, such as a connection.
        if _state(self._coder.decode(super().encode(once))) != _state(once):
            raise ValueError(f"the mark {mark!r} does not round-trip through {self._coder}")
        return encoded


class _CheckedSource(SourceAdapter):
    reader_adapter = _CheckedReader


def _descriptors_and_threads() -> int:
    return len(os.listdir("/dev/fd")) + threading.active_count()


def check_source(
    make_source: Callable[[], AnySource],
    *,
    seeds: Iterable[int] = range(20),
    max_records: int = 200,
    open_resources: Callable[[], int] = _descriptors_and_threads,
    options: PipelineOptions | None = None,
) -> None:
    """Looks for lost, repeated and late records, marks that change, and readers left open.

    Args:
        make_source: makes the source for one run, with the same records each time. Records are
            told apart by their id if the source has ids, and else by `repr`.
        seeds: one disturbed run is made for each.
        max_records: reads no more than this of each split.
        open_resources: counts what readers open. By default, file descriptors and threads.
        options: what `split` and `create_reader` get.
    """
    with_ids = requires_deduping(_arguments.function(make_source, "make_source")())

    def make() -> SourceAdapter:
        source = _beam.loads(_beam.dumps(make_source()))
        return _CheckedSource(source, options or PipelineOptions([]), with_ids)

    def name(record: Any) -> str:
        return f"the id {record[0]!r}" if with_ids else repr(record)

    limit = _arguments.count(max_records, "max_records")
    _native.check_source(make, name, open_resources, with_ids, limit, list(seeds))


def check_poll_fn(
    make_poll_fn: Callable[[], Callable[..., Any]],
    element: Any,
    *,
    seeds: Iterable[int] = range(20),
    rounds: int = 20,
    **watch_arguments: Any,
) -> None:
    """Looks for outputs that a retry loses, that come twice, or that are behind the watermark.

    Args:
        make_poll_fn: makes the poll function for one run, with the same outputs each time. Outputs
            are told apart by `repr`.
        element: the input to poll.
        seeds: one disturbed run is made for each.
        rounds: the most rounds of a run.
        watch_arguments: as for `Watch`, such as `cursor` or `output_key_fn`.
    """

    def watch() -> Watch:
        return Watch(make_poll_fn(), **{"poll_interval": 1, **watch_arguments})

    first = watch()
    watcher = _native.Watcher(first._poll_maker()(), first._output_coder, first._settings)
    limit = _arguments.count(rounds, "rounds")
    watcher.check(element, lambda: watch()._poll_maker()(), repr, limit, list(seeds))
