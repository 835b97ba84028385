"""The steps that tell the session what goes into each shuffle."""

import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam import coders
from apache_beam.transforms.window import GlobalWindow, GlobalWindows
from apache_beam.utils.timestamp import Timestamp

from wellhead._beam import source_bundle
from wellhead._beam.graph import Bookkeeping, Shuffle, kind_of, label_of
from wellhead._beam.hints import coder_for
from wellhead._log import warn_throttled
from wellhead._state import sessions

END_OF_TIME = GlobalWindow().max_timestamp().micros
# The kinds of step that are given the user's `hold`.
_HELD = ("stateful", "unbounded", "global_grouping", "merging_grouping", "triggered_grouping")


class Tap(Bookkeeping):
    """Notes how long the elements that go into one shuffle can hold the watermark."""

    def __init__(self, token: int, shuffle: Shuffle) -> None:
        super().__init__(token)
        kind, windowing = kind_of(shuffle.consumer), shuffle.pcollection.windowing
        self.step = label_of(shuffle.consumer)
        self._level = shuffle.level
        self._is_held = kind in _HELD
        self._by_window = (self._is_held or kind.endswith("grouping")) and not isinstance(
            windowing.windowfn, GlobalWindows
        )
        self._lateness: int = windowing.allowed_lateness.micros

    def start_bundle(self) -> None:
        source_bundle.reset()
        running = sessions.running(self.token)
        self._needed = running is None or running.plan.policy.kind == "watermark"
        self._times: set[int] = set()
        self._windows: set[Any] = set()

    def process(  # type: ignore[override]
        self, _: Any, element: Any = beam.DoFn.WindowedValueParam
    ) -> Iterator[Any]:
        if self._needed and self._by_window:
            self._windows.update(element.windows)
        elif self._needed:
            self._times.add(element.timestamp_micros)
        return iter(())

    def finish_bundle(self) -> None:
        ends = (window.max_timestamp().micros + self._lateness for window in self._windows)
        latest = max([*self._times, *ends], default=None)
        if latest is None or not (running := sessions.running(self.token)):
            return
        source = source_bundle.current()
        if (
            running.plan.policy.stamps_bundles
            and source
            and source.end
            and source.session is running.session
        ):
            running.session.saw_in_bundle(source.end, latest)
        else:
            running.session.saw(self._level, latest, running.plan.hold * self._is_held)
        self._check(latest, running.plan.endless)

    def _check(self, latest: int, endless: bool) -> None:
        if latest >= END_OF_TIME and endless:
            raise ValueError(
                f"Commit would wait for ever: elements go into {self.step} stamped at the end of "
                "time, as BatchElements stamps them in the global window. Batch after the shuffle, "
                "or within windows, or use batches=True on the read."
            )
        if endless and latest > (time.time() + 86_400) * 1_000_000:
            message = (
                f"An element or a window of {self.step} ends at {Timestamp(micros=latest)}. "
                "Nothing more is committed until the watermark has passed that."
            )
            warn_throttled(("far", self.token), message)


class _SessionTap(Tap):
    """Also notes each key's windows, which show how long its sessions get."""

    def __init__(self, token: int, shuffle: Shuffle) -> None:
        super().__init__(token, shuffle)
        # The runner tells keys apart by the bytes of this coder.
        pair = coder_for(shuffle.pcollection.element_type)
        self._keys: coders.Coder = pair.key_coder().as_deterministic_coder(self.step)

    def start_bundle(self) -> None:
        super().start_bundle()
        self._keyed: list[tuple[bytes, int, int]] = []

    def process(  # type: ignore[override]
        self, pair: Any, element: Any = beam.DoFn.WindowedValueParam
    ) -> Iterator[Any]:
        if self._needed:
            key = self._keys.encode(pair[0])
            self._keyed += [(key, one.start.micros, one.end.micros) for one in element.windows]
        return iter(())

    def finish_bundle(self) -> None:
        if self._keyed and (running := sessions.running(self.token)):
            latest = max(end for _, _, end in self._keyed) - 1 + self._lateness
            running.session.saw_sessions(self._level, self.step, self._keyed, self._lateness)
            running.session.saw(self._level, latest, 0)
            self._check(latest, running.plan.endless)


def tap_for(token: int, shuffle: Shuffle) -> Tap:
    has_sessions = kind_of(shuffle.consumer) == "session_grouping"
    return (_SessionTap if has_sessions else Tap)(token, shuffle)
