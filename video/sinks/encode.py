"""Writing RGB frames as an H.264 MP4 that keeps their timestamps."""

import logging
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from partita.graph.ir import Array

_TICK_S = Fraction(1, 90_000)
_JUMP_TICKS = round(0.25 / _TICK_S)  # a longer step back is a clock that began again
_log = logging.getLogger("partita")


class Encoder:
    """The first frame sets the size, and later ones are scaled to it."""

    def __init__(self, path: Path, fps: float) -> None:
        self._container = av.open(str(path.absolute()), "w", format="mp4")
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = self._container.add_stream(
            "libx264", rate, options={"preset": "veryfast", "crf": "20"}
        )
        codec = self._codec = self._stream.codec_context
        codec.pix_fmt = "yuv420p"
        codec.time_base, codec.colorspace, codec.color_range = _TICK_S, Colorspace.ITU709, ColorRange.MPEG
        # With reordered frames, an MP4 of uneven timestamps gets a wrong duration and loses its last ones.
        codec.max_b_frames = 0
        self._frame_ticks = round(1 / rate / _TICK_S)
        self._last_tick: int | None = None
        self._shift = 0

    def write(self, rgb: Array, time_s: float) -> None:
        height, width, _ = rgb.shape
        if height % 2 or width % 2:
            rgb = np.pad(rgb, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        tick = max(0, round(time_s / _TICK_S)) + self._shift
        if self._last_tick is None:
            self._codec.height, self._codec.width = rgb.shape[:2]
            if rgb.shape[:2] != (height, width):
                _log.info("H.264 needs even sides, so the %dx%d video is padded by a pixel.", width, height)
        elif tick < self._last_tick - _JUMP_TICKS:
            self._shift += self._last_tick + self._frame_ticks - tick
            tick = self._last_tick + self._frame_ticks
        else:
            tick = max(tick, self._last_tick + 1)
        frame = av.VideoFrame.from_ndarray(rgb, format="rgb24").reformat(
            self._codec.width,
            self._codec.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        frame.pts, frame.time_base = tick, _TICK_S
        self._last_tick = tick
        self._encode(frame)

    def close(self) -> None:
        with self._container:
            if self._last_tick is not None:
                self._last_tick = None
                self._encode(None)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = packet.duration or round(
                self._frame_ticks * _TICK_S / (packet.time_base or _TICK_S)
            )
            self._container.mux(packet)
