"""An engine's compiled plans, by input shapes.

A batch keeps the plan that it started on, so nothing has to drain first. A plan that has been replaced is
closed when its last batch is done.
"""

import threading
from collections import Counter
from collections.abc import Callable

from partita.graph.ir import InputShapes
from partita.runtime.compiled import CompiledPlan

_SHAPES_KEPT = 8


class PlanCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._plans: dict[InputShapes, CompiledPlan] = {}  # the least recently used first
        self._batches: Counter[CompiledPlan] = Counter()

    def __bool__(self) -> bool:
        return bool(self._plans)

    def peek(self, shapes: InputShapes) -> CompiledPlan | None:
        return self._plans.get(shapes)

    def borrow(self, shapes: InputShapes) -> CompiledPlan | None:
        """For one batch, which then has to `give_back`."""
        with self._lock:
            if (compiled := self._plans.pop(shapes, None)) is not None:
                self._plans[shapes] = compiled
                self._batches[compiled] += 1
            return compiled

    def give_back(self, compiled: CompiledPlan) -> None:
        with self._lock:
            self._batches[compiled] -= 1
            if not self._batches[compiled]:
                del self._batches[compiled]
                if compiled not in self._plans.values():
                    compiled.close()

    def put(
        self, shapes: InputShapes, compiled: CompiledPlan, is_stale: Callable[[CompiledPlan], bool]
    ) -> None:
        with self._lock:
            self._retire([key for key, other in self._plans.items() if key == shapes or is_stale(other)])
            self._plans[shapes] = compiled
            self._retire(list(self._plans)[:-_SHAPES_KEPT])

    def close(self) -> None:
        """Those too that a batch still holds, since its call may never return."""
        with self._lock:
            for compiled in (*self._plans.values(), *self._batches):
                compiled.close()
            self._plans.clear()

    def _retire(self, keys: list[InputShapes]) -> None:
        for shapes in keys:
            if (compiled := self._plans.pop(shapes)) not in self._batches:
                compiled.close()
