"""A model fitted to its inputs: how their frames become batches, and the outputs become records."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from partita.graph.ir import Array, Graph
from partita.runtime.batches import Handed
from partita.support.errors import VideoError
from partita.video.pipeline.flow import Flow
from partita.video.settings import Settings
from partita.video.sources import Source, open_source
from partita.video.sources.camera import Reconnection
from partita.video.sources.urls import is_stream
from partita.video.sources.video import Frame, Video
from partita.video.tasks import infer_task, make_task
from partita.video.tasks.custom import Custom
from partita.video.tasks.raw import Raw
from partita.video.tasks.task import Record
from partita.video.transforms.fitting import checked_tensor, fitted, no_rows, of_one_frame
from partita.video.transforms.preprocess import ImageInput, Normalisation, Preprocessor
from partita.video.transforms.view import View

_NO_VIEW = View.of(1, 1, (1, 1))  # for a model that takes no picture: boxes come as shares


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
        if not sources:
            raise VideoError("No input is given.")
        self.flow = flow
        self._declared = of_one_frame(graph, graph.inputs, flow.batch)
        self.sources: list[str | Video] = []
        """By name, those that can be opened again. So only the inputs that are being read hold a file."""
        self.names: list[str] = []
        self.rates: list[float] = []
        self.files: list[Path] = [*graph.files, *settings.files]
        """What no output may overwrite."""
        self.has_pictures = True
        self._counts: list[int] = []
        for source in sources:
            self._check(source)
        self.graph = fitted(graph, flow.batch, self._first_frame)
        self._inputs = of_one_frame(self.graph, graph.inputs, flow.batch)
        image = None
        with contextlib.suppress(VideoError):  # then only tensors can come
            image = ImageInput(self._inputs)
        outputs, size = of_one_frame(self.graph, graph.outputs, flow.batch), image.size if image else (1, 1)
        self.task = make_task(settings, outputs, size)
        # Asking for raw outputs must not change the levels that the model is fed.
        usual = infer_task(outputs, size) if isinstance(self.task, Raw | Custom) else type(self.task)
        levels = Normalisation(
            settings.mean or usual.normalisation.mean, settings.std or usual.normalisation.std
        )
        # A raw record says nothing of a letterbox's bars, so its reader could not undo them.
        resize = settings.resize or (Raw if isinstance(self.task, Raw) else usual).resize
        self.preprocess = None if image is None else Preprocessor(image, levels, resize, bgr=settings.bgr)

    @property
    def expected_frames(self) -> int | None:
        return sum(self._counts) if all(self._counts) else None

    def open(self, stream: int, *, patient: bool = False) -> Video:
        """Among several inputs, a camera that is down is waited for, so that it does not stop the others."""
        return self._open(self.sources[stream], patient or len(self.sources) > 1)

    def batch(self, frames: Sequence[Frame]) -> Handed:
        """A short batch is filled up with its last frame, since devices are compiled for one shape."""
        if self.flow.batch == 1 and frames[0].tensors is not None:
            return Handed(frames[0].tensors)
        batch = Handed({v.name: np.empty((self.flow.batch, *v.dims[1:]), v.dtype) for v in self._inputs})
        for row, frame in enumerate(frames):
            if frame.tensors is not None:
                for value in self._inputs:
                    batch[value.name][row] = checked_tensor(frame.tensors, value)[0]
            elif self.preprocess is not None:
                self.preprocess.fill(batch[self._inputs[0].name][row], frame.rgb)
            else:
                ImageInput(self._inputs)  # says why the model takes no picture
        for array in batch.values():
            array[len(frames) :] = array[len(frames) - 1]
        return batch

    def result(self, stream: int, frame: Frame, outputs: Mapping[str, Array], row: int) -> Result:
        """That of the frame in one row of a batch."""
        if self.flow.batch > 1:
            for name, array in outputs.items():
                if np.shape(array)[:1] != (self.flow.batch,):
                    raise no_rows(name, np.shape(array), self.flow.batch)
            outputs = {name: array[row : row + 1] for name, array in outputs.items()}
        view = self.preprocess.view(frame.rgb) if self.preprocess else _NO_VIEW
        width, height = (view.width, view.height) if self.preprocess else (None, None)
        record: Record = {
            "stream": stream,
            "frame": frame.index,
            "time": frame.time,
            "width": width,
            "height": height,
        }
        if frame.file is not None:
            record["file"] = frame.file
        fields = self.task.decode(outputs, view)
        return Result(stream, frame, outputs, record | fields | record)  # ours come first, and stay

    def _open(self, source: Source, patient: bool = False) -> Video:
        reconnection = Reconnection(self.flow.source_timeout_s, self.flow.retries, patient)
        return open_source(source, self._declared, reconnection)

    def _check(self, source: Source) -> None:
        """Note what is known of an input. A file's first frame is tried, but nothing is waited for."""
        video, first = self._open(source), None
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        if name is not None and not is_stream(name):
            if any(path.is_fifo() for path in video.files):  # it can be read only once
                name = None
            else:
                with video:
                    first = next(video)
        self.sources.append(name or video)
        self.names.append(video.name)
        self.rates.append(video.fps)
        self.files += video.files
        self._counts.append(min(filter(None, (video.frame_count, self.flow.frames)), default=0))
        if first is not None and first.tensors is not None:
            self.has_pictures = False
        elif name is not None:
            ImageInput(self._declared)  # says why not

    def _first_frame(self) -> Frame:
        """That of the first input that has one. A camera is opened for it, and closed again."""
        problem = VideoError("No input has a frame, so the sizes that the model leaves open stay unknown.")
        for source in self.sources:
            with contextlib.ExitStack() as stack:
                video = source if isinstance(source, Video) else stack.enter_context(self._open(source))
                try:
                    if frame := video.peek():
                        return frame
                except VideoError as error:
                    if video is source:
                        raise
                    problem = error
        raise problem
