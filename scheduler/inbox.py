"""Where the frames of all streams wait for the engine.

Streams that have a frame take turns, so each gets an equal share, and the share of an idle one goes to the
rest. A file's reader waits for room. A live source never waits: its oldest frames go instead.
"""

import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from partita.scheduler.counts import Ledger
from partita.video.pipeline.flow import Flow
from partita.video.sources.video import Frame

# A network delivers frames in bursts, which are no sign of overload. So this much may wait.
_BURST_S, _BURST_FRAMES = 0.1, 16


@dataclass(frozen=True, slots=True)
class Ticket:
    stream: int
    frame: Frame
    live: bool
    read_s: float


class Inbox:
    def __init__(self, ledger: Ledger, streams: int, flow: Flow) -> None:
        self._ledger, self._flow, self._unended = ledger, flow, streams
        self._burst_s = _BURST_S if flow.max_age_s is None else min(_BURST_S, flow.max_age_s / 10)
        lock = threading.Lock()
        self._arrival, self._room = threading.Condition(lock), threading.Condition(lock)
        self._waiting: dict[int, deque[Ticket]] = defaultdict(deque)
        self._turns: deque[int] = deque()  # the streams that have a frame waiting
        self._failure: tuple[int, BaseException] | None = None
        self._closed = False

    def put(self, stream: int, frame: Frame, *, live: bool) -> bool:
        """Returns whether more frames are wanted."""
        ticket = Ticket(stream, frame, live, time.perf_counter())
        self._ledger.add(stream, read=1)
        with self._room:
            waiting = self._waiting[stream]
            if not live:
                self._room.wait_for(lambda: len(waiting) < self._flow.batch or self._closed)
            if not waiting:
                self._turns.append(stream)
            waiting.append(ticket)
            self._shed(waiting, ticket.read_s)
            self._arrival.notify()
            return not self._closed

    def end(self, stream: int, error: BaseException | None) -> None:
        """The error is raised by `take`, once the stream's frames before it have been taken."""
        with self._arrival:
            self._unended -= 1
            if error is not None and self._failure is None:
                self._failure = stream, error
            self._arrival.notify()

    def take(self) -> list[Ticket]:
        """The next batch. It is short if its wait runs out or no more can come, and empty at the end."""
        tickets: list[Ticket] = []
        end_s = 0.0
        with self._arrival:
            while len(tickets) < self._flow.batch and not self._closed:
                if self._failure is not None and not self._waiting[self._failure[0]]:
                    if tickets:
                        break
                    raise self._failure[1]
                if self._turns:
                    if ticket := self._next_in_turn():
                        tickets.append(ticket)
                        end_s = end_s or time.perf_counter() + self._flow.batch_wait_s
                elif not self._unended or not self._arrival.wait(
                    end_s - time.perf_counter() if end_s else None
                ):
                    break
        return tickets

    def close(self) -> None:
        with self._arrival:
            self._closed = True
            self._arrival.notify_all()
            self._room.notify_all()

    def _next_in_turn(self) -> Ticket | None:
        waiting, now_s = self._waiting[stream := self._turns.popleft()], time.perf_counter()
        self._shed(waiting, now_s)
        ticket = waiting.popleft()
        if waiting:
            self._turns.append(stream)
        if not ticket.live:
            self._room.notify_all()
        elif self._flow.max_age_s is not None and now_s - ticket.read_s > self._flow.max_age_s:
            self._ledger.add(stream, dropped="late")
            return None
        return ticket

    def _shed(self, waiting: deque[Ticket], now_s: float) -> None:
        """Drop a live stream's oldest frames, but never its newest."""
        most, burst_s = max(_BURST_FRAMES, self._flow.batch), self._burst_s
        while waiting[0].live and len(waiting) > self._flow.batch:
            if len(waiting) <= most and now_s - waiting[0].read_s <= burst_s:
                return
            self._ledger.add(waiting.popleft().stream, dropped="overload")
