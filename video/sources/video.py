"""What every source of frames has in common."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from partita.graph.ir import Array

ASSUMED_FPS = 25.0
NO_PICTURE: NDArray[np.uint8] = np.empty((0, 0, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Frame:
    rgb: NDArray[np.uint8] = field(repr=False)
    """Height x width x 3. Empty if the frame came as `tensors`."""
    index: int
    time: float
    """Seconds, from the source's own timestamps, or at 25 frames/s if it has none."""
    file: str | None = None
    """The image that it came from."""
    tensors: Mapping[str, Array] | None = field(default=None, repr=False)
    """The model's inputs, if they came ready made."""


@dataclass(frozen=True)
class Pause:
    """What a source gives in the place of a frame, when it is to be tried again after a while."""

    wait_s: float


class Video(ABC):
    """An iterator over a source's frames. It closes at the end, or when its `with` block is left."""

    fps = ASSUMED_FPS
    frame_count: int | None = None
    """What the source promises, if it says."""
    live = False
    """Whether frames come at the source's own pace, so that some must go if we fall behind."""
    files: Sequence[Path] = ()

    def __init__(self, name: str) -> None:
        self.name = name
        """For messages. It holds no password."""
        self.problems: list[str] = []
        """Damage met so far. Every frame that can still be decoded is delivered."""
        self.unreadable = 0
        """How many frames the damage has cost."""
        self._reading = self._read()
        self._frames: Iterator[Frame | Pause] = self._reading

    @abstractmethod
    def _read(self) -> Generator[Frame | Pause, None, None]: ...

    def advance(self) -> Frame | Pause | None:
        """As `next`, but it leaves the waiting to the caller, and gives None at the end."""
        return next(self._frames, None)

    def peek(self) -> Frame | None:
        """The next frame, which is not used up."""
        if (frame := next(self, None)) is not None:
            self._frames = itertools.chain([frame], self._frames)
        return frame

    def interrupt(self) -> None:  # noqa: B027 (most sources never wait)
        """From any thread: end the iteration instead of waiting for the source."""

    def close(self) -> None:
        self._frames = iter(())
        self._reading.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Frame:
        while isinstance(item := next(self._frames), Pause):
            self._sleep(item.wait_s)
        return item

    def _sleep(self, wait_s: float) -> None:
        time.sleep(wait_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
