"""Reading a job's inputs side by side, each on a lane, into the inbox."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeAlias

from partita.scheduler.counts import Ledger
from partita.scheduler.inbox import Inbox
from partita.scheduler.lanes import Lane
from partita.scheduler.statistics import Span
from partita.support.errors import VideoError, brief
from partita.video.pipeline.job import Job
from partita.video.sources.camera import Camera
from partita.video.sources.urls import is_stream
from partita.video.sources.video import Frame, Video

Trace: TypeAlias = Callable[[Span], object]
Positions: TypeAlias = Mapping[int, tuple[int, float] | None]
"""By stream: the index and time of the last frame that has been delivered, if one has."""

_MOST_OPEN_FILES = 16  # further files wait for one of these to end


class Readers:
    def __init__(self, job: Job, inbox: Inbox, ledger: Ledger, trace: Trace | None) -> None:
        self._job, self._inbox, self._ledger, self._trace = job, inbox, ledger, trace
        self._lanes: dict[str, Lane] = {}
        self._open: dict[int, Video] = {}
        self.problems: dict[int, list[str]] = {}
        self.live: set[int] = set()

    def start(self, positions: Positions) -> None:
        files = itertools.count()
        for stream, position in positions.items():
            source = self._job.sources[stream]
            is_file = isinstance(source, str) and not is_stream(source)
            name = f"files #{next(files) % _MOST_OPEN_FILES}" if is_file else f"stream {stream}"
            if name not in self._lanes:
                self._lanes[name] = Lane(name)
            self._lanes[name].post(partial(self._read, stream, position, name))

    def interrupt(self) -> None:
        for video in self._open.copy().values():
            video.interrupt()

    def close(self, end_s: float) -> None:
        """A reader that is still blocked in its source at `end_s`, by `time.monotonic`, is abandoned."""
        for lane in self._lanes.values():
            lane.stop()
        for lane in self._lanes.values():
            lane.close(max(0.02, end_s - time.monotonic()))

    def _read(self, stream: int, position: tuple[int, float] | None, lane: str) -> None:
        failure: BaseException | None = None
        index, name = -1, self._job.names[stream]
        try:
            if not self._ledger.closed:
                with self._job.open(stream, patient=position is not None) as video:
                    self._open[stream] = video
                    for frame in self._frames(stream, video, position, lane):
                        index = frame.index
                        if video.live:
                            self.live.add(stream)
                        if not self._inbox.put(stream, frame, live=video.live):
                            break
        except BaseException as error:
            failure = error
            if isinstance(error, Exception) and not (isinstance(error, VideoError) and name in str(error)):
                failure = VideoError(
                    f"Cannot read frame {index + 1} of stream {stream}, {name}: {brief(error)}"
                )
                failure.__cause__ = error
        self._open.pop(stream, None)
        self._inbox.end(stream, failure)

    def _frames(
        self, stream: int, video: Video, position: tuple[int, float] | None, lane: str
    ) -> Iterator[Frame]:
        """Those after `position`. A file is decoded from its start, since seeking is not exact."""
        count, unreadable, most = 0, 0, self._job.flow.frames or math.inf
        if position is not None and isinstance(video, Camera):
            video.go_on_after(*position)
        while not self._ledger.closed and count < most:
            start_s = time.perf_counter()
            frame = next(video, None)
            self.problems[stream] = video.problems
            for _ in range(video.unreadable - unreadable):
                self._ledger.add(stream, read=1, failed="decode")
            unreadable = video.unreadable
            if frame is None:
                return
            count = count + 1 if position is None else frame.index + 1
            if self._trace is not None:
                self._trace(
                    Span(
                        frame.index, f"stream {stream}", "host", lane, "decode", start_s, time.perf_counter()
                    )
                )
            if position is None or position[0] < frame.index < most:
                yield frame
