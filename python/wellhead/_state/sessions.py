"""The state files that this worker process holds, one session for each run of a transform."""

import functools
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wellhead import _native
from wellhead._beam import acks, slow_steps, worker
from wellhead._log import warn_once
from wellhead._state.edits.checks import Program
from wellhead._state.edits.encodings import Description
from wellhead._state.state import State


class CommitPolicy(NamedTuple):
    """That of the core. The fields after the first are those of the watermark."""

    # "fused", "watermark" or "end".
    kind: str
    levels: int
    closes_windows: bool
    stamps_bundles: bool


@dataclass(frozen=True, kw_only=True)
class StatePlan:
    """How one run commits, as the checks at submission decided."""

    policy: CommitPolicy
    endless: bool
    # In microseconds.
    hold: int
    # The settings of each `WriteFiles`, and whether its files are committed by window.
    writers: list[tuple[dict[str, Any], bool]]
    # The labels of the steps at each level of shuffles.
    steps: list[str]
    # Whether the runner may go on for a moment after a bundle has failed.
    counts_bundles: bool
    # The process in which all workers have to run, if the job has several.
    process: str | None


@dataclass(frozen=True)
class Running:
    run: int
    # What messages call the source.
    name: str
    plan: StatePlan
    session: _native.Session
    # The coders of the stored keys, with the present one last.
    key_coders: list[Description]
    job: worker.Job | None
    writers: list[_native.StagedWriter]
    ended: threading.Event = field(default_factory=threading.Event)

    def commit(self, store: Callable[[], list[_native.PendingAcks]]) -> None:
        acks.commit(store, self.name, self.run)

    def work_is_done(self, at_end: bool) -> bool:
        """Whether all that the runner has moved past was really done. It raises if some was not."""
        return self.job is None or self.job.wait_for_earlier_bundles(of_sources=at_end)

    def close(self) -> None:
        self.session.close()
        self.ended.set()
        if self.job is not None:
            self.job.end()


_START_SECONDS = 120
_lock = threading.Condition()
# By the token that a transform shares with its bookkeeping steps. DoFn instances come and go, so
# none of them can own a session. A closed one stays, so that a stray bundle cannot open another.
_running: dict[int, Running] = {}


def running(token: int) -> Running | None:
    return _running.get(token)


def when_running(token: int) -> Running:
    """For a step that has elements of another input, which may come before the source has begun."""
    with _lock:
        if _lock.wait_for(lambda: (it := running(token)) and it.session.is_open(), _START_SECONDS):
            return _running[token]
    raise RuntimeError(
        "WriteFiles has rows, but the read or Watch with its state is not running in this process. "
        "Give that an input, and pass --environment_type=LOOPBACK."
    )


def join(
    token: int, run: int, name: str, state: State, source: str, program: Program, plan: StatePlan
) -> Running:
    """The session of this run. The first caller opens it."""
    with _lock:
        found = _running.get(token)
        if found is None or found.run != run:
            session = _native.Session(state, source, program.alias, plan.policy)
            try:
                session.report(plan.steps)
                key_coders = program.take_over(session, state)
                writers = session.write_files(plan.writers)
                abandon = functools.partial(_abandon, session, run)
                job = worker.Job(abandon) if plan.counts_bundles else None
                found = Running(run, name, plan, session, key_coders, job, writers)
                # A job that fails or is cancelled may never reach its last step.
                worker.on_shutdown(found.close)
                slow_steps.watch(session.note_step, found.ended)
            except BaseException as error:
                session.note_failure(text_of(error))
                session.close()
                raise
            _running[token] = found
            _lock.notify_all()
        return found


def text_of(error: BaseException) -> str:
    """As `wellhead status` shows it."""
    text = "".join(traceback.format_exception_only(error)).strip()
    return text.encode(errors="backslashreplace").decode()


def _abandon(session: _native.Session, run: int, error: BaseException) -> None:
    session.note_failure(text_of(error))
    session.abandon()
    # With the last step still waiting, Prism may report only that the job is stuck.
    warn_once(("failed bundle", run), f"A bundle failed, and the job with it: {error!r}")
