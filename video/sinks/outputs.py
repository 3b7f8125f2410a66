"""Where results go: JSON Lines, raw outputs and annotated video."""

import contextlib
import json
import math
import select
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from partita.support.errors import VideoError
from partita.support.files import refuse_overwriting, writing, written_whole
from partita.support.json_values import finite
from partita.video.pipeline.job import Result
from partita.video.sinks.draw import annotate
from partita.video.sinks.encode import Encoder
from partita.video.sinks.interrupts import Interrupts
from partita.video.sources.urls import without_secrets

STDOUT = Path("-")
_SUFFIXES = (".jsonl", ".mp4", ".npz")


Sink = Callable[[Result], None]


@dataclass(frozen=True)
class Destination:
    path: Path
    stream: int | None = None
    """The one input that it is for, or None for all of them."""


def destinations(paths: Sequence[Path], streams: int, protected: Sequence[Path]) -> list[Destination]:
    """The files to write. Several inputs get a video and raw outputs each: `out.0.mp4` and so on."""
    found = []
    for path in dict.fromkeys(paths):
        if path != STDOUT and path.suffix.lower() not in _SUFFIXES:
            name = without_secrets(str(path))
            raise VideoError(f"Cannot tell what to write to {name}. End its name in {', '.join(_SUFFIXES)}.")
        if path == STDOUT or path.suffix.lower() == ".jsonl":
            found.append(Destination(path))
        else:
            names = (
                [path.with_suffix(f".{n}{path.suffix}") for n in range(streams)] if streams > 1 else [path]
            )
            found += [Destination(name, stream) for stream, name in enumerate(names)]
    for item in found:
        refuse_overwriting(item.path, protected)
    return found


@contextlib.contextmanager
def open_sinks(
    places: Sequence[Destination], rates: Sequence[float], interrupts: Interrupts
) -> Iterator[tuple[Sink, set[Destination]]]:
    """One sink for all `places`, and the files among them that it has written to. `rates` are frames/s.

    No file appears until all are finished, and none for an input that gave no frame.
    """
    with contextlib.ExitStack() as files, contextlib.ExitStack() as writers:
        stdout = sys.stdout  # for the records alone: what Ray or the user's decoder prints goes to stderr
        files.enter_context(contextlib.redirect_stdout(sys.stderr))
        scratches: dict[Destination, Path] = {}
        used: set[Destination] = set()

        @writers.callback
        def discard_unused() -> None:
            for place in scratches.keys() - used:
                scratches[place].unlink()

        sinks: dict[Destination, Sink] = {}
        for place in places:
            if place.path != STDOUT:
                scratch = scratches[place] = files.enter_context(written_whole(place.path))
                sinks[place] = writers.enter_context(_file_sink(place, scratch, rates))

        def write(result: Result) -> None:
            with interrupts.held():  # or the files would disagree on the last frame
                for place, sink in sinks.items():
                    if place.stream in (None, result.stream):
                        with writing(place.path):
                            sink(result)
                        used.add(place)
            if Destination(STDOUT) in places:  # outside, since a full pipe can block for ever
                with writing("to stdout"):
                    _wait_for_room(stdout)
                    _write_json(stdout, result)

        yield write, used


@contextlib.contextmanager
def _file_sink(place: Destination, scratch: Path, rates: Sequence[float]) -> Iterator[Sink]:
    with writing(place.path):
        match place.path.suffix.lower():
            case ".jsonl":
                with scratch.open("w", encoding="utf-8") as file:
                    yield partial(_write_json, file)
            case ".mp4":
                with contextlib.closing(Encoder(scratch, rates[place.stream or 0])) as encoder:
                    yield partial(_write_picture, encoder)
            case _:
                with _array_sink(scratch) as sink:
                    yield sink


def _write_picture(encoder: Encoder, result: Result) -> None:
    if result.frame.tensors is not None:
        raise VideoError("An input holds tensors, so no video can be drawn. Write .jsonl or .npz.")
    try:
        picture = annotate(result.frame.rgb, result.record)
    except (KeyError, TypeError, ValueError) as error:  # from the user's own decoder
        raise VideoError(f"The record of frame {result.frame.index} cannot be drawn: {error!r}.") from error
    encoder.write(picture, result.frame.time)


def _wait_for_room(pipe: IO[str]) -> None:
    """If Ctrl-C came in a blocked write instead, its line would stay in the buffer, and block the exit."""
    with contextlib.suppress(OSError, ValueError):  # it is no pipe
        select.select([], [pipe], [])


def _write_json(file: IO[str], result: Result) -> None:
    try:
        line = json.dumps(finite(result.record))
    except TypeError as error:  # from the user's own decoder
        raise VideoError(
            f"The record of frame {result.frame.index} does not fit in JSON: {error}."
        ) from error
    file.write(line + "\n")
    file.flush()


@contextlib.contextmanager
def _array_sink(path: Path) -> Iterator[Sink]:
    """Each output stacked over the frames, or as `NAME/FRAME` if its shape varies. Frames wait on disk."""
    entries: dict[str, list[tuple[int, tuple[int, ...], np.dtype[Any]]]] = {}
    indices: list[int] = []
    with tempfile.TemporaryFile(dir=path.parent) as spool:

        def write(result: Result) -> None:
            for name, array in result.outputs.items():
                if not isinstance(array, np.ndarray) or array.dtype.hasobject:
                    raise VideoError(
                        f"The output {name!r} is not an array of numbers, so .npz cannot hold it."
                    )
                start = spool.tell()
                spool.write(array.tobytes())
                entries.setdefault(name, []).append((start, array.shape, array.dtype))
            indices.append(result.frame.index)

        yield write
        # Frames that the caller made may repeat a number, as from two clips in a row.
        numbers = indices if len(set(indices)) == len(indices) else range(len(indices))
        with zipfile.ZipFile(path, "w") as archive:
            for name, frames in entries.items():
                alike = all(frame[1] == frames[0][1] for frame in frames)
                apart = {f"{name}/{number}": [x] for number, x in zip(numbers, frames, strict=True)}
                members = {name: frames} if alike else apart
                for key, parts in members.items():
                    _, shape, dtype = parts[0]
                    header = {
                        "descr": dtype.str,
                        "fortran_order": False,
                        "shape": (len(parts),) * alike + shape,
                    }
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array_header_1_0(member, header)
                        for start, _, _ in parts:
                            spool.seek(start)
                            member.write(spool.read(math.prod(shape) * dtype.itemsize))
