"""Device profiles: the TOML files in which users describe hardware."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from partita.support.errors import DeviceError
from partita.support.toml_files import check_keys, check_version, plain_key, read_toml

VERSION = 1
_COMMON = ("version", "kind", "name", "measured")
_MOST_LANES = 256

T = TypeVar("T")


@dataclass(frozen=True)
class Profile:
    table: Mapping[str, Any]
    where: Path
    """The file that it came from, for messages."""

    @classmethod
    def read(cls, path: Path) -> "Profile":
        return cls(read_toml(path), path)

    def __post_init__(self) -> None:
        check_version(self.table.get("version", VERSION), VERSION, self.where)

    @property
    def name(self) -> str:
        name: str = self._checked("name", self.table.get("name", self.where.stem), str)
        return name

    @property
    def kind(self) -> str:
        kind: str = self._checked("kind", self.table.get("kind", "roofline"), Literal["roofline", "fpga"])
        return kind

    @property
    def figures(self) -> dict[str, Any]:
        return {key: value for key, value in self.table.items() if key not in _COMMON}

    def fill(self, record: type[T], usual: Mapping[str, Any]) -> T:
        """The figures as a dataclass, whose fields say what each may be."""
        fields = {item.name: item for item in dataclasses.fields(record)}  # type: ignore[arg-type]
        check_keys(self.table, (*_COMMON, *fields), self.where)
        given = {**usual, **self.figures}
        for key, item in fields.items():
            if key not in given and item.default is dataclasses.MISSING:
                raise DeviceError(f"The device profile {self.where} lacks {key!r}. Add it.")
        return record(**{key: self._checked(key, value, fields[key].type) for key, value in given.items()})

    def basis(self, record: type) -> str:
        """Where the costs come from, and which figures are only assumed."""
        figures = [item.name for item in dataclasses.fields(record) if item.type is float]
        measured = list(
            map(plain_key, self._checked("measured", self.table.get("measured", []), tuple[str, ...]))
        )
        check_keys(dict.fromkeys(measured), figures, f"`measured` in {self.where}")
        assumed = [key for key in figures if key not in measured]
        if not measured:
            return "modelled, from assumed figures"
        return "modelled, from measured figures" + (
            f" and the assumed {', '.join(assumed)}" if assumed else ""
        )

    def _checked(self, key: str, value: Any, wanted: Any) -> Any:
        if get_origin(wanted) is Literal:
            options = {option.lower(): option for option in get_args(wanted)}
            value = options.get(str(value).lower(), value)
            fits, description = value in options.values(), f"one of {', '.join(options.values())}"
        elif wanted is float:
            is_rate = key.endswith("_per_s")
            fits = type(value) in (int, float) and (value >= 1 if is_rate else 0 <= value < math.inf)
            description = "a number of 1 or more" if is_rate else "a number of seconds, 0 or more"
        elif wanted is int:
            fits, description = type(value) is int and 1 <= value <= _MOST_LANES, f"from 1 to {_MOST_LANES}"
        elif wanted is bool:
            fits, description = isinstance(value, bool), "true or false"
        elif wanted is str:
            fits, description = isinstance(value, str) and bool(value.strip()), "text in quotes"
        else:
            fits = isinstance(value, list) and all(isinstance(item, str) for item in value)
            value, description = tuple(value) if fits else value, "a list of names in quotes"
        if not fits:
            raise DeviceError(
                f"In the device profile {self.where}, {key} must be {description}, not {value!r}."
            )
        return value
