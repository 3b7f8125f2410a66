"""What is done with the frames that have been admitted together: a batch, the model, and their records.

The batch is made on the feed's lane, and the records on a lane of their own, in order. So both overlap
inference. What goes wrong is passed on as an item in its place, for the run to judge.
"""

import itertools
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from partita.graph.ir import Array
from partita.runtime.batches import Arrays, Handed
from partita.runtime.executor import Executor
from partita.scheduler.inbox import End, Ticket
from partita.scheduler.lanes import Lane, settle
from partita.scheduler.statistics import Phase, Span, Trace
from partita.support.errors import PartitaError
from partita.video.pipeline.job import Job, Result
from partita.video.sources.video import Frame


@dataclass(frozen=True)
class Made:
    ticket: Ticket[Frame]
    result: Result


@dataclass(frozen=True)
class Failed:
    ticket: Ticket[Frame]
    stage: Literal["preprocess", "model", "postprocess"]
    error: BaseException


Item: TypeAlias = Made | Failed | End


class Work:
    def __init__(self, job: Job, executor: Executor, lane: Lane, trace: Trace | None) -> None:
        self._job, self._executor, self._lane, self._trace = job, executor, lane, trace
        self._numbers = itertools.count()

    def submit(self, taken: Sequence[Ticket[Frame] | End], future: Future[Sequence[Item]]) -> None:
        """The future gets an item for each of `taken`."""
        start_s, outputs, number = time.perf_counter(), Future[Arrays](), 0
        entries: list[Ticket[Frame] | Item] = [*taken]
        if (batch := self._batch(entries)) is not None:
            self._span(number := next(self._numbers), "preprocess", "source", start_s)
            future.add_done_callback(lambda _: settle(outputs, PartitaError("The run was closed.")))
            try:
                self._executor.submit(batch, outputs, number)
            except PartitaError as error:
                settle(outputs, error)
        self._lane.post(partial(self._finish, number, entries, outputs, future))

    def _batch(self, entries: list[Ticket[Frame] | Item]) -> Handed | None:
        """A frame that spoils it is found, and its entry is replaced by the failure."""

        def together() -> Handed | None:
            frames = [entry.frame for entry in entries if isinstance(entry, Ticket)]
            return self._job.batch(frames) if frames else None

        try:
            return together()
        except Exception:
            for place, entry in enumerate(entries):
                if isinstance(entry, Ticket):
                    try:
                        self._job.batch([entry.frame])
                    except Exception as error:
                        entries[place] = Failed(entry, "preprocess", error)
        return together()

    def _finish(
        self,
        number: int,
        entries: Sequence[Ticket[Frame] | Item],
        outputs: Future[Arrays],
        future: Future[Sequence[Item]],
    ) -> None:
        items, rows = list[Item](), itertools.count()
        try:
            for entry in entries:
                if not isinstance(entry, Ticket):
                    items.append(entry)
                elif (error := outputs.exception()) is not None:
                    items.append(Failed(entry, "model", error))
                elif not future.done():
                    items.append(self._record(number, entry, outputs.result(), next(rows)))
            settle(future, items)
        except BaseException as error:  # from the caller's own trace function
            settle(future, error)

    def _record(self, number: int, ticket: Ticket[Frame], outputs: Mapping[str, Array], row: int) -> Item:
        start_s = time.perf_counter()
        try:
            result = self._job.result(ticket.stream, ticket.frame, outputs, row)
        except Exception as error:
            return Failed(ticket, "postprocess", error)
        self._span(number, "postprocess", "results", start_s)
        return Made(ticket, result)

    def _span(self, number: int, phase: Phase, lane: str, start_s: float) -> None:
        if self._trace is not None:
            self._trace(Span(number, phase, "host", lane, phase, start_s, time.perf_counter()))
