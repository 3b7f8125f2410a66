"""Lanes: threads of our own that run jobs one at a time.

Vendor runtimes care which thread calls them, so a pool will not do. And a lane hands work straight to the
next lane, which costs a small part of a round trip through an event loop.
"""

import asyncio
import atexit
import contextlib
import itertools
import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

T = TypeVar("T")

_ABANDONED = "abandoned partita"
_AT_EXIT_S, _GLANCE_S = 30.0, 0.2
_log = logging.getLogger("partita")


class Lane:
    def __init__(self, name: str) -> None:
        self.name = name
        self._jobs: queue.PriorityQueue[tuple[float, int, Callable[[], object] | None]] = (
            queue.PriorityQueue()
        )
        self._order = itertools.count()
        self._thread = threading.Thread(target=self._work, name=f"partita {name}", daemon=True)
        self._thread.start()

    def post(self, job: Callable[[], object], priority: float = 0) -> None:
        """Queue a job that does not raise. The lowest priority goes first, and among equals the earliest."""
        self._jobs.put((priority, next(self._order), job))

    def call(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()

        def job() -> None:
            try:
                settle(future, function())
            except BaseException as error:
                settle(future, error)

        self.post(job)
        return future

    def queued(self) -> list[float]:
        """The priorities of the jobs that wait."""
        with self._jobs.mutex:
            return [priority for priority, _, _ in self._jobs.queue]

    def stop(self) -> None:
        """Have the thread end once the queued jobs are done."""
        self._jobs.put((math.inf, next(self._order), None))

    def close(self, timeout_s: float | None = None) -> None:
        """Finish the queued jobs and stop. After `timeout_s` the lane is abandoned."""
        self.stop()
        if threading.current_thread() is not self._thread and not self._thread.name.startswith(_ABANDONED):
            self._thread.join(timeout_s)
            if self._thread.is_alive():
                self.abandon()
                _log.warning(
                    "A call on the lane %r has not returned, and cannot be stopped. Its thread is abandoned, "
                    "and ends when the call or the process does.",
                    self.name,
                )

    def abandon(self) -> None:
        """Nobody will wait for the thread any more."""
        self._thread.name = f"{_ABANDONED} {self.name}"

    def _work(self) -> None:
        while (job := self._jobs.get()[2]) is not None:
            job()
            del job  # it holds a batch's tensors


def any_abandoned() -> bool:
    """Whether a thread of this process is still in a call that could not be stopped."""
    return any(thread.name.startswith(_ABANDONED) for thread in threading.enumerate())


@atexit.register
def _wait_for_computing_lanes() -> None:
    """A native call that returns while Python shuts down aborts the process. So one that is merely slow is
    waited for. It shows by using the processor, which a hung one does not.
    """
    end_s = time.monotonic() + _AT_EXIT_S
    while any_abandoned() and time.monotonic() < end_s:
        used_s = time.process_time()
        time.sleep(_GLANCE_S)
        if time.process_time() - used_s < _GLANCE_S / 50:
            return


def settle(future: Future[T], outcome: T | BaseException) -> None:
    """Give a future its result or its error, unless nobody wants it any more."""
    with contextlib.suppress(InvalidStateError):
        if isinstance(outcome, BaseException):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


async def wait(future: Future[Any]) -> None:
    """Wait until a future is done, on asyncio or trio."""
    if future.done():
        return await anyio.lowlevel.checkpoint()
    # anyio.from_thread would hold the lane until the loop answers, and the loop may be busy.
    loop: Any = anyio.lowlevel.current_token().native_token
    call_soon = (
        loop.call_soon_threadsafe if isinstance(loop, asyncio.AbstractEventLoop) else loop.run_sync_soon
    )
    done = anyio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has ended
            call_soon(done.set)

    future.add_done_callback(wake)
    return await done.wait()


async def run_to_end(function: Callable[[], object]) -> None:
    """Run a blocking function off the event loop, and leave no thread behind. Cancellation waits for it."""
    with contextlib.closing(Lane("helper")) as lane:
        future, cancellation = lane.call(function), None
        while not future.done():
            try:
                with anyio.CancelScope(shield=True):
                    await wait(future)
            except asyncio.CancelledError as error:  # Task.cancel goes through anyio's shield
                cancellation = error
    if cancellation is not None:
        raise cancellation
    future.result()
