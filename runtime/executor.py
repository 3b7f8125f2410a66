"""Running batches on compiled plans, and planning again when a plan does not hold.

Planning again is one mechanism: the request is planned for other shapes, or with more exclusions. It runs on
a lane of its own. A batch keeps the compiled plan that it started on, so nothing has to drain first, and
a plan that has been replaced is closed when its last batch is done.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from partita.graph.errors import InputError, ModelError, NodesRejected, PartitaError
from partita.graph.ir import Array, InputShapes, format_shape
from partita.graph.partition.plan import Plan
from partita.graph.partition.planner import make_plan
from partita.graph.partition.request import Request
from partita.graph.passes.bind_shapes import bind_shapes
from partita.runtime.batches import accept_batch
from partita.runtime.compiled import CompiledPlan
from partita.scheduler.lanes import Lane, settle
from partita.scheduler.pipeline import Pipeline, Tensors
from partita.scheduler.statistics import Recorder

Arrays = dict[str, Array]

_SHAPES_KEPT = 8
_CLOSED = "The engine is closed. Make a new one from the plan."
_log = logging.getLogger("partita")


class Executor:
    def __init__(self, plan: Plan, recorder: Recorder) -> None:
        self.plan = plan
        """The plan that was compiled last."""
        self._pipeline = Pipeline(recorder)
        self._planner: Lane | None = None
        self._lanes: dict[str, Lane] = {}
        self._state = threading.Condition()
        self._compiled: dict[InputShapes, CompiledPlan] = {}  # the least recently used first
        self._running: Counter[CompiledPlan] = Counter()
        self._closed = False

    def start(self) -> None:
        """Compile the plan, unless it waits for the first batch's shapes."""
        with self._state:
            if self._closed:
                raise PartitaError(_CLOSED)
            if self._planner is None:
                self._planner = Lane("planner")
                self._started = self._planner.call(self._compile_first)
        self._started.result()

    def submit(self, batch: object, future: Future[Arrays]) -> None:
        self._launch(accept_batch(self.plan.request.graph, batch), future)

    def close(self) -> None:
        """Drop the batches in flight, wait for the calls that are under way, and free the devices."""
        with self._state:
            self._closed = True
        if self._planner is not None:
            self._planner.close()
        with self._state:
            self._state.wait_for(lambda: not self._running)
            self._retire(*self._compiled)
        for lane in self._lanes.values():
            lane.close()

    def _launch(self, inputs: Arrays, future: Future[Arrays]) -> None:
        shapes = self._shapes_of(inputs)
        with self._state:
            if self._closed or shapes not in self._compiled:
                self._plan_later(partial(self._compile_for, shapes), inputs, future)
                return
            compiled = self._compiled[shapes] = self._compiled.pop(shapes)
            self._running[compiled] += 1
        self._pipeline.submit(
            compiled.program,
            compiled.feed(inputs),
            wanted=lambda: not (self._closed or future.done()),
            done=partial(self._finish, compiled, inputs, future),
        )

    def _finish(
        self, compiled: CompiledPlan, inputs: Arrays, future: Future[Arrays], outcome: Tensors | BaseException
    ) -> None:
        with self._state:
            self._running[compiled] -= 1
            if not self._running[compiled]:
                del self._running[compiled]
                if compiled not in self._compiled.values():
                    compiled.close()
                self._state.notify_all()
            if isinstance(outcome, NodesRejected):
                self._plan_later(
                    partial(self._replace, compiled, self._shapes_of(inputs), outcome), inputs, future
                )
                return
        settle(future, outcome if isinstance(outcome, BaseException) else compiled.outputs(outcome))

    def _plan_later(self, change: Callable[[], None], inputs: Arrays, future: Future[Arrays]) -> None:
        """Have the planner's lane make a change, and then start the batch afresh."""

        def job() -> None:
            try:
                if not (self._closed or future.done()):
                    change()
                if not future.done():
                    self._launch(inputs, future)
            except BaseException as error:
                settle(future, error)

        if self._closed or self._planner is None:
            settle(future, PartitaError(_CLOSED))
        else:
            self._planner.post(job)

    def _shapes_of(self, inputs: Arrays) -> InputShapes:
        values = self.plan.request.graph.values
        return tuple((name, array.shape) for name, array in inputs.items() if values[name].dtype is not None)

    # The rest runs on the planner's lane.

    def _compile_first(self) -> None:
        if (shapes := self.plan.graph.input_shapes) is not None:
            self._compile(self.plan, shapes)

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

    def _replace(self, failed: CompiledPlan, shapes: InputShapes, rejected: NodesRejected) -> None:
        if self._compiled.get(shapes) is failed:  # otherwise an earlier batch has had it replaced
            self._compile(_plan_without(failed.plan, rejected, self.plan.request), shapes)

    def _compile(self, plan: Plan, shapes: InputShapes) -> None:
        while True:
            try:
                compiled = CompiledPlan(plan, self._lane)
                break
            except NodesRejected as rejected:
                plan = _plan_without(plan, rejected, plan.request)
        with self._state:
            self._retire(shapes)
            self.plan, self._compiled[shapes] = plan, compiled
            self._retire(*list(self._compiled)[:-_SHAPES_KEPT])

    def _retire(self, *keys: InputShapes) -> None:
        for shapes in keys:
            compiled = self._compiled.pop(shapes, None)
            if compiled is not None and compiled not in self._running:
                compiled.close()

    def _lane(self, name: str) -> Lane:
        if name not in self._lanes:
            self._lanes[name] = Lane(name)
        return self._lanes[name]


def _plan_without(failed: Plan, rejected: NodesRejected, request: Request) -> Plan:
    if not any(failed.placement.get(name) == rejected.device for name in rejected.nodes):
        raise rejected  # it names nothing that a plan could move, so it would only come back
    plan = make_plan(request.without(rejected), failed.graph)
    homes = sorted({plan.placement[name] for name in rejected.nodes if name in plan.placement})
    _log.warning("%s. Planned again, with that on %s.", rejected, " and ".join(homes))
    return plan
