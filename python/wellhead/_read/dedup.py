"""The stateful stage that drops records whose id has been seen."""

import secrets
import threading
import time
import weakref
import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam import coders
from apache_beam.pvalue import PCollection
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec
from apache_beam.typehints import typehints

from wellhead import _native
from wellhead._beam import metrics
from wellhead._beam.chunks import in_windows_of
from wellhead._beam.graph import KeepsNoElement

# Ids are kept by shard, so that state is read once for many records, and expires without timers.
# A processing-time timer would push DirectRunner onto BundleBasedDirectRunner. Savepoints depend on
# this number and on the CRC.
_SHARDS = 64
# A shard that gets no record for this long may have moved to another worker, and is dropped from
# memory. It is loaded from the state again if it has not.
_KEPT_SECONDS = 600


class _ShardIds(beam.DoFn):
    def __init__(self, coder: coders.Coder) -> None:
        self._coder = coder

    def process(  # type: ignore[override]
        self, chunk: Any, element: Any = beam.DoFn.WindowedValueParam
    ) -> Iterator[Any]:
        records, micros = chunk
        earliest = element.timestamp_micros
        shards = defaultdict(list)
        for (key, value), at in zip(records, micros or [earliest] * len(records), strict=True):
            shards[zlib.crc32(key) % _SHARDS].append((key, self._coder.encode(value), at))
        yield from shards.items()


class _InMemory:
    """The ids of the shards that this process has had, by the header that it last gave each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # With when each was put here, the earliest first.
        self._shards: dict[bytes, tuple[_native.IdBuckets, float]] = {}

    def take(self, header: bytes | None) -> _native.IdBuckets | None:
        with self._lock:
            found = self._shards.pop(header or b"", None)
        return found and found[0]

    def put(self, header: bytes, ids: _native.IdBuckets) -> None:
        with self._lock:
            now = time.monotonic()
            self._shards[header] = ids, now
            while self._shards[oldest := next(iter(self._shards))][1] < now - _KEPT_SECONDS:
                del self._shards[oldest]


# Each lasts for as long as a DoFn instance of its step does.
_in_memory: "weakref.WeakValueDictionary[int, _InMemory]" = weakref.WeakValueDictionary()


def _bucket(number: int) -> Any:
    return beam.DoFn.StateParam(BagStateSpec(f"seen_ids_{number}", coders.BytesCoder()))


class DropSeenIds(KeepsNoElement):
    # All of a shard's ids, in savepoints of the first release.
    SEEN = ReadModifyWriteStateSpec("seen_ids", coders.BytesCoder())
    HEADER = ReadModifyWriteStateSpec("seen_ids_header", coders.BytesCoder())
    BUCKETS = tuple(map(_bucket, range(4)))

    def __init__(self, coder: coders.Coder, horizon: int) -> None:
        self._coder = coder
        self._horizon = horizon
        self._token = secrets.randbits(64)

    def setup(self) -> None:
        self._in_memory = _in_memory.setdefault(self._token, _InMemory())

    def teardown(self) -> None:
        vars(self).pop("_in_memory", None)

    def _admit(self, ids: list[bytes], seen: Any, header: Any, buckets: list[Any]) -> list[bool]:
        stored = header.read()
        if stored is None and (earlier := seen.read()):
            buckets[0].add(earlier)
            seen.clear()
        known = self._in_memory.take(stored) or _native.IdBuckets(
            stored, chain.from_iterable(bucket.read() for bucket in buckets)
        )
        answers, expired, added, stored = known.admit(ids, self._horizon)
        for number in expired:
            buckets[number].clear()
        if added is not None:
            buckets[added[0]].add(added[1])
        header.write(stored)
        self._in_memory.put(stored, known)
        return answers

    def process(  # type: ignore[override]
        self,
        shard: Any,
        element: Any = beam.DoFn.WindowedValueParam,
        seen: Any = beam.DoFn.StateParam(SEEN),
        header: Any = beam.DoFn.StateParam(HEADER),
        first: Any = BUCKETS[0],
        second: Any = BUCKETS[1],
        third: Any = BUCKETS[2],
        fourth: Any = BUCKETS[3],
    ) -> Iterator[Any]:
        _, records = shard
        ids = [key for key, _, _ in records]
        answers = self._admit(ids, seen, header, [first, second, third, fourth])
        new = [record for record, is_new in zip(records, answers, strict=True) if is_new]
        metrics.DUPLICATES.inc(len(records) - len(new))
        if new:
            micros = [at for _, _, at in new]
            values = [self._coder.decode(value) for _, value, _ in new]
            yield in_windows_of(element, min(micros), (values, micros))


def drop_seen_ids(chunks: PCollection[Any], coder: coders.Coder, horizon: int) -> PCollection[Any]:
    """Takes chunks of `(id, record)` to chunks of the records whose id is new."""
    shards = chunks | "ShardIds" >> beam.ParDo(_ShardIds(coder))
    shards.element_type = typehints.Tuple[int, typehints.List[typehints.Tuple[bytes, bytes, int]]]
    new: PCollection[Any] = shards | "DropSeenIds" >> beam.ParDo(DropSeenIds(coder, horizon))
    return new
