"""What every task has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from partita.graph.errors import VideoError, brief
from partita.graph.ir import Array, Graph
from partita.video.preprocess import Normalisation

Record = dict[str, Any]
"""What is known of one frame, as JSON would hold it."""


@dataclass(frozen=True)
class TaskOptions:
    labels: Sequence[str] = ()
    top_k: int = 5
    threshold: float = 0.4


class Task(ABC):
    name: ClassVar[str]
    needs: ClassVar[str]
    """The outputs that it takes, in words."""
    normalisation: ClassVar[Normalisation]
    """What models of this kind usually expect."""

    def __init__(self, options: TaskOptions) -> None:
        self._options = options

    @classmethod
    @abstractmethod
    def fits(cls, graph: Graph) -> bool: ...

    @abstractmethod
    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Record:
        """The record's fields for a frame of this size."""

    def _scored(self, index: int, score: float) -> Record:
        labels = self._options.labels
        label = {"label": labels[index]} if index < len(labels) else {}
        return {"class": int(index), **label, "score": round(float(score), 4)}


def read_labels(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except OSError as error:
        raise VideoError(f"Cannot read the labels {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise VideoError(
            f"The labels {path} are not UTF-8 text ({brief(error)}). Save them as that."
        ) from error
