"""What every source of frames has in common."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from partita.graph.ir import Array
from partita.video.sources.decoded import scaled_rgb

ASSUMED_FPS = 25.0
NO_PICTURE: NDArray[np.uint8] = np.empty((0, 0, 3), np.uint8)


class Picture(Protocol):
    """Pixels that are not yet RGB."""

    size: tuple[int, int]
    pixel_aspect: Fraction

    def rgb(self, width: int, height: int) -> NDArray[np.uint8]: ...


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded frame makes `rgb` when it is first read. `size`, `scaled` and `changed` do not need it."""

    rgb: NDArray[np.uint8] = field(repr=False)
    """Height x width x 3. Empty if the frame came as `tensors`."""
    index: int
    time: float
    """Seconds, from the source's own timestamps, or at 25 frames/s if it has none."""
    file: str | None = None
    """The image that it came from."""
    tensors: Mapping[str, Array] | None = field(default=None, repr=False)
    """The model's inputs, if they came ready made."""
    pixel_aspect: Fraction = field(default=Fraction(1), repr=False)
    """A pixel's width over its height, for display."""

    @classmethod
    def of(cls, picture: Picture, index: int, time: float) -> Self:
        frame = cls(NO_PICTURE, index, time, pixel_aspect=picture.pixel_aspect)
        del vars(frame)["rgb"]
        vars(frame)["_picture"] = picture
        return frame

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, as displayed. Both are 0 if the frame came as `tensors`."""
        picture = picture_behind(self)
        return picture.size if picture else (self.rgb.shape[1], self.rgb.shape[0])

    def scaled(self, width: int, height: int) -> NDArray[np.uint8]:
        """The picture at that size, by a bilinear filter that averages when it shrinks.

        The array is new, so it may be drawn on. A decoded frame's comes from the decoder's own picture.
        """
        if picture := picture_behind(self):
            return picture.rgb(width, height)
        if (width, height) == self.size:
            return self.rgb.copy()
        return scaled_rgb(self.rgb, width, height)

    def changed(self, **changes: Any) -> Self:
        """As `dataclasses.replace`, which would make `rgb` in order to pass it on."""
        frame = replace(self, **{"rgb": NO_PICTURE, **changes})
        if "rgb" not in changes:
            del vars(frame)["rgb"]
            vars(frame).update({key: vars(self)[key] for key in ("rgb", "_picture") if key in vars(self)})
        return frame

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any misspelt name

        def __getattr__(self, name: str) -> Any:
            if name != "rgb" or "_picture" not in vars(self):
                raise AttributeError(f"'Frame' object has no attribute {name!r}")
            return vars(self).setdefault("rgb", self.scaled(*self.size))


def picture_behind(frame: Frame) -> Picture | None:
    """That of a frame which came from a decoder."""
    return vars(frame).get("_picture")


@dataclass(frozen=True)
class Sound:
    """Where a video's sound is. Its packets' times are on the same clock as the frames' `time`."""

    path: Path
    stream: int
    """The index among all the file's streams."""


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
    sound: Sound | None = None
    """That of a file which has some, and can be opened a second time."""
    down: str | None = None
    """Why a camera gives no frames, from when it fails until its next frame. It holds no password."""
    reconnections = 0
    """How often a camera has come back after it was lost."""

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
