"""Narrowing a segment that fails down to the nodes at fault.

Each half that fails alone is searched in turn, so f faults among n nodes take O(f log n) tries, most of
them small. Where a run fails only as a whole, the node that ends its shortest failing prefix is blamed.
That may leave the fault in place, but each new plan has one node less on the device, so planning ends.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache


def find_faults(count: int, reason: str, attempt: Callable[[range], str | None]) -> list[tuple[int, str]]:
    """Positions and reasons. All `count` nodes fail for `reason`. `attempt` says why a run of them does."""
    attempt = cache(attempt)

    def search(run: range, reason: str) -> list[tuple[int, str]]:
        if len(run) == 1:
            return [(run[0], reason)]
        middle = len(run) // 2
        halves = run[:middle], run[middle:]
        if found := [fault for half in halves if (why := attempt(half)) for fault in search(half, why)]:
            return found
        end = bisect_left(range(len(run)), True, middle + 1, key=lambda end: bool(attempt(run[:end])))
        return [(run[end - 1], reason)]

    return search(range(count), reason)
