"""Reading a video file as upright RGB frames."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from numpy.typing import NDArray

from partita.graph.errors import VideoError

_ASSUMED_FPS = 25
_SLACK_S = 0.1  # a whole file may end this much before its stated duration
# Before version 19, PyAV refused a whole file for a tag that is not UTF-8, unless it was told not to.
_LENIENT_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


@dataclass(frozen=True, eq=False)
class Frame:
    rgb: NDArray[np.uint8] = field(repr=False)
    """Height x width x 3."""
    index: int
    time: float
    """Seconds, from the file's own timestamps."""


class Video:
    """An iterator over a file's frames. It closes the file at the end, or when its `with` block is left."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: list[str] = []
        """Damage met so far. Every frame that can still be decoded is delivered."""
        self._container = _open(path)
        self._stream = self._container.streams.video[0]
        self.fps = float(self._stream.average_rate or self._stream.guessed_rate or _ASSUMED_FPS)
        self.frame_count = self._stream.frames or None
        """What the header promises, if it says."""
        self._frames = self._read()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Frame:
        return next(self._frames)

    def close(self) -> None:
        self._frames = iter(())
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(self) -> Iterator[Frame]:
        index = -1
        with self._container:
            for index, frame in enumerate(self._decode()):
                rgb = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                time = index / self.fps if frame.time is None else frame.time
                yield Frame(np.ascontiguousarray(rgb, np.uint8), index, time)
        if index < 0:
            raise VideoError(f"No frame of {self.path} can be decoded: it is empty or corrupt.")

    def _decode(self) -> Iterator[av.VideoFrame]:
        """Packet by packet, so that a bad one costs only its own frames."""
        packets, end_s = 0, 0.0
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is self._stream:
                    packets += packet.size > 0
                    try:
                        yield from self._stream.decode(packet)
                    except av.FFmpegError as error:
                        self.problems.append(f"packet {packets} cannot be decoded ({error.strerror})")
        except av.FFmpegError as error:
            self.problems.append(f"reading stopped after packet {packets} ({error.strerror})")
            yield from self._stream.decode(None)
        # The file's duration is that of its longest stream, so the end is sought in all of them.
        promised_s = (self._container.duration or 0) / av.time_base
        if 0 < packets != self.frame_count and end_s < promised_s - max(_SLACK_S, 1.5 / self.fps):
            self.problems.append(f"it is truncated: it ends at {end_s:.2f} s of {promised_s:.2f} s")


def read(path: str | os.PathLike[str]) -> Video:
    """Open a video file. Frames come upright, converted by the file's own colour matrix and range."""
    return Video(Path(path))


def _open(path: Path) -> av.container.InputContainer:
    try:
        if path.is_file() and path.stat().st_size == 0:
            raise VideoError(f"The video {path} is an empty file.")
        # An absolute path is never taken for a protocol, whatever colons it has.
        container: av.container.InputContainer = av.open(str(path.absolute()), **_LENIENT_TAGS)
    except OSError as error:
        raise VideoError(f"Cannot read the video {path}: {error.strerror}.") from error
    except av.FFmpegError as error:
        raise VideoError(f"{path} is not a video, or is corrupt or cut short ({error.strerror}).") from error
    if not container.streams.video or container.format.name == "tty":  # FFmpeg would render a text file
        container.close()
        raise VideoError(f"{path} has no video stream.")
    return container
