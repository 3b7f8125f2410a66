"""The results of a run, for `for` and `async for`, wherever it runs."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Self

from partita.scheduler.counts import Counts, Ledger
from partita.scheduler.lanes import Lane, run_to_end, wait
from partita.scheduler.streams import BLOCKED_SOURCE_S
from partita.support.errors import PartitaError
from partita.video.pipeline.job import Job, Result


class Results(ABC):
    """Each stream's results in its own order. Use it in `with` or `async with`: leaving stops everything."""

    def __init__(self, job: Job) -> None:
        self.job, self.ledger = job, Ledger(len(job.sources))
        self._results = self._produce()
        self._closing = threading.Lock()
        self._lane: Lane | None = None
        self._next: Future[Result | None] | None = None
        self.started_s: float | None = None
        """When the first frame was asked for, after compiling, by `time.perf_counter`."""
        self.simulated: list[str] = []
        """The devices whose times say nothing of their hardware."""

    @abstractmethod
    def _produce(self) -> Iterator[Result]:
        """A generator, so that nothing starts until a result is asked for."""

    @abstractmethod
    def _stop(self) -> None:
        """Free everything, and wake `_produce` if another thread is in it."""

    @abstractmethod
    def _problems_by_stream(self) -> Mapping[int, list[str]]: ...

    @property
    def problems(self) -> list[str]:
        """The damage met so far, each with its input's name."""
        found = sorted(self._problems_by_stream().items())
        return [f"{self.job.names[stream]}: {problem}" for stream, problems in found for problem in problems]

    @property
    def counts(self) -> list[Counts]:
        """By stream, as they stand now."""
        return [self.ledger[stream] for stream in range(len(self.job.sources))]

    def close(self) -> None:
        """From any thread. The frames in flight are dropped, and the iteration ends."""
        with self._closing:
            if not self.ledger.closed:
                self.ledger.close()
                self._stop()
        if self._lane is not None:  # outside the lock, which the lane may be waiting for
            self._lane.close(BLOCKED_SOURCE_S / 2)

    def __iter__(self) -> Iterator[Result]:
        try:
            while (result := self._take()) and self.ledger.add(result.stream, delivered=1):
                yield result
        finally:
            self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result:
        await wait(self.upcoming())  # being cancelled here loses no result
        try:
            if (result := self.deliver()) is None:
                raise StopAsyncIteration
        except Exception:
            await run_to_end(self.close)
            raise
        return result

    def upcoming(self) -> Future[Result | None]:
        """Have the next result made on a lane. When the future is done, `deliver` gives it."""
        if self._next is None:
            if self.ledger.closed:
                self._next = Future()
                self._next.set_result(None)
            else:
                self._lane = self._lane or Lane("results")
                self._next = self._lane.call(self._take)
        return self._next

    def deliver(self) -> Result | None:
        future, self._next = self.upcoming(), None
        result = future.result()
        return result if result and self.ledger.add(result.stream, delivered=1) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await run_to_end(self.close)

    def _take(self) -> Result | None:
        try:
            return None if self.ledger.closed else next(self._results, None)
        except PartitaError:
            if self.ledger.closed:  # the error says no more than that
                return None
            raise
