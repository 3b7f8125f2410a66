"""Feeding a source through the pipeline: results in the source's order, with a bound on those in flight.

The consumer holds a window of futures, one for each item that the source has been asked for. It waits for
the oldest, and asks for more only when it comes back, so a consumer that stalls stops the source. The
source is read beside the consumer, so a slow source never holds back a result that is ready.
"""

import contextlib
import math
import threading
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import anyio

from partita.scheduler.lanes import Lane, run_to_end, settle, wait
from partita.scheduler.pipeline import DeviceFailure
from partita.support.errors import PartitaError

T = TypeVar("T")
Submit = Callable[[Any, Future[T]], None]
"""Starts work on an item, and sees to it that the future gets the outcome."""

_CLOSED = "The stream or its engine was closed before the source had ended."
BLOCKED_SOURCE_S = 0.6  # how long to wait for a source that is in the middle of a read


class _Exhausted(Exception):
    """The source has no more."""


@dataclass(frozen=True)
class Wakeable(Generic[T]):
    """A source that can be woken from a blocked read, so that its lane need not be abandoned."""

    items: Iterator[T]
    wake: Callable[[], None]

    def __iter__(self) -> Iterator[T]:
        return self.items


class Window(Generic[T]):
    """Results in order, for `for` or `async for`. `ask` has the source's next item worked into a future."""

    def __init__(self, ask: Callable[[Future[T]], None], limit: Callable[[], int]) -> None:
        self._ask, self._limit = ask, limit
        self._lock = threading.Lock()
        self._pending: deque[Future[T]] = deque()
        self._end: Exception | None = None  # what asking for more raises
        self._taken = 0

    def __iter__(self) -> Iterator[T]:
        with contextlib.suppress(_Exhausted):
            while True:
                self._oldest().exception()  # blocks until it is done
                yield self._take()

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    async def __anext__(self) -> T:
        with contextlib.suppress(_Exhausted):
            await wait(self._oldest())  # being cancelled here loses no result
            return self._take()
        raise StopAsyncIteration

    def close(self) -> None:
        """From any thread. A consumer that has not had everything gets an error, never a silent end."""
        self._finish(PartitaError(_CLOSED))

    def _finish(self, end: Exception) -> None:
        with self._lock:
            self._end = self._end or end
            for future in self._pending:
                settle(future, self._end)

    def _oldest(self) -> Future[T]:
        with self._lock:
            if self._end is not None:
                raise self._end
            for _ in range(self._limit() - len(self._pending)):
                self._pending.append(Future())
                self._ask(self._pending[-1])
            return self._pending[0]

    def _take(self) -> T:
        with self._lock:
            future = self._pending.popleft()
        if (error := future.exception()) is not None:
            self._finish(_Exhausted())
            if isinstance(error, DeviceFailure):
                raise error.at(f"batch {self._taken}")
        self._taken += 1
        return future.result()


class _Reader(Window[T]):
    """A window on a synchronous source, which it reads on a lane of its own."""

    def __init__(self, source: Iterable[Any], submit: Submit[T], limit: Callable[[], int]) -> None:
        self._items, self._submit = iter(source), submit
        self._wake = source.wake if isinstance(source, Wakeable) else lambda: None
        self._lane = Lane("source")
        super().__init__(lambda future: self._lane.post(partial(self._read, future)), limit)

    def close(self) -> None:
        super().close()
        self._wake()
        self._lane.close(BLOCKED_SOURCE_S)

    def _read(self, future: Future[T]) -> None:
        if future.done():
            return
        try:
            self._submit(next(self._items), future)
        except BaseException as error:
            self._items = iter(())  # nothing after an error is read
            settle(future, _Exhausted() if isinstance(error, StopIteration) else error)


class Streams(Generic[T]):
    """The sources that feed one pipeline. Each may have `limit()` items in flight."""

    def __init__(self, submit: Submit[T], limit: Callable[[], int]) -> None:
        self._submit, self._limit = submit, limit
        self._open: set[Window[T]] = set()

    def map(self, source: Iterable[Any]) -> Iterator[T]:
        reader = _Reader(source, self._submit, self._limit)
        with self._kept(reader), contextlib.closing(reader):
            yield from reader

    @contextlib.asynccontextmanager
    async def stream(self, source: Iterable[Any] | AsyncIterable[Any]) -> AsyncIterator[AsyncIterator[T]]:
        if not isinstance(source, AsyncIterable):
            with self._kept(reader := _Reader(source, self._submit, self._limit)):
                try:
                    yield reader
                finally:
                    await run_to_end(reader.close)
            return

        asking, asked = anyio.create_memory_object_stream[Future[T]](math.inf)
        window, items, failure = Window(asking.send_nowait, self._limit), aiter(source), None
        with asking, asked, self._kept(window), contextlib.closing(window):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_read_async, items, self._submit, asked)
                try:
                    yield window
                except anyio.get_cancelled_exc_class():
                    raise
                except BaseException as error:
                    failure = error  # raised outside, or the task group would wrap it in an ExceptionGroup
                tasks.cancel_scope.cancel()
        if failure is not None:
            raise failure

    def close(self) -> None:
        for window in self._open.copy():
            window.close()

    @contextlib.contextmanager
    def _kept(self, window: Window[T]) -> Iterator[None]:
        self._open.add(window)
        try:
            yield
        finally:
            self._open.discard(window)


async def _read_async(items: AsyncIterator[Any], submit: Submit[T], asked: AsyncIterable[Future[T]]) -> None:
    ended = False
    async for future in asked:
        if ended or future.done():
            settle(future, _Exhausted())
            continue
        try:
            submit(await anext(items), future)
        except Exception as error:
            ended = True
            settle(future, _Exhausted() if isinstance(error, StopAsyncIteration) else error)
