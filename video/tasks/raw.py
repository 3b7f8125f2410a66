"""No decoding: a record describes each output, and an .npz file holds the numbers."""

from collections.abc import Mapping

import numpy as np

from partita.graph.ir import Array, Graph
from partita.video.preprocess import Normalisation
from partita.video.tasks.task import Record, Task


class Raw(Task):
    name = "raw"
    needs = "any outputs"
    normalisation = Normalisation((0,), (255,))

    @classmethod
    def fits(cls, graph: Graph) -> bool:
        return True

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Record:
        return {"outputs": {name: _describe(np.asarray(array)) for name, array in outputs.items()}}


def _describe(array: Array) -> Record:
    facts: Record = {"shape": list(array.shape), "dtype": str(array.dtype)}
    if array.size and array.dtype.kind in "fiub":
        facts |= {"min": array.min().item(), "max": array.max().item()}
    return facts
