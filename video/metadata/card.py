"""What a model says of itself, in the same terms whoever exported it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from partita.video.transforms.preprocess import Normalisation


@dataclass(frozen=True, kw_only=True)
class Card:
    """None is what the model does not say. Settings override a card, and a card a task's defaults."""

    task: str | None = None
    labels: Sequence[str] = ()
    size: tuple[int, int] | None = None
    """The width and height that it was exported for."""
    resize: str | None = None
    normalisation: Normalisation | None = None
    bgr: bool | None = None
    bar_level: float | None = None
    keypoints: tuple[int, int] | None = None
    """How many points an object has, and how many numbers a point."""
    finished: bool = False
    """Whether the model chooses its detections itself, so that none is to be suppressed."""
    rescales: bool = False
    """Whether it divides its boxes by an input `scale_factor`."""
    files: Sequence[Path] = ()


NO_CARD = Card()
