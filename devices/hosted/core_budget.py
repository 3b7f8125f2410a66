"""The host's cores, shared by every runtime in the process that computes on them."""

import threading
from collections import deque

from partita.support.cores import usable_cores


class CoreBudget:
    """Calls get their cores in the order that they ask, so a wide one is not starved by narrow ones."""

    def __init__(self, cores: int) -> None:
        self._cores = self._free = cores
        self._lock = threading.Lock()
        self._waiting: deque[tuple[int, threading.Event]] = deque()

    def take(self, count: int) -> None:
        """Block until they are free."""
        count = min(count, self._cores)
        with self._lock:
            if not count or (count <= self._free and not self._waiting):
                self._free -= count
                return
            self._waiting.append((count, granted := threading.Event()))
        granted.wait()

    def take_all(self) -> int:
        """Every core if none is in use, and otherwise none."""
        with self._lock:
            taken = self._cores * (self._free == self._cores)
            self._free -= taken
            return taken

    def give_back(self, count: int) -> None:
        with self._lock:
            self._free += min(count, self._cores)
            while self._waiting and self._waiting[0][0] <= self._free:
                count, granted = self._waiting.popleft()
                self._free -= count
                granted.set()


CORES = CoreBudget(usable_cores())
