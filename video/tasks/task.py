"""What every task has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from partita.graph.ir import Array, Value
from partita.video.settings import Settings
from partita.video.transforms.preprocess import UNIT_RANGE, Normalisation
from partita.video.transforms.view import View

Record = dict[str, Any]
"""What is known of one frame, as JSON would hold it."""


class Task(ABC):
    name: ClassVar[str]
    needs: ClassVar[str] = "any outputs"
    """The outputs that it takes, in words."""
    # What models of this kind usually expect:
    normalisation: ClassVar[Normalisation] = UNIT_RANGE
    resize: ClassVar[str] = "stretch"
    threshold: ClassVar[float] = 0.4

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._threshold = self.threshold if settings.threshold is None else settings.threshold

    @classmethod
    def fits(cls, outputs: Sequence[Value]) -> bool:
        """Whether it can decode these outputs of one frame."""
        return True

    @classmethod
    def is_plain(cls, outputs: Sequence[Value], input_size: tuple[int, int]) -> bool:
        """Given that they fit: whether they could hardly be anything else."""
        return True

    @abstractmethod
    def decode(self, outputs: Mapping[str, Array], view: View) -> Record:
        """The record's fields for one frame."""

    def _named(self, index: int) -> Record:
        labels = self._settings.labels
        return {"class": int(index), **({"label": labels[index]} if index < len(labels) else {})}

    def _scored(self, index: int, score: float) -> Record:
        return self._named(index) | {"score": round(float(score), 4)}


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
