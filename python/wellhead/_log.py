"""Warnings that may repeat without end."""

import logging
import math
import threading
import time

LOGGER = logging.getLogger("wellhead")

_QUIET_SECONDS = 60.0
_lock = threading.Lock()
_quiet_until: dict[object, float] = {}
_held_back: dict[object, int] = {}


def warn_throttled(topic: object, message: str, error: BaseException | None = None) -> None:
    """Logs at most one warning a minute on `topic`, with the number that were held back."""
    with _lock:
        now = time.monotonic()
        if now < _quiet_until.get(topic, now):
            _held_back[topic] = _held_back.get(topic, 0) + 1
            return
        _quiet_until[topic] = now + _QUIET_SECONDS
        held_back = _held_back.pop(topic, 0)
    suffix = f" ({held_back} more like this were not logged.)" if held_back else ""
    LOGGER.warning("%s%s", message, suffix, exc_info=error)


def warn_once(topic: object, message: str) -> None:
    with _lock:
        if topic in _quiet_until:
            return
        _quiet_until[topic] = math.inf
    LOGGER.warning("%s", message)
