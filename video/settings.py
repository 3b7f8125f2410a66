"""How a frame becomes a model's input and its outputs a record, and the TOML file that can say so."""

import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Self

from partita.support.errors import VideoError, brief
from partita.support.toml_files import check_keys, check_version, read_toml

VERSION = 1
RESIZES = ("stretch", "letterbox", "crop")
_CROP = re.compile(r"cent(re|er)[-_ ]?crop")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Whatever is None follows from the task, and the task from the model's outputs."""

    task: str | None = None
    """A decoder's name, or `module:function`."""
    resize: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    labels: Sequence[str] = ()
    top_k: int = 5
    threshold: float | None = None
    iou: float | None = None
    """Of two boxes of a class that overlap by more than this, the weaker goes."""
    files: Sequence[Path] = field(default=(), compare=False)
    """Those that the settings were read from."""

    def __post_init__(self) -> None:
        def check(name: str, good: bool, wanted: str) -> None:
            value = getattr(self, name)
            if not good and value is not getattr(Settings, name):
                raise VideoError(f"{name} must be {wanted}, not {brief(repr(value), 60)}.")

        check("task", isinstance(self.task, str), "a name in quotes")
        if isinstance(self.task, str) and ":" not in self.task:
            object.__setattr__(self, "task", self.task.strip().lower())
        if isinstance(self.resize, str):
            object.__setattr__(self, "resize", _CROP.sub("crop", self.resize.strip().lower()))
        check("resize", self.resize in RESIZES, f"one of {', '.join(RESIZES)}")
        for name in ("mean", "std"):
            if (given := getattr(self, name)) is not None:
                numbers = tuple(given) if hasattr(given, "__len__") else (given,)
                check(
                    name,
                    len(numbers) in (1, 3) and all(map(_is_number, numbers)),
                    "one finite number or three",
                )
                object.__setattr__(self, name, numbers)
        check("std", all(self.std or ()), "other than 0")
        check("bgr", isinstance(self.bgr, bool), "true or false")
        listed = isinstance(self.labels, list | tuple) and all(isinstance(x, str) for x in self.labels)
        check("labels", listed, "a list of names")
        check("top_k", isinstance(self.top_k, Integral) and self.top_k > 0, "a count of 1 or more")
        check("threshold", _is_number(self.threshold), "a number")
        check("iou", _is_number(self.iou) and 0 <= (self.iou or 0) <= 1, "a number from 0 to 1")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file. The labels' file and the decoder's module are sought beside it."""
        path = Path(path)
        table, files = read_toml(path), [path]
        check_version(table.pop("version", VERSION), VERSION, path)
        check_keys(table, ["version", *(item.name for item in fields(cls) if item.name != "files")], path)
        if isinstance(labels := table.get("labels"), str):
            files.append(path.parent / labels)
            table["labels"] = read_labels(files[-1])
        module, _, function = str(table.get("task")).rpartition(":")
        if module and (beside := path.parent / f"{module.removesuffix('.py')}.py").is_file():
            table["task"] = f"{beside.absolute()}:{function}"
        try:
            return cls(**table, files=files)
        except VideoError as error:
            raise VideoError(f"In {path}, {error}") from None

    @classmethod
    def beside(cls, model: str | os.PathLike[str]) -> Self:
        """Those of `NAME.toml`, for the file `NAME.onnx` or the folder `NAME`, or else the defaults."""
        model = Path(model) if Path(model).name else Path(model).absolute()
        stem = model.name if model.is_dir() else model.stem
        found = sorted(path for path in model.parent.glob("*") if path.name.lower() == f"{stem}.toml".lower())
        return cls.load(next((path for path in found if path.stem == stem), found[0])) if found else cls()


def read_labels(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))  # UTF-8 or UTF-16, with a BOM or without
    except OSError as error:
        raise VideoError(f"Cannot read the labels {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise VideoError(
            f"The labels {path} are not UTF-8 text ({brief(error)}). Save them as that."
        ) from error
    return [line.strip() for line in text.splitlines()]


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
