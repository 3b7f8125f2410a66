"""The options that all commands with a model share."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import partita
from partita.cli.frame_options import FrameOptions

if TYPE_CHECKING:
    from partita import Graph, Plan


class Objective(StrEnum):
    THROUGHPUT = "throughput"
    LATENCY = "latency"
    PRIORITY = "priority"


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[
        Path, typer.Argument(help="An ONNX file, or a Paddle model's folder or file.", readable=False)
    ]
    frame_options: FrameOptions
    devices: Annotated[
        str, typer.Option(metavar="A,B,C", help="Devices to use. `partita devices` lists them.")
    ] = "cpu"
    objective: Annotated[
        Objective,
        typer.Option(help="What to optimise. priority gives each node to the first device that takes it."),
    ] = Objective.THROUGHPUT
    pin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN=DEVICE", help="Send nodes to a device, by a glob on names or as op:Conv."
        ),
    ] = None
    shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME=1x3x224x224", help="Set an input's shape.")
    ] = None
    fallback: Annotated[bool, typer.Option(help="Let the CPU take what the listed devices refuse.")] = True

    @property
    def files(self) -> list[Path]:
        """What these options read, and so no output may overwrite."""
        return [self.model]

    def load(self) -> "Graph":
        shapes = {}
        for name, text in _pairs(self.shape, "--shape", "x=1x3x224x224").items():
            sizes = text.lower().replace(",", "x").split("x")
            if not all(size.strip().isdecimal() for size in sizes):
                raise typer.BadParameter(
                    f"{text!r} is not a shape such as 1x3x224x224.", param_hint="--shape"
                )
            shapes[name] = [int(size) for size in sizes]
        return partita.load(self.model, shapes)

    def partition(self, graph: "Graph") -> "Plan":
        return partita.partition(
            graph,
            [name.strip() for name in self.devices.split(",") if name.strip()],
            fallback=self.fallback,
            objective=self.objective.value,
            pin=_pairs(self.pin, "--pin", "layer4.*=bm:sim"),
        )


def _pairs(items: list[str] | None, option: str, example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items or ():
        key, _, value = item.rpartition("=")
        if not key or not value:
            raise typer.BadParameter(f"{item!r} is not of the form {example}.", param_hint=option)
        pairs.pop(key, None)  # given again, it counts as the latest
        pairs[key] = value
    return pairs
