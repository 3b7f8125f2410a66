"""Cheap RTSP cameras for the service's benchmarks. Each picture spells its frame's number in stripes."""

import contextlib
import itertools
import threading
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import onnx

from tests.support import levels

_BITS = 2 ** np.arange(16)
_HEIGHT, _STRIPE = 80, 4


class NumberedCamera:
    """It publishes until it is closed. `sent_s` has each frame's wall-clock time."""

    def __init__(self, url: str, fps: int) -> None:
        self.sent_s: list[float] = []
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._send, args=(url, fps), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _send(self, url: str, fps: int) -> None:
        with (
            contextlib.suppress(av.FFmpegError),  # the server has gone
            av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as container,
        ):
            options = {"g": str(max(1, fps // 2)), "tune": "zerolatency", "threads": "1"}
            stream = container.add_stream("libx264", fps, options, width=len(_BITS) * _STRIPE, height=_HEIGHT)
            start_s = time.monotonic()
            for index in itertools.count():
                if self._closed.wait(start_s + index / fps - time.monotonic()):
                    return
                stripes = (np.uint8(255) * (index & _BITS > 0)).repeat(_STRIPE)
                frame = av.VideoFrame.from_ndarray(np.tile(stripes, (_HEIGHT, 1)), "gray")
                frame.pts, frame.time_base = index, Fraction(1, fps)
                self.sent_s.append(time.time())
                container.mux(stream.encode(frame))


def number_in(frame: av.VideoFrame) -> int:
    """From the bottom row, where nothing is drawn."""
    row = frame.to_ndarray(format="rgb24")[-1, _STRIPE // 2 :: _STRIPE, 1]
    return int(_BITS[row > 127].sum())


def tiny_model(folder: Path) -> Path:
    onnx.save(levels.MODEL, folder / "model.onnx")
    return folder / "model.onnx"
