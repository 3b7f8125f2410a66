"""Keeping live frames from queueing inside the engine, where they can no longer be dropped for newer ones."""

import threading

_HEADROOM = 0.8  # the share of the deadline to aim for


class Throttle:
    """Bounds the batches in flight to `most`, which keeps every lane busy.

    Under a deadline it starts at one, and allows more only while their results would still come in time.
    A full pipeline could otherwise make every result late.
    """

    def __init__(self, most: int, max_age_s: float | None) -> None:
        self._most, self._max_age_s = most, max_age_s
        self._limit = 1 if max_age_s else most
        self._flying, self._closed = 0, False
        self._change = threading.Condition()

    def enter(self) -> None:
        with self._change:
            self._change.wait_for(lambda: self._flying < self._limit or self._closed)
            self._flying += 1

    def leave(self, age_s: float | None) -> None:
        """`age_s` is that of the batch's oldest live frame, if it had one."""
        with self._change:
            self._flying -= 1
            if self._max_age_s and age_s is not None:
                if age_s > _HEADROOM * self._max_age_s:
                    self._limit = max(1, self._limit - 1)
                elif age_s * (self._limit + 1) / self._limit < _HEADROOM * self._max_age_s:
                    self._limit = min(self._most, self._limit + 1)
            self._change.notify()

    def close(self) -> None:
        with self._change:
            self._closed = True
            self._change.notify_all()
