"""Streaming a job through an engine on this machine.

Each input is decoded on a lane of its own, batches are made on the engine's source lane, and records on the
consumer's thread. So all three overlap inference.
"""

import itertools
import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

from partita.graph.ir import Array
from partita.graph.partition.plan import Plan
from partita.runtime.batches import Handed
from partita.runtime.engine import Engine
from partita.scheduler.inbox import Inbox, Ticket
from partita.scheduler.pipeline import DeviceFailure
from partita.scheduler.statistics import Phase, Span
from partita.scheduler.streams import BLOCKED_SOURCE_S, Wakeable
from partita.support.errors import PartitaError, VideoError, brief
from partita.video.pipeline.job import Job, Result
from partita.video.pipeline.readers import Positions, Readers, Trace
from partita.video.pipeline.results import Results
from partita.video.throttle import Throttle

_log = logging.getLogger("partita")


def engine_for(job: Job, plan: Plan, trace: Trace | None = None) -> Engine:
    flow = job.flow
    return Engine(
        plan, trace=trace, on_device_failure=flow.on_device_failure, device_timeout_s=flow.device_timeout_s
    )


class LocalRun(Results):
    """It closes the engine at its end. `positions` names the streams to read, if not all from their start."""

    def __init__(
        self, job: Job, engine: Engine, *, trace: Trace | None = None, positions: Positions | None = None
    ) -> None:
        super().__init__(job)
        self.engine, self._trace = engine, trace
        self.simulated = [name for name, device in engine.plan.devices.items() if device.simulation]
        self._positions = positions or dict.fromkeys(range(len(job.sources)))
        self._inbox = Inbox(self.ledger, len(self._positions), job.flow)
        self.readers = Readers(job, self._inbox, self.ledger, trace)
        lanes = sum(len(segment.replicas) for segment in engine.plan.segments)
        self._throttle = Throttle(lanes + 1, job.flow.max_age_s)
        self._flying: deque[tuple[list[Ticket], bool]] = deque()  # and whether each passed the throttle
        self._warned_late = False

    @classmethod
    def of(cls, job: Job, plan: Plan, trace: Trace | None = None) -> Self:
        return cls(job, engine_for(job, plan, trace), trace=trace)

    def _problems_by_stream(self) -> Mapping[int, list[str]]:
        return self.readers.problems.copy()

    def _stop(self) -> None:
        end_s = time.monotonic() + BLOCKED_SOURCE_S
        self._stop_reading()
        self.engine.close()
        self.readers.close(end_s)

    def _stop_reading(self) -> None:
        self._inbox.close()
        self._throttle.close()
        self.readers.interrupt()

    def _produce(self) -> Iterator[Result]:
        self.engine.__enter__()  # compiles, before a camera's frames could grow old
        with self._closing:
            if self.ledger.closed:
                return
            self.started_s = time.perf_counter()
            self.readers.start(self._positions)
        batches = self.engine.map(Wakeable(self._batches(), self._stop_reading))
        for number in itertools.count():
            if (outputs := self._next_outputs(batches)) is None:
                return
            tickets, throttled = self._flying.popleft()
            if throttled:
                ages_s = (time.perf_counter() - ticket.read_s for ticket in tickets if ticket.live)
                self._throttle.leave(max(ages_s, default=None))
            for row, ticket in enumerate(tickets):
                if result := self._result(number, ticket, outputs, row):
                    yield result

    def _batches(self) -> Iterator[Handed]:
        for number in itertools.count():
            if throttled := bool(self.readers.live):
                self._throttle.enter()
            if not (tickets := self._inbox.take()):
                return
            start_s = time.perf_counter()
            try:
                batch = self.job.batch([ticket.frame for ticket in tickets])
            except Exception as error:
                raise self._failure("preprocess", tickets, error) from error
            self._span(number, "preprocess", "source", start_s)
            self._flying.append((tickets, throttled))
            yield batch

    def _next_outputs(self, batches: Iterator[Mapping[str, Array]]) -> Mapping[str, Array] | None:
        try:
            return next(batches, None)
        except PartitaError as error:
            if not self._flying:  # from before the engine, and so named already
                raise
            raise self._failure("model", self._flying[0][0], error) from error.__cause__

    def _result(self, number: int, ticket: Ticket, outputs: Mapping[str, Array], row: int) -> Result | None:
        start_s = time.perf_counter()
        try:
            result = self.job.result(ticket.stream, ticket.frame, outputs, row)
        except Exception as error:
            raise self._failure("postprocess", [ticket], error) from error
        self._span(number, "postprocess", "results", start_s)
        age_s, max_age_s = time.perf_counter() - ticket.read_s, self.job.flow.max_age_s
        if not ticket.live or max_age_s is None or age_s <= max_age_s:
            return replace(result, age_s=age_s)
        self.ledger.add(ticket.stream, dropped="late")
        if not self._warned_late:
            self._warned_late = True
            _log.warning("A result came after %.3f s. Those later than %g s are dropped.", age_s, max_age_s)
        return None

    def _failure(self, stage: str, tickets: Sequence[Ticket], error: Exception) -> PartitaError:
        """Count the frames as failed, and name the first."""
        for ticket in tickets:
            self.ledger.add(ticket.stream, failed=stage)
        stream, others = tickets[0].stream, f", in a batch of {len(tickets)}" * (len(tickets) > 1)
        where = f"frame {tickets[0].frame.index} of stream {stream}, {self.job.names[stream]}{others}"
        if isinstance(error, DeviceFailure):
            return error.at(where)
        cause = str(error) if isinstance(error, PartitaError) else f"{type(error).__name__}: {brief(error)}"
        return VideoError(f"The {stage} stage failed at {where}: {cause}")

    def _span(self, number: int, phase: Phase, lane: str, start_s: float) -> None:
        if self._trace is not None:
            self._trace(Span(number, phase, "host", lane, phase, start_s, time.perf_counter()))
