"""Accounting for every frame that is read."""

import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace


@dataclass
class Counts:
    """Of one stream: read = delivered + dropped + failed + in_flight. At a run's end, none is in flight."""

    read: int = 0
    delivered: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    """By reason: overload, late, stopped or worker lost."""
    failed: Counter[str] = field(default_factory=Counter)
    """By phase: decode, preprocess, model or postprocess."""

    @property
    def in_flight(self) -> int:
        return self.read - self.delivered - self.dropped.total() - self.failed.total()

    def copy(self) -> "Counts":
        return replace(self, dropped=self.dropped.copy(), failed=self.failed.copy())


class Ledger:
    """The counts of all streams, for any thread. Once it is closed, nothing changes them."""

    def __init__(self) -> None:
        self._counts: dict[int, Counts] = defaultdict(Counts)
        self._lock = threading.Lock()
        self.closed = False

    def __getitem__(self, stream: int) -> Counts:
        with self._lock:
            return self._counts[stream].copy()

    def __setitem__(self, stream: int, counts: Counts) -> None:
        with self._lock:
            if not self.closed:
                self._counts[stream] = counts

    def add(
        self, stream: int, *, read: int = 0, delivered: int = 0, dropped: str = "", failed: str = ""
    ) -> bool:
        """A reason counts one frame. Returns whether the ledger was still open."""
        with self._lock:
            if self.closed:
                return False
            counts = self._counts[stream]
            counts.read += read
            counts.delivered += delivered
            if dropped:
                counts.dropped[dropped] += 1
            if failed:
                counts.failed[failed] += 1
            return True

    def forget(self, stream: int) -> None:
        with self._lock:
            self._counts.pop(stream, None)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for counts in self._counts.values():
                counts.dropped += Counter(stopped=counts.in_flight)
