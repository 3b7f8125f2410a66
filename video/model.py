"""A model fitted to its inputs: how frames become a batch, and a frame's outputs become a record's fields."""

import contextlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from partita.graph.ir import Array, Graph
from partita.runtime.batches import Handed
from partita.support.errors import VideoError
from partita.video.settings import Settings
from partita.video.sources.video import Frame
from partita.video.tasks import infer_task, make_task
from partita.video.tasks.custom import Custom
from partita.video.tasks.raw import Raw
from partita.video.tasks.task import Record
from partita.video.transforms.fitting import checked_tensor, fitted, no_rows, of_one_frame
from partita.video.transforms.preprocess import ImageInput, Normalisation, Preprocessor
from partita.video.transforms.view import View

_NO_VIEW = View.of(1, 1, (1, 1))  # for a model that takes no picture: boxes come as shares


class FittedModel:
    """Plan its `graph`. `first_frame` is asked only if a size that the model leaves open depends on it."""

    def __init__(self, graph: Graph, settings: Settings, rows: int, first_frame: Callable[[], Frame]) -> None:
        self.graph, self.rows = fitted(graph, rows, first_frame), rows
        self._inputs = of_one_frame(self.graph, graph.inputs, rows)
        image = None
        with contextlib.suppress(VideoError):  # then only tensors can come
            image = ImageInput(self._inputs)
        outputs, size = of_one_frame(self.graph, graph.outputs, rows), image.size if image else (1, 1)
        self.task = make_task(settings, outputs, size)
        # Asking for raw outputs must not change the levels that the model is fed.
        usual = infer_task(outputs, size) if isinstance(self.task, Raw | Custom) else type(self.task)
        levels = Normalisation(
            settings.mean or usual.normalisation.mean, settings.std or usual.normalisation.std
        )
        # A raw record says nothing of a letterbox's bars, so its reader could not undo them.
        resize = settings.resize or (Raw if isinstance(self.task, Raw) else usual).resize
        self.preprocess = None if image is None else Preprocessor(image, levels, resize, bgr=settings.bgr)

    def batch(self, frames: Sequence[Frame]) -> Handed:
        """A short batch is filled up with its last frame, since devices are compiled for one shape."""
        if self.rows == 1 and frames[0].tensors is not None:
            return Handed(frames[0].tensors)
        batch = Handed({v.name: np.empty((self.rows, *v.dims[1:]), v.dtype) for v in self._inputs})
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

    def row_of(self, outputs: Mapping[str, Array], row: int) -> Mapping[str, Array]:
        """One frame's part of a batch's outputs."""
        if self.rows == 1:
            return outputs
        for name, array in outputs.items():
            if np.shape(array)[:1] != (self.rows,):
                raise no_rows(name, np.shape(array), self.rows)
        return {name: array[row : row + 1] for name, array in outputs.items()}

    def view(self, frame: Frame) -> View | None:
        """None if the model takes no picture."""
        return self.preprocess.view(frame.rgb) if self.preprocess else None

    def decode(self, frame: Frame, outputs: Mapping[str, Array]) -> Record:
        """The task's fields, in the frame's pixels, from that frame's own outputs."""
        return self.task.decode(outputs, self.view(frame) or _NO_VIEW)


def require_picture_input(graph: Graph, rows: int) -> None:
    """Say why the model takes no picture, if it does not."""
    ImageInput(of_one_frame(graph, graph.inputs, rows))
