"""The engine: a plan, compiled and running."""

import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator, Iterable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Self

from partita.graph.errors import InputError, PlanError
from partita.graph.ir import Array
from partita.graph.partition.plan import Plan
from partita.runtime.executor import Arrays, Executor
from partita.scheduler import streams
from partita.scheduler.lanes import run_to_end
from partita.scheduler.statistics import Recorder, Span, Statistics

Batch = Mapping[str, Array]

_MOST_IN_FLIGHT = 32


class Engine:
    """Runs batches through a plan. Use it in `with` or `async with`, which compile it and free the devices.

    `max_in_flight` bounds how many batches a `map` or `stream` holds: by default two for each segment and
    lane plus two, and 32 at most. `trace` is called, on the lane's thread, with each `Span` of work.
    """

    def __init__(
        self, plan: Plan, *, max_in_flight: int | None = None, trace: Callable[[Span], object] | None = None
    ) -> None:
        if not isinstance(plan, Plan):
            raise PlanError(
                f"An engine takes the plan that partita.partition returns, not {type(plan).__name__}."
            )
        if max_in_flight is not None and max_in_flight < 1:
            raise PlanError(f"max_in_flight must be at least 1, not {max_in_flight}.")
        self._max_in_flight = max_in_flight
        self._recorder = Recorder(trace)
        self._executor = Executor(plan, self._recorder)
        self._readers: weakref.WeakSet[streams.Reader[Arrays]] = weakref.WeakSet()

    @property
    def plan(self) -> Plan:
        """The latest plan. It changes when a batch has a new shape, or a device rejects a node."""
        return self._executor.plan

    @property
    def max_in_flight(self) -> int:
        replicas = sum(len(segment.replicas) for segment in self.plan.segments)
        return self._max_in_flight or min(_MOST_IN_FLIGHT, 2 * replicas + 2)

    @property
    def statistics(self) -> Statistics:
        return self._recorder.statistics()

    def run(self, batch: Batch) -> Arrays:
        """One batch's outputs, in the model's own order, dtypes and layout. Any thread may call it."""
        self._executor.start()
        future: Future[Arrays] = Future()
        self._executor.submit(batch, future)
        return future.result()

    def map(self, batches: Iterable[Batch]) -> Generator[Arrays, None, None]:
        """Each batch's outputs, pipelined and in order. `batches` is read lazily, on a thread of its own.

        An error, from the source or from a batch, comes after the results before it and ends the iteration.
        """
        _check_source(batches, Iterable)
        self._executor.start()
        reader = streams.Reader(batches, self._executor.submit, lambda: self.max_in_flight)
        self._readers.add(reader)
        try:
            for outputs in reader:
                yield outputs
                self._executor.start()  # raises if the engine was closed meanwhile
        finally:
            reader.stop()

    @asynccontextmanager
    async def stream(
        self, batches: Iterable[Batch] | AsyncIterable[Batch]
    ) -> AsyncIterator[AsyncIterator[Arrays]]:
        """`map` for asyncio and trio: `async with engine.stream(batches) as results`."""
        _check_source(batches, Iterable, AsyncIterable)
        await run_to_end(self._executor.start)
        async with streams.stream(batches, self._executor.submit, lambda: self.max_in_flight) as results:
            yield results

    def close(self) -> None:
        """Drop the batches in flight, and stop every thread and process."""
        for reader in list(self._readers):
            reader.stop()
        self._executor.close()

    def __enter__(self) -> Self:
        try:
            self._executor.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await run_to_end(self._executor.start)
        except BaseException:
            await run_to_end(self.close)
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await run_to_end(self.close)


def _check_source(batches: object, *kinds: type) -> None:
    if isinstance(batches, Mapping) or not isinstance(batches, kinds):
        raise InputError(
            f"Expected an iterable of batches, not {type(batches).__name__}. "
            "Engine.run takes a single batch, and Engine.stream an async iterable."
        )
