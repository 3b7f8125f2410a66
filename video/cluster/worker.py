"""What runs in a Ray actor: one engine, and the shares of the streams that it has been given."""

import concurrent.futures
import contextlib
import logging
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from partita.graph.ir import Graph
from partita.graph.partition.plan import Plan
from partita.runtime.engine import Engine
from partita.scheduler.counts import Counts
from partita.support.errors import PartitaError
from partita.video.pipeline.job import Job, Result
from partita.video.pipeline.local import LocalRun, engine_for
from partita.video.pipeline.readers import Positions
from partita.video.sources.video import NO_PICTURE

_REPLY_WITHIN_S = 0.5  # so that notices get through while a camera is down


@dataclass(frozen=True)
class Assignment:
    job: Job
    planner: Callable[[Graph], Plan]
    folder: Path
    """The driver's working folder. Where a node has it too, relative paths mean the same."""
    sends_pictures: bool
    sends_outputs: bool


@dataclass
class Reply:
    result: Result | None = None
    ended: bool = False
    error: PartitaError | None = None
    counts: Mapping[int, Counts] = field(default_factory=dict)
    problems: Mapping[int, list[str]] = field(default_factory=dict)
    live: set[int] = field(default_factory=set)
    simulated: list[str] = field(default_factory=list)
    notices: list[tuple[int, str]] = field(default_factory=list)


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._kept: deque[tuple[int, str]] = deque(maxlen=1000)
        self._taking = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        self._kept.append((record.levelno, record.getMessage()))

    def take(self) -> list[tuple[int, str]]:
        with self._taking:
            return [self._kept.popleft() for _ in range(len(self._kept))]


class Worker:
    """Each share is pulled on a thread of its own."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self._notices = assignment, _Notices()
        self._lock = threading.Lock()
        self._engine: Engine | None = None
        self._runs: dict[int, tuple[LocalRun, Positions]] = {}
        log = logging.getLogger("partita")
        log.addHandler(self._notices)
        log.setLevel(logging.INFO)  # the driver's own level decides what is shown
        with contextlib.suppress(OSError):
            os.chdir(assignment.folder)

    def ready(self) -> None:
        """Returns once Ray has placed the actor."""

    def pull(self, share: int, start: tuple[Positions, Mapping[int, Counts]] | None = None) -> bytes:
        """The share's next `Reply`. As bytes, so that a kept result holds no shared memory of Ray's."""
        reply = Reply()
        try:
            if start is not None:
                self._start(share, *start)
            run, _ = self._runs[share]
            if concurrent.futures.wait([run.upcoming()], _REPLY_WITHIN_S).done:
                result = run.deliver()
                reply.result, reply.ended = result and self._trimmed(result), result is None
        except PartitaError as error:
            reply.error = error
        if share in self._runs:
            run, positions = self._runs[share]
            reply.counts = {stream: run.ledger[stream] for stream in positions}
            reply.problems, reply.live = run.readers.problems.copy(), run.readers.live.copy()
            reply.simulated = run.simulated
        reply.notices = self._notices.take()
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()

    def _start(self, share: int, positions: Positions, counts: Mapping[int, Counts]) -> None:
        job = self._assignment.job
        with self._lock:
            self._engine = self._engine or engine_for(job, self._assignment.planner(job.graph))
        run = LocalRun(job, self._engine, positions=positions)
        for stream, item in counts.items():
            run.ledger[stream] = item
        self._runs[share] = run, positions

    def _trimmed(self, result: Result) -> Result:
        frame = (
            result.frame
            if self._assignment.sends_pictures
            else replace(result.frame, rgb=NO_PICTURE, tensors=None)
        )
        return replace(result, frame=frame, outputs=result.outputs if self._assignment.sends_outputs else {})
