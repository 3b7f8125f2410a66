"""A plan's accuracy as text, as JSON and as arrays."""

import itertools
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from rich.console import Console

from partita.cli.reports.tables import count, json_text, print_table
from partita.graph.ir import Array
from partita.graph.partition.plan import Plan
from partita.runtime.accuracy.check import DRIFT_COSINE, Accuracy, LayerError
from partita.runtime.accuracy.difference import Difference
from partita.support.errors import listing
from partita.support.files import writing, written_whole

_WORST_NAMED = 3


def print_accuracy(console: Console, plan: Plan, accuracy: Accuracy) -> None:
    console.print(
        f"{plan.graph.name} against fp32: the worst of {count(accuracy.samples, 'frame')}", style="bold"
    )
    columns = ["value", "nodes", "device", ">cosine", ">error", ">own cosine", ">own error"]
    print_table(console, "Layers", columns, map(_layer, accuracy.layers))
    outputs = ((name, *_cells(found)) for name, found in accuracy.outputs.items())
    print_table(console, "Outputs", ["output", ">cosine", ">error"], outputs)
    console.print(
        "\nAn error is the largest difference over the largest value. A layer's own is what it adds."
    )
    if simulated := [name for name, device in plan.devices.items() if device.simulation]:
        console.print(f"Measured with {' and '.join(simulated)} simulated, and not on hardware.")
    if accuracy.rejected:
        node, reason = next(iter(accuracy.rejected.items()))
        console.print(
            f"First to be given up: {node!r} ({reason}). The figures are with "
            f"{count(len(accuracy.rejected), 'such node')} moved.",
            style="yellow",
        )
    if (layer := accuracy.first_drift) is None:
        console.print(f"No layer drifts below a cosine of {DRIFT_COSINE}.", style="bold")
        return
    console.print(
        f"First to drift below a cosine of {DRIFT_COSINE}: {layer.nodes[0]!r} on {layer.device}.",
        style="bold",
    )
    largest = sorted(accuracy.layers, key=lambda item: item.own.cosine)[:_WORST_NAMED]
    console.print(
        f"The largest own errors are at {listing(item.nodes[0] for item in largest)}. "
        "--min-cosine finds and moves the layers that matter."
    )


def accuracy_json(accuracy: Accuracy) -> str:
    drift = accuracy.first_drift
    return json_text({"version": 1, **asdict(accuracy), "first_drift": drift and drift.nodes[0]})


class LayerDump:
    """Writes `0.plan.npz` and `0.fp32.npz` for the first frame, and so on. The arrays go by value name."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers = folder, itertools.count()

    def __call__(self, found: Mapping[str, Array], right: Mapping[str, Array]) -> None:
        number = next(self._numbers)
        for side, arrays in (("plan", found), ("fp32", right)):
            path = self._folder / f"{number}.{side}.npz"
            with written_whole(path) as scratch, writing(path), zipfile.ZipFile(scratch, "w") as archive:
                for name, array in arrays.items():
                    if not isinstance(array, np.ndarray):  # a sequence or a map
                        continue
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array.astype(str) if array.dtype == object else array)


def _layer(layer: LayerError) -> Sequence[object]:
    return layer.value, " + ".join(layer.nodes), layer.device, *_cells(layer.total), *_cells(layer.own)


def _cells(found: Difference) -> tuple[str, str]:
    return f"{found.cosine:.6f}", f"{found.error:.1e}"
