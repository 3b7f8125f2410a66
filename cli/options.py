"""The options that all commands with a model share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import partita

if TYPE_CHECKING:
    from partita import Graph, Plan


class Objective(StrEnum):
    THROUGHPUT = "throughput"
    LATENCY = "latency"
    PRIORITY = "priority"


Model = Annotated[Path, typer.Argument(help="An ONNX file.", readable=False)]
Devices = Annotated[str, typer.Option(metavar="A,B,C", help="Devices to use. `partita devices` lists them.")]
Goal = Annotated[
    Objective,
    typer.Option(help="What to optimise. priority gives each node to the first device that takes it."),
]
Pins = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN=DEVICE", help="Send nodes to a device, by a glob on names or as op:Conv."),
]
Shapes = Annotated[list[str] | None, typer.Option(metavar="NAME=1x3x224x224", help="Set an input's shape.")]
Fallback = Annotated[bool, typer.Option(help="Let the CPU take what the listed devices refuse.")]


def load_graph(model: Path, shapes: list[str] | None) -> "Graph":
    parsed = {}
    for name, text in _pairs(shapes, "--shape", "x=1x3x224x224").items():
        sizes = text.lower().replace(",", "x").split("x")
        if not all(size.strip().isdecimal() for size in sizes):
            raise typer.BadParameter(f"{text!r} is not a shape such as 1x3x224x224.", param_hint="--shape")
        parsed[name] = [int(size) for size in sizes]
    return partita.load(model, parsed)


def plan_graph(
    graph: "Graph", devices: str, objective: Objective, pins: list[str] | None, fallback: bool
) -> "Plan":
    return partita.partition(
        graph,
        [name.strip() for name in devices.split(",") if name.strip()],
        fallback=fallback,
        objective=objective.value,
        pin=_pairs(pins, "--pin", "layer4.*=bm:sim"),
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
