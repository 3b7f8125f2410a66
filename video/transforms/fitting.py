"""Fixing the sizes that a model leaves open, and its batch size."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from partita.graph.ir import Array, Graph, Value, format_shape
from partita.graph.passes.bind_shapes import bind_shapes
from partita.support.errors import ModelError, VideoError, listing
from partita.video.sources.video import Frame
from partita.video.transforms.preprocess import ImageInput


def of_one_frame(graph: Graph, names: Sequence[str], batch: int) -> list[Value]:
    values = [graph.values[name] for name in names]
    return [replace(v, shape=(1, *v.shape[1:])) if batch > 1 and v.shape else v for v in values]


def fitted(graph: Graph, batch: int, first_frame: Callable[[], Frame]) -> Graph:
    """The first frame is asked for only if a size depends on it, since a camera may be slow to give one."""
    shapes = _frame_shapes(of_one_frame(graph, graph.inputs, batch), first_frame)
    if batch > 1:
        shapes = {name: (batch, *shape[1:]) for name, shape in shapes.items()}
    if any(graph.values[name].shape != shape for name, shape in shapes.items()):
        try:
            graph = bind_shapes(graph, shapes)
        except ModelError as error:
            described = ", ".join(f"{name}={format_shape(shape)}" for name, shape in shapes.items())
            raise VideoError(f"The model cannot take {described}. {error}") from error
    for value in (graph.values[name] for name in graph.outputs if batch > 1):
        if value.shape is not None and not value.admits((batch, *value.dims[1:])):
            raise no_rows(value.name, value.dims, batch)
    return graph


def checked_tensor(tensors: Mapping[str, Array], value: Value) -> Array:
    if value.name not in tensors:
        raise VideoError(f"The frame lacks the input {value.name!r}. It has {listing(tensors)}.")
    array = tensors[value.name]
    if array.dtype != value.dtype or not value.admits(array.shape):
        raise VideoError(
            f"The input {value.name!r} must be {value.dtype} {format_shape(value.shape)}, "
            f"not {array.dtype} {format_shape(array.shape)}."
        )
    return array


def no_rows(name: str, shape: Sequence[int], batch: int) -> VideoError:
    return VideoError(
        f"For a batch of {batch}, the output {name!r} is {format_shape(shape)}, and not a row a frame. "
        "Export the model with an open batch size, or leave --batch out."
    )


def _frame_shapes(inputs: Sequence[Value], first_frame: Callable[[], Frame]) -> dict[str, tuple[int, ...]]:
    are_known = all(value.is_static for value in inputs)
    with contextlib.suppress(VideoError):  # the model takes no picture
        are_known = not ImageInput(inputs).follows_frame
    if are_known:
        return {value.name: value.dims for value in inputs}
    frame = first_frame()
    if frame.tensors is not None:
        return {value.name: checked_tensor(frame.tensors, value).shape for value in inputs}
    image = ImageInput(inputs)
    return {image.value.name: image.shape_for(frame.rgb)}
