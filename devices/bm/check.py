"""Trying a new bmodel against the CPU.

Sophgo's compiler can succeed and give wrong numbers. On a BM1688, for one, an output that only reshapes
an input is left unwritten if the segment computes anything else.
"""

import numpy as np

from partita.graph.evaluate import Session
from partita.graph.partition.device import Executable
from partita.graph.partition.segment import Segment

# Relative to the largest output. Far above rounding: the faults seen were all over 0.4.
_TOLERANCE = {"f32": 1e-3, "f16": 0.1, "bf16": 0.2}
_SMALLEST_SCALE = 1e-2


def disagreement(executable: Executable, segment: Segment, precision: str) -> str | None:
    """How the executable differs from onnxruntime on one seeded input, or None if it agrees."""
    rng = np.random.default_rng(0)
    inputs = {
        name: rng.standard_normal(segment.model.values[name].dims, np.float32) for name in segment.inputs
    }
    found = executable.collect(executable.dispatch(executable.prepare(inputs)))
    for name, right in Session(segment.graph, optimise=False).run(inputs).items():
        finite = np.isfinite(right)
        scale = np.abs(right[finite]).max(initial=_SMALLEST_SCALE)
        error = np.abs(found[name][finite] - right[finite]).max(initial=0) / scale
        if not error <= _TOLERANCE[precision]:
            return f"on a trial input, the bmodel's {name!r} differs from the CPU's"
    return None
