"""How a frame becomes a model's input and its outputs a record, and the TOML file that can say so."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta

from partita.support.declared import Count, Number, Share, check_fields, check_keys, check_version
from partita.support.errors import VideoError
from partita.support.text_files import read_text, read_toml

VERSION = 1
_LEVELS = "one finite number or three"
_CROP = re.compile(r"cent(re|er)[-_ ]?crop")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Whatever is None follows from the task, and the task from the model's outputs."""

    task: Annotated[str, Meta(description="a name in quotes")] | None = None
    """A decoder's name, or `module:function`."""
    resize: Literal["stretch", "letterbox", "crop"] | None = None
    mean: Annotated[Sequence[Number], Meta(description=_LEVELS)] | None = None
    std: Annotated[Sequence[Number], Meta(description=_LEVELS)] | None = None
    bgr: bool = False
    labels: Annotated[Sequence[str], Meta(description="a list of names")] = ()
    top_k: Count = 5
    threshold: Number | None = None
    iou: Share | None = None
    """Of two boxes of a class that overlap by more than this, the weaker goes."""
    files: Sequence[Path] = field(default=(), compare=False)
    """Those that the settings were read from."""

    def __post_init__(self) -> None:
        if isinstance(self.task, str) and ":" not in self.task:
            object.__setattr__(self, "task", self.task.strip().lower())
        if isinstance(self.resize, str):
            object.__setattr__(self, "resize", _CROP.sub("crop", self.resize.lower()))
        for name in ("mean", "std"):
            if isinstance(given := getattr(self, name), Real):
                object.__setattr__(self, name, (given,))
        check_fields(self, VideoError, skip=["files"])
        for name in ("mean", "std"):
            if (given := getattr(self, name)) is not None:
                if len(given) not in (1, 3):
                    raise VideoError(f"{name} must be {_LEVELS}, not {given}.")
                object.__setattr__(self, name, tuple(given))
        if not all(self.std or ()):
            raise VideoError(f"std must be other than 0, not {self.std}.")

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
    return [line.strip() for line in read_text(path, "the labels").splitlines()]
