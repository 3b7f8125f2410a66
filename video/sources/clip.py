"""Decoding what FFmpeg has opened as upright RGB frames."""

import math
import os
import time
from collections import deque
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from partita.support.errors import VideoError
from partita.video.sources.decoded import Decoded
from partita.video.sources.urls import without_secrets
from partita.video.sources.video import ASSUMED_FPS, Frame, Sound, Video

_SLACK_S = 0.1  # a whole file may end this much before its stated duration
# Before version 19, PyAV refused a whole file for a tag that is not UTF-8, unless it was told not to.
_LENIENT_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class Clip(Video):
    """A file, or one connection to a stream. It stops if no video comes for `timeout_s`."""

    def __init__(self, container: InputContainer, name: str, timeout_s: float = math.inf) -> None:
        super().__init__(name)
        if not container.streams.video or container.format.name == "tty":  # FFmpeg would render a text file
            container.close()
            raise VideoError(f"{name} has no video stream.")
        self._container, self._stream, self._timeout_s = container, container.streams.video[0], timeout_s
        self.fps = float(self._stream.average_rate or self._stream.guessed_rate or ASSUMED_FPS)
        self.frame_count = self._stream.frames or None
        self._slots: deque[int | None] = deque()
        self.stopped_by: str | None = None
        """Why reading ended, if not at the end."""

    def close(self) -> None:
        super().close()
        self._container.close()

    def _read(self) -> Generator[Frame, None, None]:
        index = -1
        with self._container:
            for index, frame in enumerate(self._decode()):
                time_s = index / self.fps if frame.time is None else frame.time
                yield Frame.of(Decoded(frame, self._stream.sample_aspect_ratio), index, time_s)
        if index < 0:
            raise VideoError(
                f"No frame of {self.name} can be decoded: {self.stopped_by or 'it is empty or corrupt'}."
            )

    def _decode(self) -> Iterator[av.VideoFrame]:
        """Packet by packet, so that a bad one costs only its own frames."""
        packets, end_s, seen_s = 0, 0.0, time.monotonic()
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is self._stream:
                    packets += packet.size > 0
                    try:
                        yield from self._frames_of(packet)
                    except av.FFmpegError as error:
                        self.unreadable += 1
                        self.problems.append(f"packet {packets} cannot be decoded ({error.strerror})")
                    seen_s = time.monotonic()
                elif time.monotonic() - seen_s > self._timeout_s:  # only sound still comes
                    raise TimeoutError
        except (av.FFmpegError, TimeoutError) as error:
            self.stopped_by = cause(error)
            self.problems.append(f"reading stopped after packet {packets} ({self.stopped_by})")
            yield from self._frames_of(None)
        # The file's duration is that of its longest stream, so the end is sought in all of them.
        promised_s = (self._container.duration or 0) / av.time_base
        if 0 < packets != self.frame_count and end_s < promised_s - max(_SLACK_S, 1.5 / self.fps):
            self.problems.append(f"it is truncated: it ends at {end_s:.2f} s of {promised_s:.2f} s")

    def _frames_of(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        """AVI stores no times of display, so reordered frames take the packets' times in turn."""
        frames = self._stream.decode(packet)
        if self._container.format.name == "avi" and self._stream.codec_context.has_b_frames:
            if packet is not None and packet.size:
                self._slots.append(packet.dts)
            for frame in frames:
                frame.pts = self._slots.popleft() if self._slots else None
        return frames


def open_container(location: str, **options: Any) -> InputContainer:
    container: InputContainer = av.open(location, **_LENIENT_TAGS, **options)
    return container


def cause(error: av.FFmpegError | OSError) -> str:
    """Without the address that the error's own text would give."""
    return "it timed out" if isinstance(error, av.ExitError | TimeoutError) else str(error.strerror)


def open_file(path: Path) -> Clip:
    name = str(path) if os.path.lexists(path) else without_secrets(str(path))  # it may be a mistyped URL
    try:
        if path.is_file() and path.stat().st_size == 0:
            raise VideoError(f"The video {name} is an empty file.")
        # An absolute path is never taken for a protocol, whatever colons it has.
        clip = Clip(container := open_container(str(path.absolute())), name)
    except OSError as error:
        raise VideoError(f"Cannot read the video {name}: {error.strerror}.") from None
    except av.FFmpegError as error:
        raise VideoError(f"{name} is not a video, or is corrupt or cut short ({error.strerror}).") from None
    clip.files = [path]
    if path.is_file() and (sound := container.streams.best("audio")):
        clip.sound = Sound(path.absolute(), sound.index)
    return clip
