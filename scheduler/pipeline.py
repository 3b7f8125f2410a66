"""Moving batches through a DAG of stages.

A stage starts on a batch as soon as the tensors that it reads exist, so independent branches run side by
side and different stages work on different batches. Lanes take the oldest batch first, so a plan that
returns to a device drains instead of filling up. No queue is bounded, since a short queue on a skip edge
would throttle the pipeline: the caller bounds the batches in flight instead.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from partita.graph.ir import Array
from partita.scheduler.lanes import Lane
from partita.scheduler.statistics import Phase, Recorder, Span
from partita.support.errors import DeviceError, InputError, NodesRejected, PartitaError, brief

Tensors = dict[Hashable, Array]


class DeviceFailure(DeviceError):
    """A device raised an error, or passed its timeout."""

    def __init__(self, device: str, what: str, where: str = "") -> None:
        self.device, self.what, self.where = device, what, where
        super().__init__(device, what, where)

    def at(self, where: str) -> "DeviceFailure":
        """The same failure, naming the batch or frame that it struck."""
        failure = DeviceFailure(self.device, self.what, where)
        failure.__cause__ = self.__cause__
        return failure

    def __str__(self) -> str:
        return f"{self.device} {self.what}" + (f" ({self.where})" if self.where else "")


@dataclass(frozen=True)
class Step:
    phase: Phase
    lane: Lane
    work: Callable[[Any], Any]


@dataclass(eq=False)
class Replica:
    """One way through a stage. Each step takes what the one before returned."""

    device: str
    steps: Sequence[Step]
    batches: int = 0
    """How many are on their way through it."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Its first step gets arrays, and its last returns them, by the names in `reads` and `writes`."""

    name: str
    reads: Mapping[str, Hashable]
    writes: Mapping[str, Hashable]
    replicas: Sequence[Replica]


class Program:
    """Stages, and the keys of the tensors that the caller wants back."""

    def __init__(self, stages: Sequence[Stage], results: Iterable[Hashable]) -> None:
        self.readers: dict[Hashable, list[Stage]] = {}
        for stage in stages:
            for key in stage.reads.values():
                self.readers.setdefault(key, []).append(stage)
        self.needs = {stage: len(stage.reads) for stage in stages}
        self.sources = [stage for stage in stages if not stage.reads]
        self.uses = Counter({key: len(stages) for key, stages in self.readers.items()}) + Counter(results)


@dataclass(eq=False)
class _Batch:
    number: float
    program: Program
    wanted: Callable[[], bool]
    done: Callable[[Tensors | BaseException], None]
    start_s: float
    needs: dict[Stage, int]
    uses: dict[Hashable, int]
    tensors: Tensors
    active: int = 1  # stages under way, counting the submission itself
    error: BaseException | None = None


class Pipeline:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._lock = threading.Lock()
        self._calls: dict[Lane, tuple[float, float, Stage, Replica, Step]] = {}  # under way, and since when

    def submit(
        self,
        number: float,
        program: Program,
        inputs: Tensors,
        wanted: Callable[[], bool],
        done: Callable[[Tensors | BaseException], None],
    ) -> None:
        """Start a batch. Lower numbers go first. Once `wanted` is false its steps are skipped.

        `done` gets the results or the first error, exactly once, when no lane works on the batch any more.
        """
        needs, uses = dict(program.needs), dict(program.uses)
        batch = _Batch(number, program, wanted, done, time.perf_counter(), needs, uses, {})
        self._advance(batch, inputs, program.sources)

    def overdue(self, timeout_s: float) -> Iterator[tuple[Lane, list[float], DeviceFailure]]:
        """Each lane whose call has taken this long, and the numbers of the batches that it holds up."""
        now_s = time.perf_counter()
        for lane, (start_s, number, stage, replica, step) in self._calls.copy().items():
            if now_s - start_s >= timeout_s:
                what = f"failed to {step.phase} {stage.name}: it passed its timeout of {timeout_s:g} s"
                yield lane, [number, *lane.queued()], DeviceFailure(replica.device, what)

    def _advance(self, batch: _Batch, made: Tensors, ready: Sequence[Stage] = ()) -> None:
        """Take in what a stage has made, and start the stages that waited for it."""
        with self._lock:
            ready = list(ready)
            for key, array in made.items():
                if batch.uses.get(key):
                    batch.tensors[key] = array
                for stage in batch.program.readers.get(key, ()):
                    batch.needs[stage] -= 1
                    if not batch.needs[stage]:
                        ready.append(stage)
            for stage in ready:
                self._start(batch, stage)
            batch.active -= 1
            finished = not batch.active
        if finished:
            if batch.error is None:
                self._recorder.add_batch(time.perf_counter() - batch.start_s)
            batch.done(batch.error or batch.tensors)

    def _start(self, batch: _Batch, stage: Stage) -> None:
        inputs = {name: batch.tensors[key] for name, key in stage.reads.items()}
        for key in stage.reads.values():
            batch.uses[key] -= 1
            if not batch.uses[key]:
                del batch.tensors[key]
        replica = min(stage.replicas, key=lambda item: item.batches)
        replica.batches += 1
        batch.active += 1
        replica.steps[0].lane.post(partial(self._run, batch, stage, replica, 0, inputs), batch.number)

    def _run(self, batch: _Batch, stage: Stage, replica: Replica, index: int, payload: Any) -> None:
        step, made = replica.steps[index], {}
        if batch.error is None and not batch.wanted():
            batch.error = DeviceError("The batch was dropped, because its engine or stream was closed.")
        try:
            if batch.error is None:
                start_s = time.perf_counter()
                self._calls[step.lane] = start_s, batch.number, stage, replica, step
                try:
                    payload = step.work(payload)
                finally:
                    del self._calls[step.lane]
                end_s = time.perf_counter()
                span = Span(
                    int(batch.number), stage.name, replica.device, step.lane.name, step.phase, start_s, end_s
                )
                self._record(batch, span)
                if index + 1 < len(replica.steps):
                    job = partial(self._run, batch, stage, replica, index + 1, payload)
                    replica.steps[index + 1].lane.post(job, batch.number)
                    return
                made = {key: payload[name] for name, key in stage.writes.items()}
        except BaseException as error:  # a lane must outlive whatever a device raises
            batch.error = batch.error or device_failure(error, replica.device, f"{step.phase} {stage.name}")
        with self._lock:
            replica.batches -= 1
        self._advance(batch, made)

    def _record(self, batch: _Batch, span: Span) -> None:
        try:
            self._recorder.add_span(span)
        except Exception as error:  # from the caller's own trace function, and so no fault of the device's
            batch.error = batch.error or error


def device_failure(error: BaseException, device: str, action: str) -> PartitaError:
    """What a device raised, as an error that says where."""
    if isinstance(error, NodesRejected):
        return error
    what = f"failed to {action}: {brief(error, 600)}"
    # A batch that a device cannot take is no fault of the device's.
    failure = InputError(f"{device} {what}") if isinstance(error, InputError) else DeviceFailure(device, what)
    failure.__cause__ = error
    return failure
