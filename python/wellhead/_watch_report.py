"""The metrics and warnings of a round."""

from wellhead import _metrics, _native
from wellhead._log import warn_throttled


def report(polled: _native.Round, value: object, transform: int) -> None:
    """`value` is the input, and `transform` keeps one Watch's warnings from muting another's."""
    _metrics.POLLS.inc(polled.called)
    _metrics.RECORDS.inc(polled.emitted)
    _metrics.DUPLICATES.inc(polled.dropped)
    if polled.skipped:
        _metrics.SKIPPED.inc(polled.skipped)
    if (seen_keys := polled.seen_keys) is not None:
        _metrics.SEEN_KEYS.update(seen_keys)
    _metrics.note_watermark(polled.resume)
    if polled.error is not None:
        _metrics.RETRIES.inc()
        message = f"Polling {value!r} failed, and will be tried again: {polled.error!r}"
        warn_throttled(("retry", transform), message)
    if polled.late:
        _metrics.LATE.inc(polled.late)
        message = (
            f"Watch emitted {polled.late} output(s) of the input {value!r} behind its watermark, "
            "and windows may drop them as late. If outputs come out of order, hold the watermark "
            "back with PollResult.with_watermark."
        )
        warn_throttled(("late", transform), message)
    if polled.nears_limit:
        message = (
            f"Watch keeps {seen_keys:,} keys for {value!r}, and will fail when they pass "
            'max_state_bytes. Keep fewer with retention="recent" or retention="listed".'
        )
        warn_throttled(("size", transform), message)
