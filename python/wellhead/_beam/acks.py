"""Runs what a commit sets free, and logs what fails of that."""

from collections.abc import Callable

from wellhead import _native
from wellhead._log import warn_throttled


def commit(store: Callable[[], list[_native.PendingAcks]], name: str, run: int) -> None:
    """Calls `store`, and runs the acknowledgements that it gives.

    A failed write is only logged here. The session raises it again in the source's next turn or in
    the job's last step, where every runner reports it.
    """
    try:
        released = store()
    except (ValueError, ConnectionError) as error:
        warn_throttled("commit", f"Nothing more can be committed: {error}")
        return
    acknowledge(released, name, run)


def acknowledge(released: list[_native.PendingAcks], name: str, run: int) -> None:
    consequence = "Its records may be delivered again."
    for acks in released:
        failures, expired = acks.run()
        for error in failures:
            message = f"finalize_checkpoint() failed for a mark of {name}. {consequence}"
            warn_throttled(("failed", run), message, error)
        if expired:
            message = (
                f"A mark of {name} was not finalized: the runner did not commit it within "
                f"finalize_deadline. {consequence}"
            )
            warn_throttled(("expired", run), message)
