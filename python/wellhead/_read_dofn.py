"""The splittable DoFn that reads one split."""

import atexit
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam import coders

from wellhead import _beam, _metrics, _native
from wellhead._chunks import in_windows_of
from wellhead._edits.parts import restore_read
from wellhead._graph import Graph, Step, label_of
from wellhead._keeper import Keeper
from wellhead._log import warn_once, warn_throttled
from wellhead._runners import Runner
from wellhead._source_adapter import SourceAdapter
from wellhead._splittable import WATERMARKS, Element, SplittableDoFn, Tracker
from wellhead._submission import Needs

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
    with_ids: bool
    # How long a split that has ended waits on Flink for its acknowledgements to become safe.
    linger: int = 0
    # Whether the source is known to end by itself.
    ends: bool = False
    with_state: bool = False

    @property
    def is_bounded(self) -> bool:
        return self.ends or self.max_num_records is not None or self.max_read_time is not None


class ReadRestrictionCoder(coders.Coder):
    def encode(self, value: _native.ReadRestriction) -> bytes:
        return value.encode()

    def decode(self, encoded: bytes) -> _native.ReadRestriction:
        return _native.ReadRestriction.decode(encoded)


def _size(restriction: _native.ReadRestriction) -> int:
    return 1 if restriction.backlog is None else restriction.backlog


def _note_retry(name: str, transform: int, error: BaseException) -> None:
    _metrics.RETRIES.inc()
    message = f"Reading {name} failed, and will resume from its last mark: {error!r}"
    warn_throttled(("retry", transform), message)


