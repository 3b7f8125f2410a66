"""The most likely classes of the whole frame."""

from collections.abc import Mapping

import numpy as np

from partita.graph.ir import Array, Graph
from partita.video.preprocess import Normalisation
from partita.video.tasks.task import Record, Task


class Classify(Task):
    name = "classify"
    needs = "one output of 1 x classes"
    normalisation = Normalisation((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))  # ImageNet's

    @classmethod
    def fits(cls, graph: Graph) -> bool:
        value = graph.values[graph.outputs[0]]
        is_float = value.dtype is not None and value.dtype.kind == "f"
        return (
            len(graph.outputs) == 1 and is_float and len(value.dims) > 1 and value.size == value.dims[1] > 1
        )

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Record:
        scores = next(iter(outputs.values())).ravel().astype(np.float64)
        if scores.min() < 0 or abs(scores.sum() - 1) > 0.02:  # logits, not yet probabilities
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        best = np.argsort(-scores, kind="stable")[: self._options.top_k]
        return {"classes": [self._scored(index, scores[index]) for index in best]}
