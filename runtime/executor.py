"""Running batches on compiled plans, and planning again when a plan does not hold.

Planning again is one mechanism: the request is planned for other shapes, with more exclusions, or without a
device. It runs on a lane of its own. A batch keeps the compiled plan that it started on, so nothing has to
drain first, and a plan that has been replaced is closed when its last batch is done.

A flight is one try at a batch. Whoever removes it from `_flights`, its last stage or the watchdog, decides
its outcome, so a hung call that returns after all cannot give a result twice. A further try takes the
next float as its number, so that it keeps its place in line, and its batch's number in a trace.
"""

import itertools
import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

from partita.graph.ir import Array, InputShapes, format_shape
from partita.graph.partition.device import Device
from partita.graph.partition.plan import Plan
from partita.graph.partition.planner import make_plan
from partita.graph.partition.request import Request
from partita.graph.passes.bind_shapes import bind_shapes
from partita.runtime.batches import accept_batch
from partita.runtime.compiled import CompiledPlan
from partita.runtime.faults import FaultPolicy, Watchdog, unpinned, without_device
from partita.scheduler.lanes import Lane, settle
from partita.scheduler.pipeline import DeviceFailure, Pipeline, Tensors
from partita.scheduler.statistics import Recorder
from partita.support.errors import InputError, ModelError, NodesRejected, PartitaError, brief

Arrays = dict[str, Array]
_Flight = tuple[CompiledPlan, Arrays, Future[Arrays]]

_SHAPES_KEPT = 8
# On closing, how long calls get to return: by themselves, and then once their devices are interrupted.
_GRACE_S, _INTERRUPTED_S = 0.8, 0.3
_FREEING_S = 5.0  # for a lane that is in no call, and has only its executables to close
_CLOSED = "The engine is closed. Make a new one from the plan."
_log = logging.getLogger("partita")


