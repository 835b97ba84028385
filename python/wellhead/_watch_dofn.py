"""The splittable DoFn that polls one input."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam import coders
from apache_beam.pvalue import PCollection

from wellhead import _native
from wellhead._chunks import expand_chunks, in_windows_of
from wellhead._edits.parts import Inputs
from wellhead._keeper import Keeper
from wellhead._runners import Runner, ask_prism_to_finalize, runner_of_bundle
from wellhead._splittable import WATERMARKS, Element, SplittableDoFn, Tracker
from wellhead._submission import Needs, no_side_inputs_on_flink
from wellhead._watch_report import report
from wellhead._watch_settings import WatchSettings

# Keeps the names of side inputs apart from those of the parameters of `process`.
_SIDE = "side_"


@dataclass(frozen=True, kw_only=True)
class Polling:
    """What is polled, and what comes of it."""

    # Called on the worker, because native objects are not pickled. A poll function in Python also
    # takes the coders of the stored keys.
    make_poll: Callable[..., object]
    input_coder: coders.Coder
    output_coder: coders.Coder
    # Whether elements are `(input, output)`, or the output alone.
    paired: bool
    # Whether `output_coder` came from an annotation, or from the lack of one.
    annotated: bool = False
    first_cursor: bytes | None = None


class WatchRestrictionCoder(coders.Coder):
    def __init__(self, output_coder: coders.Coder) -> None:
        self._output_coder = output_coder

    def encode(self, value: _native.WatchRestriction) -> bytes:
        return value.encode(self._output_coder)

    def decode(self, encoded: bytes) -> _native.WatchRestriction:
        return _native.WatchRestriction.decode(encoded, self._output_coder)

    def estimate_size(self, value: _native.WatchRestriction) -> int:
        # Beam would encode all the seen keys once more, only to count the bytes.
        return value.size


class _EncodeInput(beam.DoFn):
    def __init__(self, coder: coders.Coder, has_sides: bool) -> None:
        self._coder = coder
        self._has_sides = has_sides

    def start_bundle(self) -> None:
        # Behind a PortableRunner, only the worker can tell.
        if self._has_sides and runner_of_bundle() is Runner.FLINK:
            raise no_side_inputs_on_flink("Watch")

    def process(
        self,
        value: Any,
        timestamp: Any = beam.DoFn.TimestampParam,
        # Asking for the window makes Beam give each window an element of its own.
        window: Any = beam.DoFn.WindowParam,
        finalizer: Any = beam.DoFn.BundleFinalizerParam,
    ) -> Iterator[Element]:
        ask_prism_to_finalize(finalizer)
        yield timestamp.micros, self._coder.encode(value)


class WatchDoFn(SplittableDoFn):
    _unpickled = (*SplittableDoFn._unpickled, "_watcher")
    _watcher: _native.Watcher | None = None

    def __init__(
        self,
        pipeline: beam.Pipeline,
        polling: Polling,
        settings: WatchSettings,
        keeper: Keeper | None,
    ) -> None:
        endless = _native.Termination(settings.termination).is_never()
        needs = Needs(endless=endless, interval=settings.interval)
        super().__init__(pipeline, WatchRestrictionCoder(polling.output_coder), needs, keeper)
        self._polling = polling
        self._settings = settings
        self._inputs = keeper and Inputs(
            polling.output_coder, polling.annotated, polling.first_cursor
        )

    def display_data(self) -> dict[str, Any]:
        settings = self._settings
        return super().display_data() | {
            "poll_interval_seconds": settings.interval / 1e6,
            "retention": settings.retention or "none",
            "termination": settings.termination[0],
            "retry_seconds": settings.retry / 1e6,
        }

    def watcher(self) -> _native.Watcher:
        # Not made in `setup`, which Beam skips for the copy that makes initial restrictions.
        if self._watcher is None:
            make_poll = self._polling.make_poll
            key_coders = self.keeper.key_coders() if self.keeper and self.session() else []
            poll = make_poll(key_coders) if key_coders else make_poll()
            self._watcher = _native.Watcher(poll, self._polling.output_coder, self._settings)
        return self._watcher

    def initial_restriction(self, element: Element) -> _native.WatchRestriction:
        value = self._input_of(element)
        restriction = self.watcher().initial(value, element[0])
        if self.keeper and self._inputs and (session := self.session()):
            restriction = self._inputs.restore(session, self.keeper.state, value, restriction)
        self.announce(restriction.resume)
        return restriction

    def truncate(self, element: Element, restriction: _native.WatchRestriction) -> Any:
        return restriction.drained(self._polling.output_coder)

    def create_tracker(self, restriction: _native.WatchRestriction) -> Tracker:
        return Tracker(_native.WatchTracker(restriction))

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        timed_input: Any,
        element: Any = beam.DoFn.WindowedValueParam,
        finalizer: Any = beam.DoFn.BundleFinalizerParam,
        tracker: Any = beam.DoFn.RestrictionParam(),
        estimator: Any = beam.DoFn.WatermarkEstimatorParam(WATERMARKS),
        **sides: Any,
    ) -> Iterator[Any]:
        self._finalizer = finalizer
        if not tracker.try_claim(None):
            return
        restriction = self.watcher().rescheduled(tracker.current_restriction())
        resume = restriction.resume
        if resume is None:
            yield from self._emit(
                restriction.without_polling(), self._input_of(timed_input), element
            )
        elif self.admit(resume):
            value = self._input_of(timed_input)
            side_inputs = {name.removeprefix(_SIDE): side for name, side in sides.items()}
            window_end = element.windows[0].max_timestamp().micros if sides else None
            polled = self.watcher().round(value, side_inputs, restriction, window_end)
            report(polled, value, self._transform)
            session = self.session()
            entry = session and session.record_round(
                restriction, polled, self.stage().reported(resume)
            )
            self.announce(polled.resume)
            tracker.try_claim(polled)
            yield from self._emit(polled, value, element)
            yield from self.follow(entry, resume, element)
            self.hand_back(tracker, estimator, resume, polled.resume)
        else:
            yield from self.remind(resume, element)
            tracker.try_claim(restriction.without_polling())
            self.hand_back(tracker, estimator, resume, resume)

    def _input_of(self, element: Element) -> object:
        return self._polling.input_coder.decode(element[1])

    def _emit(self, polled: _native.Round, value: object, element: Any) -> Iterator[Any]:
        for chunk in polled.chunks(value, self._polling.paired):
            yield in_windows_of(element, *chunk)


def watch(
    inputs: PCollection[Any],
    polling: Polling,
    settings: WatchSettings,
    hint: Any,
    keeper: Keeper | None,
    side_inputs: Mapping[str, Any] | None = None,
) -> PCollection[Any]:
    """Polls each of `inputs`, and gives elements of the type `hint`."""
    sides = {_SIDE + name: side for name, side in (side_inputs or {}).items()}
    elements = inputs | "EncodeInput" >> beam.ParDo(_EncodeInput(polling.input_coder, bool(sides)))
    chunks = WatchDoFn(inputs.pipeline, polling, settings, keeper).apply_to(
        elements, "Poll", **sides
    )
    if keeper is not None:
        # A job that runs from cron ends in Beam's sinks, which want windows for anything unbounded.
        chunks.is_bounded = (
            inputs.is_bounded and _native.Termination(settings.termination).is_sure()
        )
    coder = polling.output_coder
    if polling.paired:
        coder = coders.TupleCoder([polling.input_coder, coder])
    return expand_chunks(chunks, coder, hint)
