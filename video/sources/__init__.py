"""Opening any kind of input as an iterator of frames."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from partita.graph.ir import Value
from partita.support.errors import VideoError
from partita.video.sources import arrays, images
from partita.video.sources.camera import Camera, Reconnection
from partita.video.sources.clip import open_file
from partita.video.sources.urls import as_path, is_stream, without_secrets
from partita.video.sources.video import Video

Source: TypeAlias = str | os.PathLike[str] | Iterable[Any]
"""A path, a glob, a URL, a `Video`, or an iterable of pictures or of the model's inputs."""


def read(path: Source, *, live: bool = False) -> Video:
    """Open a source. Frames come upright, converted by its own colour matrix and range.

    `live` says that an iterable yields at its own pace, so that its oldest frames go under overload.
    """
    video = open_source(path, (), Reconnection())
    video.live |= live
    return video


def open_source(source: Source, inputs: Sequence[Value], reconnection: Reconnection) -> Video:
    """`inputs` are the model's, for one frame. They say how to take a file of arrays apart."""
    if isinstance(source, Video):
        return source
    if not isinstance(source, str | os.PathLike):
        if isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
            raise VideoError(
                f"An input is a path, a URL or a synchronous iterable of frames, not {type(source).__name__}."
            )
        return arrays.Items("the iterable", source)
    if is_stream(text := os.fspath(source)):
        return Camera(text, reconnection)
    if not text:  # as from a variable that is not set. It would stand for the working folder
        raise VideoError("An input's name is empty.")
    try:
        return _open_path(text, inputs)
    except OSError as error:
        raise VideoError(f"Cannot read {without_secrets(text)}: {error.strerror}.") from None


def _open_path(text: str, inputs: Sequence[Value]) -> Video:
    path = as_path(text)
    if path.is_dir():
        return images.Images(text, (item for item in path.iterdir() if not item.name.startswith(".")))
    if not path.exists() and glob.escape(text) != text:
        matches = glob.glob(text, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
        if not matches:
            raise VideoError(f"No file matches {without_secrets(text)}.")
        return images.Images(text, map(Path, matches))
    if path.suffix.lower() in images.SUFFIXES and path.exists():
        return images.Images(text, [path])
    return arrays.open_arrays(path, inputs) if path.suffix.lower() in arrays.SUFFIXES else open_file(path)