class Executor:
    def __init__(self, plan: Plan, recorder: Recorder, policy: FaultPolicy) -> None:
        self.plan = plan
        """The plan that was compiled last."""
        self._pipeline, self._policy, self._traced = Pipeline(recorder), policy, recorder.is_traced
        self._devices = {device.name: device for device in plan.request.all_devices}
        self._planner: Lane | None = None
        self._watchdog: Watchdog | None = None
        self._lanes: dict[str, Lane] = {}
        self._state = threading.Condition()
        self._compiled: dict[InputShapes, CompiledPlan] = {}  # the least recently used first
        self._running: Counter[CompiledPlan] = Counter()
        self._flights: dict[float, _Flight] = {}
        self._numbers = itertools.count()
        self._changes = 0  # those that the planner's lane has yet to finish
        self._closing = threading.Lock()
        self._closed = False

    def start(self) -> Future[None]:
        """Start compiling the plan, unless it waits for the first batch's shapes."""
        with self._state:
            if self._closed:
                raise PartitaError(_CLOSED)
            if self._planner is None:
                self._planner = Lane("planner")
                self._started: Future[None] = Future()
                self._change(self._compile_first, self._started)
                if (timeout_s := self._policy.timeout_s) is not None:
                    self._watchdog = Watchdog(partial(self._expire, timeout_s))
        return self._started

    def submit(self, batch: object, future: Future[Arrays]) -> None:
        self._launch(accept_batch(self.plan.request.graph, batch), future, next(self._numbers))

    def close(self) -> None:
        """Drop the batches in flight and free the devices. A call that will not end is abandoned."""
        with self._closing:
            with self._state:
                again, self._closed = self._closed, True
            if again or self._planner is None:
                return
            if self._watchdog is not None:
                self._watchdog.close()
            is_hung = any(self._pipeline.overdue(self._policy.timeout_s or math.inf))
            if is_hung or not self._quiet_within(_GRACE_S):
                busy = [failure.device for _, _, failure in self._pipeline.overdue(0)]
                _interrupt(self._devices[name] for name in self._devices if self._changes or name in busy)
                self._quiet_within(_INTERRUPTED_S)
            for _, _, future in self._flights.copy().values():
                settle(future, PartitaError(_CLOSED))
            self._stop_lanes(self._planner)

    def _quiet_within(self, timeout_s: float) -> bool:
        with self._state:
            return self._state.wait_for(lambda: not (self._running or self._changes), timeout_s)

    def _stop_lanes(self, planner: Lane) -> None:
        def free() -> None:
            with self._state:
                for compiled in (*self._compiled.values(), *self._running):
                    compiled.close()
                self._compiled.clear()
            for lane in self._lanes.values():
                lane.stop()

        compiling = self._changes > 0
        planner.post(free)  # after a compile that is under way, so that what it builds is freed too
        planner.close(0 if compiling else None)
        hung = [lane for lane, _, _ in self._pipeline.overdue(0)]
        for lane in self._lanes.copy().values():
            if compiling:
                lane.abandon()
            else:
                lane.close(0 if lane in hung else _FREEING_S)

    def _launch(self, inputs: Arrays, future: Future[Arrays], number: float) -> None:
        shapes = self._shapes_of(inputs)
        with self._state:
            if self._closed or shapes not in self._compiled:
                self._plan_later(partial(self._compile_for, shapes), inputs, future, number)
                return
            compiled = self._compiled[shapes] = self._compiled.pop(shapes)
            self._running[compiled] += 1
            self._flights[number] = compiled, inputs, future
        self._pipeline.submit(
            number,
            compiled.program,
            compiled.feed(inputs),
            wanted=lambda: number in self._flights and not (self._closed or future.done()),
            done=partial(self._finish, compiled, number),
        )

    def _finish(self, compiled: CompiledPlan, number: float, outcome: Tensors | BaseException) -> None:
        with self._state:
            self._running[compiled] -= 1
            if not self._running[compiled]:
                del self._running[compiled]
                if compiled not in self._compiled.values():
                    compiled.close()
                self._state.notify_all()
        self._land(number, outcome)

    def _land(self, number: float, outcome: Tensors | BaseException) -> None:
        if (flight := self._flights.pop(number, None)) is None:
            return
        compiled, inputs, future = flight
        if not isinstance(outcome, BaseException):
            settle(future, compiled.outputs(outcome))
        elif self._is_curable(outcome):
            self._plan_later(
                partial(self._replace, compiled, self._shapes_of(inputs), outcome), inputs, future, number
            )
        else:
            settle(future, outcome)

    def _expire(self, timeout_s: float) -> None:
        for _, numbers, failure in self._pipeline.overdue(timeout_s):
            first_seen = numbers[0] in self._flights
            for number in sorted(numbers):
                self._land(number, failure)
            if first_seen and failure.device in self._devices:
                _interrupt([self._devices[failure.device]])

    def _is_curable(self, error: BaseException) -> bool:
        """Whether another plan may do better."""
        return isinstance(error, NodesRejected) or (
            isinstance(error, DeviceFailure) and self._policy.takes_out(error.device)
        )

    def _plan_later(
        self, change: Callable[[], None], inputs: Arrays, future: Future[Arrays], number: float
    ) -> None:
        """Have the planner's lane make a change, and then start the batch afresh."""

        def retry() -> None:
            if not (self._closed or future.done()):
                change()
            if not future.done():
                self._launch(inputs, future, math.nextafter(number, math.inf))

        self._change(retry, future)

    def _change(self, work: Callable[[], None], future: Future[Any]) -> None:
        """Do work on the planner's lane. If it fails, so does the future."""

        def job() -> None:
            try:
                work()
            except BaseException as error:
                settle(future, error)
            with self._state:
                self._changes -= 1
                self._state.notify_all()

        with self._state:
            if self._closed or self._planner is None:
                settle(future, PartitaError(_CLOSED))
            else:
                self._changes += 1
                self._planner.post(job)

    def _shapes_of(self, inputs: Arrays) -> InputShapes:
        values = self.plan.request.graph.values
        return tuple((name, array.shape) for name, array in inputs.items() if values[name].dtype is not None)

    # The rest runs on the planner's lane.

    def _compile_first(self) -> None:
        if (shapes := self.plan.graph.input_shapes) is not None:
            self._compile(self.plan, shapes)
        settle(self._started, None)

    def _compile_for(self, shapes: InputShapes) -> None:
        if shapes in self._compiled:
            return
        described = ", ".join(f"{name}={format_shape(shape)}" for name, shape in shapes)
        try:
            graph = bind_shapes(self.plan.request.graph, dict(shapes))
        except ModelError as error:
            raise InputError(f"The model cannot take the shapes {described}. {error}") from error
        _log.log(
            logging.WARNING if self._compiled else logging.INFO, "Planning for the shapes %s.", described
        )
        self._compile(make_plan(self.plan.request, graph), shapes)

    def _replace(self, failed: CompiledPlan, shapes: InputShapes, error: BaseException) -> None:
        if self._compiled.get(shapes) is failed:  # otherwise an earlier batch has had it replaced
            self._compile(self._plan_around(error, failed.plan, self.plan.request), shapes)

    def _compile(self, plan: Plan, shapes: InputShapes) -> None:
        while True:
            try:
                compiled = CompiledPlan(
                    plan, self._lane, wanted=lambda: not self._closed, traced=self._traced
                )
                break
            except PartitaError as error:
                if self._closed or not self._is_curable(error):
                    raise
                plan = self._plan_around(error, plan, plan.request)
        usable = {device.name for device in plan.request.all_devices}
        with self._state:
            self._retire(
                shapes, *(key for key, x in self._compiled.items() if x.plan.devices.keys() - usable)
            )
            self.plan, self._compiled[shapes] = plan, compiled
            self._retire(*list(self._compiled)[:-_SHAPES_KEPT])

    def _plan_around(self, error: BaseException, failed: Plan, request: Request) -> Plan:
        if isinstance(error, DeviceFailure):
            plan = make_plan(without_device(request, error.device), failed.graph)
            _log.warning(
                "%s. Planned again without it, on %s.", str(error).rstrip("."), " and ".join(plan.devices)
            )
            return plan
        assert isinstance(error, NodesRejected)
        return _plan_without(
            failed, error, unpinned(request, error.nodes) if self._policy.falls_back else request
        )

    def _retire(self, *keys: InputShapes) -> None:
        for shapes in keys:
            compiled = self._compiled.pop(shapes, None)
            if compiled is not None and compiled not in self._running:
                compiled.close()

    def _lane(self, name: str) -> Lane:
        if self._closed:  # as when an abandoned compile returns: nobody would wait for a new thread
            raise PartitaError(_CLOSED)
        if name not in self._lanes:
            self._lanes[name] = Lane(name)
        return self._lanes[name]


def _interrupt(devices: Iterable[Device]) -> None:
    for device in devices:
        try:
            device.interrupt()
        except Exception as error:
            _log.warning("%s failed to end its calls: %s", device.name, brief(error))


def _plan_without(failed: Plan, rejected: NodesRejected, request: Request) -> Plan:
    held = {node.name for s in failed.segments if rejected.device in s.replicas for node in s.nodes}
    if held.isdisjoint(rejected.nodes):
        raise rejected  # it names nothing that a plan could move, so it would only come back
    plan = make_plan(request.without(rejected), failed.graph)
    homes = sorted({plan.placement[name] for name in rejected.nodes if name in plan.placement})
    _log.warning("%s. Planned again, with that on %s.", rejected, " and ".join(homes))
    return plan
