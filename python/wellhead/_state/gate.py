"""The step after all the work, whose watermark shows how far that is done."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from wellhead import _native
from wellhead._beam.graph import Bookkeeping
from wellhead._state import sessions
from wellhead._state.binding import NO_ENTRY
from wellhead._state.taps import END_OF_TIME


class Gate(Bookkeeping):
    """Tells the session of the watermark. Only a timer can show it to a DoFn."""

    PASSED = TimerSpec("passed", TimeDomain.WATERMARK)

    def process(self, tick: Any, timer: Any = beam.DoFn.TimerParam(PASSED)) -> Iterator[Any]:
        running = self._running()
        if tick[1] != NO_ENTRY:
            running.commit(functools.partial(running.session.delivered, tick[1]))
        self._wait(running.session, timer)
        return iter(())

    @on_timer(PASSED)
    def passed(
        self, fired_at: Any = beam.DoFn.TimestampParam, timer: Any = beam.DoFn.TimerParam(PASSED)
    ) -> None:
        running, now = self._running(), time.monotonic_ns()
        if running.work_is_done(at_end=False):
            running.commit(functools.partial(running.session.passed, fired_at.micros, now))
            self._wait(running.session, timer)

    def _running(self) -> sessions.Running:
        if running := sessions.running(self.token):
            return running
        raise RuntimeError(
            "Commit runs in another process than its source, and so can commit nothing. Pass "
            "--environment_type=LOOPBACK."
        )

    def _wait(self, session: _native.Session, timer: Any) -> None:
        awaited = session.awaited(time.monotonic_ns())
        # Anything later is left to the end of the job.
        if awaited is not None and awaited < END_OF_TIME:
            # A timer keeps whole milliseconds.
            timer.set(Timestamp(micros=awaited + -awaited % 1000))
