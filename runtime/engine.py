"""The engine: a plan, compiled and running."""

import threading
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator, Iterable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from numbers import Integral
from typing import Self

from partita.graph.ir import Array
from partita.graph.partition.plan import Plan
from partita.runtime.executor import Arrays, Executor
from partita.runtime.faults import FaultPolicy, OnDeviceFailure
from partita.scheduler.lanes import run_to_end, wait
from partita.scheduler.statistics import Recorder, Span, Statistics
from partita.scheduler.streams import Streams
from partita.support.errors import InputError, PlanError

Batch = Mapping[str, Array]

_MOST_IN_FLIGHT = 32


class Engine:
    """Runs batches through a plan. Use it in `with` or `async with`, which compile it and free the devices.

    `max_in_flight` bounds how many batches a `map` or `stream` holds: by default two for each segment and
    lane plus two, and 32 at most. `trace` is called, on the lane's thread, with each `Span` of work.

    A device that raises an error, or whose call takes over `device_timeout_s`, fails its batch. With
    `on_device_failure="fallback"` it is taken out instead, and its batches run again on a new plan.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        max_in_flight: int | None = None,
        trace: Callable[[Span], object] | None = None,
        on_device_failure: OnDeviceFailure = "error",
        device_timeout_s: float | None = None,
    ) -> None:
        if not isinstance(plan, Plan):
            raise PlanError(
                f"An engine takes the plan that partita.partition returns, not {type(plan).__name__}."
            )
        if max_in_flight is not None and not (isinstance(max_in_flight, Integral) and max_in_flight >= 1):
            raise PlanError(f"max_in_flight must be a count of 1 or more, not {max_in_flight!r}.")
        self._recorder = Recorder(trace)
        self._executor = Executor(plan, self._recorder, FaultPolicy(on_device_failure, device_timeout_s))
        self._lanes = {device.name: device.lanes for device in plan.request.all_devices}
        self._streams = Streams(self._executor.submit, partial(_bound, self._executor, max_in_flight))
        # On a new thread, since the collector may run on one of the lanes that `close` waits for.
        self._when_dropped = weakref.finalize(self, threading.Thread(target=self._executor.close).start)
        self._when_dropped.atexit = False

    @property
    def plan(self) -> Plan:
        """The plan that was made last: for a new shape, say, or without a node that a device rejected."""
        return self._executor.plan

    @property
    def statistics(self) -> Statistics:
        return self._recorder.statistics(self._lanes)

    def run(self, batch: Batch) -> Arrays:
        """One batch's outputs, in the model's own order, dtypes and layout. Any thread may call it."""
        self._executor.start().result()
        future: Future[Arrays] = Future()
        self._executor.submit(batch, future)
        return future.result()

    def map(self, batches: Iterable[Batch]) -> Generator[Arrays, None, None]:
        """Each batch's outputs, pipelined and in order. `batches` is read lazily, on a thread of its own.

        An error, from the source or from a batch, comes after the results before it and ends the iteration.
        """
        _check_source(batches, Iterable)
        self._executor.start().result()
        yield from self._streams.map(batches)

    @asynccontextmanager
    async def stream(
        self, batches: Iterable[Batch] | AsyncIterable[Batch]
    ) -> AsyncIterator[AsyncIterator[Arrays]]:
        """`map` for asyncio and trio: `async with engine.stream(batches) as results`."""
        _check_source(batches, Iterable, AsyncIterable)
        await self._started()
        async with self._streams.stream(batches) as results:
            yield results

    def close(self) -> None:
        """Drop the batches in flight, and stop every thread and process."""
        self._when_dropped.detach()
        self._streams.close()
        self._executor.close()

    def __enter__(self) -> Self:
        try:
            self._executor.start().result()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await self._started()
        except BaseException:
            await run_to_end(self.close)
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await run_to_end(self.close)

    async def _started(self) -> None:
        await wait(started := self._executor.start())
        started.result()


def _bound(executor: Executor, asked: int | None) -> int:
    if asked:
        return asked
    replicas = sum(len(segment.replicas) for segment in executor.plan.segments)
    return min(_MOST_IN_FLIGHT, 2 * replicas + 2)


def _check_source(batches: object, *kinds: type) -> None:
    if isinstance(batches, Mapping) or not isinstance(batches, kinds):
        raise InputError(
            f"Expected an iterable of batches, not {type(batches).__name__}. "
            "Engine.run takes a single batch, and Engine.stream an async iterable."
        )
