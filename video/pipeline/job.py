"""A run's inputs, checked, and the model that is fitted to them."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from partita.graph.ir import Array, Graph
from partita.runtime.batches import Handed
from partita.support.errors import VideoError
from partita.video.model import FittedModel, require_picture_input
from partita.video.pipeline.flow import Flow
from partita.video.settings import Settings
from partita.video.sources import Source, open_source
from partita.video.sources.arrays import Items
from partita.video.sources.camera import Reconnection
from partita.video.sources.urls import as_path, is_stream, without_secrets
from partita.video.sources.video import Frame, Video
from partita.video.tasks.task import Record
from partita.video.transforms.fitting import of_one_frame


@dataclass(frozen=True)
class Result:
    stream: int
    """The input's position."""
    frame: Frame
    outputs: Mapping[str, Array] = field(repr=False)
    """The model's own, for this frame alone."""
    record: Record
    """What a JSON line holds."""
    age_s: float = 0.0
    """From reading the frame to making its record."""


class Job:
    """Checks every input, and fits the model to the first. Plan `graph`, and hand both to a run."""

    def __init__(self, graph: Graph, sources: Sequence[Source], settings: Settings, flow: Flow) -> None:
        if not sources and not flow.keep_open:
            raise VideoError("No input is given.")
        self.flow, self._given = flow, graph
        self._declared = of_one_frame(graph, graph.inputs, flow.batch)
        self.sources: list[str | Video] = []
        """By name, those that can be opened again. So only the inputs that are being read hold a file."""
        self.names: list[str] = []
        self.given_names: list[str | None] = []
        """What the user calls each stream, for its records."""
        self.rates: list[float] = []
        self.files: list[Path] = [*graph.files, *settings.files]
        """What no output may overwrite."""
        self.has_pictures = True
        self._counts: list[int] = []
        for source in sources:
            self._check(source, None, lenient=flow.on_stream_failure == "continue")
        self.model = FittedModel(graph, settings, flow.batch, self._first_frame)
        self.graph, self.task, self.preprocess = self.model.graph, self.model.task, self.model.preprocess

    @property
    def expected_frames(self) -> int | None:
        return sum(self._counts) if all(self._counts) else None

    def add(self, source: Source, name: str | None = None) -> int:
        """Check one more input, and give its stream's number."""
        self._check(source, name, lenient=False)
        return len(self.sources) - 1

    def open(self, stream: int, *, patient: bool = False) -> Video:
        """Among several inputs, a camera that is down is waited for, so that it does not stop the others."""
        return self._open(self.sources[stream], patient or len(self.sources) > 1 or self.flow.keep_open)

    def batch(self, frames: Sequence[Frame]) -> Handed:
        return self.model.batch(frames)

    def result(self, stream: int, frame: Frame, outputs: Mapping[str, Array], row: int) -> Result:
        """That of the frame in one row of a batch."""
        outputs, view = self.model.row_of(outputs, row), self.model.view(frame)
        width, height = (view.width, view.height) if view else (None, None)
        record: Record = {
            "stream": stream,
            "frame": frame.index,
            "time": frame.time,
            "width": width,
            "height": height,
        }
        if (called := self.given_names[stream]) is not None:
            record["name"] = called
        if frame.file is not None:
            record["file"] = frame.file
        fields = self.model.decode(frame, outputs)
        return Result(stream, frame, outputs, record | fields | record)  # ours come first, and stay

    def _open(self, source: Source, patient: bool = False) -> Video:
        reconnection = Reconnection(self.flow.source_timeout_s, self.flow.retries, patient)
        return open_source(source, self._declared, reconnection)

    def _check(self, source: Source, given_name: str | None, *, lenient: bool) -> None:
        """Note what is known of an input. A file's first frame is tried, but nothing is waited for.

        If `lenient`, a file that cannot be read fails only when its turn comes.
        """
        name, first = os.fspath(source) if isinstance(source, str | os.PathLike) else None, None
        try:
            video = self._open(source)
            if name is not None and not is_stream(name):
                if any(path.is_fifo() for path in video.files):  # it can be read only once
                    name = None
                else:
                    with video:
                        first = next(video)
        except VideoError:
            if not (lenient and name):
                raise
            video = Items(without_secrets(name), ())
            video.files = [as_path(name)]
        if first is not None and first.tensors is not None:
            self.has_pictures = False
        elif first is not None or (name is not None and is_stream(name)):
            require_picture_input(self._given, self.flow.batch)
        self.names.append(video.name)
        self.given_names.append(given_name)
        self.rates.append(video.fps)
        self.files += video.files
        self._counts.append(min(filter(None, (video.frame_count, self.flow.frames)), default=0))
        self.sources.append(name or video)

    def _first_frame(self) -> Frame:
        """That of the first input that has one. A camera is opened for it, and closed again."""
        problem = VideoError("No input has a frame, so the sizes that the model leaves open stay unknown.")
        for source in self.sources:
            with contextlib.ExitStack() as stack:
                try:
                    video = source if isinstance(source, Video) else stack.enter_context(self._open(source))
                    if frame := video.peek():
                        return frame
                except VideoError as error:
                    if isinstance(source, Video):
                        raise
                    problem = error
        raise problem