class ReadDoFn(SplittableDoFn):
    _unpickled = (*SplittableDoFn._unpickled, "_readers", "_turn")
    _readers: _native.Readers
    _turn: _native.ReadTurn | None = None
    # Finalization runs outside any bundle, where Beam counts nothing. The next bundle reports it.
    _failed_acks = 0
    # The label of the first step that is not fused with this one.
    _unfused: str | None = None

    def __init__(
        self,
        pipeline: beam.Pipeline,
        name: str,
        settings: ReadSettings,
        keeper: Keeper | None,
        secrets: dict[str, Any],
    ) -> None:
        """`secrets` are the settings that an exported source's splits arrive without."""
        needs = Needs(
            endless=not settings.is_bounded, interval=settings.poll_interval, may_acknowledge=True
        )
        super().__init__(pipeline, ReadRestrictionCoder(), needs, keeper)
        self._options = pipeline.options
        self._name = name
        self._settings = settings
        self._secrets = secrets

    def plan(self, submission: _beam.Submission, graph: Graph, step: Step) -> None:
        super().plan(submission, graph, step)
        unfused = graph.first_unfused_after(step)
        self._unfused = label_of(unfused) if unfused else None

    def initial_restriction(self, element: Element) -> _native.ReadRestriction:
        bounds = self._settings.max_num_records, self._settings.max_read_time
        restriction = _native.ReadRestriction.initial(*bounds)
        if self.keeper and (session := self.session()):
            _, (source, splits, all_names) = _beam.loads(element[1])
            if all_names is not None:
                session.check_splits(source[0], all_names)
            restriction = restore_read(session, self.keeper.state, source, splits, restriction)
        self.announce(restriction.resume)
        return restriction

    def create_tracker(self, restriction: _native.ReadRestriction) -> Tracker:
        return Tracker(_native.ReadTracker(restriction), _size(restriction))

    def restriction_size(self, element: Element, restriction: Any) -> int:
        return _size(restriction)

    def truncate(self, element: Element, restriction: _native.ReadRestriction) -> Any:
        return restriction.drained()

    def display_data(self) -> dict[str, Any]:
        settings = self._settings
        shown = {
            "source": self._name,
            "poll_interval_seconds": settings.poll_interval / 1e6,
            "max_num_records": settings.max_num_records,
            "max_read_time_seconds": settings.max_read_time and settings.max_read_time / 1e6,
            "retry_seconds": settings.retry / 1e6,
        }
        return super().display_data() | {k: v for k, v in shown.items() if v is not None}

    def start_bundle(self) -> None:
        super().start_bundle()
        if not hasattr(self, "_readers"):
            self.stage()
            self._readers = _native.Readers(self._transform, self._runner, self._settings)
        self._readers.start_bundle()
        _metrics.FAILED_ACKS.inc(self._failed_acks)
        self._failed_acks = 0

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        split: Any,
        element: Any = beam.DoFn.WindowedValueParam,
        finalizer: Any = beam.DoFn.BundleFinalizerParam,
        tracker: Any = beam.DoFn.RestrictionParam(),
        estimator: Any = beam.DoFn.WatermarkEstimatorParam(WATERMARKS),
    ) -> Iterator[Any]:
        self._finalizer = finalizer
        residual = self._readers.rescheduled(tracker.current_restriction())
        resume = residual.resume
        if resume is None:
            return
        if self.admit(resume):
            session = self.session()
            load = functools.partial(self._load, split[0])
            on_retry = functools.partial(_note_retry, self._name, self._transform)
            turn = self._turn = self._readers.begin(split, residual, load, on_retry)
            try:
                if session and (places := turn.unmarked()):
                    session.record_unmarked(residual, places)
                while turn.has_budget() and tracker.try_claim(None):
                    if chunk := turn.read():
                        earliest, records = chunk
                        _metrics.RECORDS.inc(len(records[0]))
                        yield in_windows_of(element, earliest, records)
                end = turn.finish()
            finally:
                turn.close()
            if session:
                acknowledge = end.commit and functools.partial(self._acknowledge, end.commit)
                entry = session.record_read(
                    residual, end, self.stage().reported(resume), acknowledge
                )
                yield from self.follow(entry, resume, element)
            else:
                self._acknowledge_on_commit(end.commit)
            residual = end.residual
            self._report(residual, end.retried)
            self.announce(residual.resume)
        else:
            yield from self.remind(resume, element)
        waiting = False
        if residual.resume is not None:
            waiting, commit = self._readers.tend(split, residual.resume)
            self._acknowledge_on_commit(commit)
        tracker.try_claim(residual)
        self.hand_back(tracker, estimator, resume, residual.resume, soon=waiting)

    def finish_bundle(self) -> None:
        self._readers.finish_bundle()
        super().finish_bundle()

    def teardown(self) -> None:
        # After an error in a later step, a traceback may keep `process` from being closed.
        if self._turn is not None:
            self._turn.close()
        if hasattr(self, "_readers"):
            self._readers.close()
        super().teardown()

    def _load(self, number: int, pickled: bytes) -> list[SourceAdapter]:
        # Keeps the ids of one source apart from another's.
        prefix = b"%d:" % (number >> SPLIT_BITS) if self._settings.with_ids else None
        splits, _ = _beam.loads(pickled)
        if self._secrets:
            splits = [split.with_settings(self._secrets) for split in splits]
        return [SourceAdapter(split, self._options, prefix) for split in splits]

    def _report(self, residual: _native.ReadRestriction, error: BaseException | None) -> None:
        _metrics.note_watermark(residual.resume)
        if residual.resume is not None and residual.backlog is not None:
            _metrics.BACKLOG.update(residual.backlog)
        if error is not None:
            _note_retry(self._name, self._transform, error)

    def _acknowledge_on_commit(self, commit: _native.Commit | None) -> None:
        if commit is None:
            return
        self._finalizer.register(functools.partial(self._acknowledge, commit))
        # Only a mark shows whether a source acknowledges, so this cannot be said at submission.
        if self._unfused and self._runner in (Runner.FN_API, Runner.PRISM):
            message = (
                f"This runner acknowledges the records of {self._name} before {self._unfused} has "
                "them, so a crash can lose them. Give the read a wellhead.State, and end the work "
                "with wellhead.Commit(state)."
            )
            warn_once(("early", self._transform), message)

    def _acknowledge(self, commit: _native.Commit) -> None:
        failures, expired = commit.run()
        self._failed_acks += len(failures) + expired
        consequence = "Its records may be delivered again."
        for error in failures:
            message = f"finalize_checkpoint() failed for a mark of {self._name}. {consequence}"
            warn_throttled(("failed", self._transform), message, error)
        if expired:
            message = (
                f"A mark of {self._name} was not finalized: the runner did not commit it within "
                f"finalize_deadline. {consequence}"
            )
            warn_throttled(("expired", self._transform), message)
