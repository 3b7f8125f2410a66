"""Trying a new bmodel against the CPU, since Sophgo's compiler can succeed and give wrong numbers."""

from collections.abc import Mapping

import numpy as np

from partita.devices.bm.compiler import Fault
from partita.graph.evaluate import Session
from partita.graph.ir import Array, Graph
from partita.graph.partition.device import Executable

# Relative to the largest output, and far above rounding.
_TOLERANCE = {"f32": 1e-3, "f16": 0.1, "bf16": 0.2}
_SMALLEST_SCALE = 1e-2


class Trial:
    """One seeded input to a segment."""

    def __init__(self, graph: Graph) -> None:
        rng = np.random.default_rng(0)
        self._graph = graph
        self._inputs = {
            name: rng.standard_normal(graph.values[name].dims, np.float32) for name in graph.inputs
        }
        # An output that is NaN cannot be compared, so give a Sqrt or Log numbers that it is defined for.
        if not all(np.isfinite(array).all() for array in self._values(graph.outputs).values()):
            self._inputs = {name: np.asarray(np.abs(array) + 0.5) for name, array in self._inputs.items()}

    def check(self, executable: Executable, part: Graph, precision: str) -> None:
        """Raise `Fault` unless `executable` computes `part`, which is the segment or some of its nodes."""
        values = self._values((*part.inputs, *part.outputs))
        prepared = executable.prepare({name: values[name] for name in part.inputs})
        found = executable.collect(executable.dispatch(prepared))
        for name in part.outputs:
            finite = np.isfinite(values[name])
            right = values[name][finite]
            error = np.abs(found[name][finite] - right).max(initial=0)
            if not error <= _TOLERANCE[precision] * np.abs(right).max(initial=_SMALLEST_SCALE):
                raise Fault("on a trial input, the bmodel differs from the CPU")

    def _values(self, names: tuple[str, ...]) -> Mapping[str, Array]:
        computed = [name for name in names if name not in self._inputs]
        session = Session(self._graph.subgraph(self._graph.nodes, computed), optimise=False)
        return self._inputs | session.run(self._inputs)
