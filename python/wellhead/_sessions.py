"""The state files that this worker process holds, one session for each run of a transform."""

import functools
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass

from wellhead import _beam, _native
from wellhead._edits.checks import Program
from wellhead._edits.encodings import Description
from wellhead._log import warn_once, warn_throttled
from wellhead._shape import Safety
from wellhead._state import State


@dataclass(frozen=True)
class Running:
    run: int
    safety: Safety
    session: _native.Session
    # The coders of the stored keys, with the present one last.
    key_coders: list[Description]


_lock = threading.Lock()
# By the token that a transform shares with its bookkeeping steps. DoFn instances come and go, so
# none of them can own a session. A closed one stays, so that a stray bundle cannot open another.
_running: dict[int, Running] = {}


def running(token: int) -> Running | None:
    return _running.get(token)


def join(
    token: int, run: int, state: State, source: str, program: Program, safety: Safety
) -> Running:
    """The session of this run. The first caller opens it."""
    with _lock:
        found = _running.get(token)
        if found is None or found.run != run:
            session = _native.Session(state, source, program.alias, safety)
            try:
                found = Running(run, safety, session, program.take_over(session, state))
            except BaseException:
                session.close()
                raise
            _running[token] = found
            # A job that fails or is cancelled may never reach its last step.
            _beam.follow_worker(functools.partial(_abandon, found), found.session.close)
        return found


def _abandon(failed: Running) -> None:
    failed.session.abandon()
    # With the last step still waiting, Prism may report only that the job is stuck.
    if (error := sys.exception()) is not None:
        warn_once(("failed", failed.run), f"A bundle failed, and the job with it: {error!r}")


def commit(store: Callable[[], list[Callable[[], None]]]) -> None:
    """Calls `store`, and runs the acknowledgements that it gives.

    A failed write is only logged here. The session raises it again in the source's next turn or in
    the job's last step, where every runner reports it.
    """
    try:
        acknowledgements = store()
    except ValueError as error:
        warn_throttled("commit", f"Nothing more can be committed: {error}")
        return
    for acknowledge in acknowledgements:
        acknowledge()
