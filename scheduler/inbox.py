"""Where the frames of all streams wait to be admitted.

Streams that have a frame take turns, so each gets an equal share, and the share of an idle one goes to the
rest. A file's reader waits for room. A live source never waits: its oldest frames go instead.
"""

import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Generic, TypeVar

from partita.scheduler.counts import Ledger

T = TypeVar("T")

# A network delivers frames in bursts, which are no sign of overload. So this much may wait.
_BURST_S, _BURST_FRAMES = 0.1, 16


@dataclass(frozen=True)
class Ticket(Generic[T]):
    stream: int
    frame: T
    live: bool
    read_s: float


@dataclass(frozen=True)
class End:
    """It follows a stream's last frame."""

    stream: int
    error: BaseException | None


class Inbox(Generic[T]):
    def __init__(self, ledger: Ledger, batch: int, batch_wait_s: float, max_age_s: float | None) -> None:
        self._ledger, self._batch, self._batch_wait_s, self._max_age_s = (
            ledger,
            batch,
            batch_wait_s,
            max_age_s,
        )
        self._burst_s = _BURST_S if max_age_s is None else min(_BURST_S, max_age_s / 10)
        lock = threading.Lock()
        self._arrival, self._room = threading.Condition(lock), threading.Condition(lock)
        self._waiting: dict[int, deque[Ticket[T]]] = {}  # for each stream whose end has not been taken
        self._turns: deque[int] = deque()  # the streams that have a frame waiting
        self._ends: dict[int, End] = {}
        self._closed = False

    def add(self, stream: int) -> None:
        with self._arrival:
            self._waiting[stream] = deque()

    def put(self, stream: int, frame: T, *, live: bool) -> bool:
        """Returns whether more frames are wanted."""
        ticket = Ticket(stream, frame, live, time.perf_counter())
        with self._room:
            if stream not in self._waiting:  # its end has been taken, so its counts are final
                return False
            self._ledger.add(stream, read=1)
            if not live:
                self._room.wait_for(lambda: self._is_over(stream) or len(self._waiting[stream]) < self._batch)
            if self._is_over(stream):
                self._ledger.add(stream, dropped="stopped")
                return False
            if not (waiting := self._waiting[stream]):
                self._turns.append(stream)
            waiting.append(ticket)
            self._shed(waiting, ticket.read_s)
            self._arrival.notify()
            return True

    def end(self, stream: int, error: BaseException | None = None, *, discard: bool = False) -> None:
        """With `discard`, its frames that still wait are dropped. Only a stream's first end is taken."""
        with self._arrival:
            if stream in self._waiting:
                self._ends.setdefault(stream, End(stream, error))
                if discard and (waiting := self._waiting[stream]):
                    self._turns.remove(stream)
                    while waiting:
                        self._ledger.add(waiting.pop().stream, dropped="stopped")
                self._arrival.notify()
                self._room.notify_all()

    def take(self) -> list[Ticket[T] | End]:
        """The next batch, with the ends of streams in their places. Empty once the inbox is closed.

        It is short if its wait runs out, or a stream has failed, or no more can come.
        """
        taken: list[Ticket[T] | End] = []
        frames, end_s = 0, 0.0
        with self._arrival:
            while frames < self._batch and not self._closed:
                if end := next((x for x in self._ends.values() if not self._waiting[x.stream]), None):
                    del self._ends[end.stream], self._waiting[end.stream]
                    taken.append(end)
                    if end.error is not None or not frames:
                        break
                elif self._turns:
                    if ticket := self._next_in_turn():
                        taken.append(ticket)
                        frames, end_s = frames + 1, end_s or time.perf_counter() + self._batch_wait_s
                elif (taken and not self._waiting) or not self._arrival.wait(
                    end_s - time.perf_counter() if end_s else None
                ):
                    break
        return taken

    def close(self) -> None:
        with self._arrival:
            self._closed = True
            self._arrival.notify_all()
            self._room.notify_all()

    def _is_over(self, stream: int) -> bool:
        return self._closed or stream in self._ends or stream not in self._waiting

    def _next_in_turn(self) -> Ticket[T] | None:
        waiting, now_s = self._waiting[stream := self._turns.popleft()], time.perf_counter()
        self._shed(waiting, now_s)
        ticket = waiting.popleft()
        if waiting:
            self._turns.append(stream)
        if not ticket.live:
            self._room.notify_all()
        elif self._max_age_s is not None and now_s - ticket.read_s > self._max_age_s:
            self._ledger.add(stream, dropped="late")
            return None
        return ticket

    def _shed(self, waiting: deque[Ticket[T]], now_s: float) -> None:
        """Drop a live stream's oldest frames, but never its newest."""
        most = max(_BURST_FRAMES, self._batch)
        while waiting[0].live and len(waiting) > self._batch:
            if len(waiting) <= most and now_s - waiting[0].read_s <= self._burst_s:
                return
            self._ledger.add(waiting.popleft().stream, dropped="overload")
