"""A read, for the splittable DoFn."""

import atexit
from dataclasses import dataclass
from typing import Any

from apache_beam import coders
from apache_beam.options.pipeline_options import PipelineOptions

from wellhead import _native
from wellhead._beam import internals
from wellhead._beam.primitive import Place
from wellhead._beam.submission import Needs
from wellhead._beam.tracker import Element
from wellhead._contracts.retry import RetryRule
from wellhead._read.adapter import SourceAdapter
from wellhead._state import sessions
from wellhead._state.binding import StateBinding
from wellhead._state.edits.splits import restore_read

atexit.register(_native.close_parked_readers)

# An element's number is that of its source, and then this many bits for the split.
SPLIT_BITS = 20


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """Times are microseconds."""

    poll_interval: int
    max_records: int
    max_time: int
    finalize_deadline: int
    max_num_records: int | None
    max_read_time: int | None
    retry: int
    retry_rule: RetryRule
    with_ids: bool
    in_batches: bool
    # How long a split that has ended waits on Flink for its acknowledgements to become safe.
    ack_grace_period: int = 0
    # Whether the source is known to end by itself.
    ends: bool = False
    with_state: bool = False
    removes_files: bool = False
    # As in `Needs`.
    times: str = "unknown"

    @property
    def is_bounded(self) -> bool:
        return self.ends or self.max_num_records is not None or self.max_read_time is not None


class ReadPrimitive:
    output_coder: coders.Coder | None = None

    def __init__(
        self,
        name: str,
        options: PipelineOptions,
        settings: ReadSettings,
        binding: StateBinding | None,
        secrets: dict[str, Any],
    ) -> None:
        """`secrets` are the settings that an exported source's splits arrive without."""
        self.name = name
        self.needs = Needs(
            endless=not settings.is_bounded,
            interval=settings.poll_interval,
            may_acknowledge=True,
            removes_files=settings.removes_files and binding is None,
            times=settings.times,
        )
        self.binding = binding
        self._options = options
        self._settings = settings
        self._secrets = secrets

    def display_data(self) -> dict[str, Any]:
        settings = self._settings
        shown = {
            "source": self.name,
            "poll_interval_seconds": settings.poll_interval / 1e6,
            "max_num_records": settings.max_num_records,
            "max_read_time_seconds": settings.max_read_time and settings.max_read_time / 1e6,
            "retry_seconds": settings.retry / 1e6,
        }
        return {name: value for name, value in shown.items() if value is not None}

    def engine(self, place: Place) -> _native.Engine:
        return _native.Engine.of_read(place, self._settings, self._load)

    def input_of(self, element: Element) -> Element:
        """Its sources are unpickled only when a reader has to be opened."""
        return element

    def _load(self, number: int, pickled: bytes) -> list[SourceAdapter]:
        # Keeps the ids of one source apart from another's.
        prefix = b"%d:" % (number >> SPLIT_BITS) if self._settings.with_ids else None
        splits, _ = internals.loads(pickled)
        if self._secrets:
            splits = [split.with_settings(self._secrets) for split in splits]
        running = self.binding and sessions.running(self.binding.token)
        if running and getattr(splits[0], "_takes_first_watermark", False):
            first = {"first_watermark": running.session.first_watermark()}
            splits = [split.with_settings(first) for split in splits]
        rule = self._settings.retry_rule
        return [SourceAdapter(split, self._options, prefix, rule) for split in splits]

    def restore(
        self, session: _native.Session, value: Element, initial: _native.Restriction
    ) -> _native.Restriction:
        assert self.binding is not None
        _, (source, splits, all_names) = internals.loads(value[1])
        if all_names is not None:
            session.check_splits(source[0], all_names)
        return restore_read(session, self.binding.state, source, splits, initial)

    def warning(self, kind: str, detail: Any, value: object) -> str:
        return f"Reading {self.name} failed, and will resume from its last mark: {detail!r}"
