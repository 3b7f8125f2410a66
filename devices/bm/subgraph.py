"""The subgraph that bridges add layers to, and its text in the Top dialect of Sophgo's MLIR.

Tensors are numbered, so no name from the model ever reaches the compiler.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from partita.graph.ir import Array, Graph, Node

WEIGHTS_FILE = "weights.npz"


@dataclass(frozen=True)
class Si32:
    """An attribute that the dialect types as si32. Plain integers are i64."""

    value: int


Attribute = bool | int | float | str | Si32 | Sequence[int]
Operand = str | Array | None
"""A value's name, weights, or None for an operand that is left out."""


class Subgraph:
    def __init__(self, graph: Graph, inputs: Iterable[str]) -> None:
        self.graph = graph
        self.weights: dict[str, Array] = {}
        self._lines = ['%none = "top.None"() : () -> none loc(unknown)']
        self._tensors: dict[str, tuple[str, str]] = {}  # reference and type, by value name
        self._arguments = []
        for index, name in enumerate(inputs):
            dims = graph.values[name].dims
            self._arguments.append(f"%arg{index}: {_type(dims)} loc(unknown)")
            self._tensors[name] = self._emit("Input", [(f"%arg{index}", _type(dims))], dims, {})

    def add_layer(self, node: Node, layer: str, *operands: Operand, **attributes: Attribute) -> None:
        """Add the layer that computes `node`'s output."""
        dims = self.graph.values[node.outputs[0]].dims
        self._tensors[node.outputs[0]] = self._emit(
            layer, list(map(self._operand, operands)), dims, attributes
        )

    def to_mlir(self, network: str, outputs: Iterable[str]) -> str:
        references, types = (
            ", ".join(part) for part in zip(*map(self._tensors.__getitem__, outputs), strict=True)
        )
        return "\n".join(
            [
                f'module @{network} attributes {{module.chip = "ALL", module.platform = "ONNX", '
                'module.state = "TOP_F32", module.top_run_mode = "STATIC", '
                f'module.weight_file = "{WEIGHTS_FILE}"}} {{',
                f"func.func @main({', '.join(self._arguments)}) -> ({types}) {{",
                *self._lines,
                f"return {references} : {types} loc(unknown)",
                "} loc(unknown)",
                "} loc(unknown)",
            ]
        )

    def _operand(self, operand: Operand) -> tuple[str, str]:
        if isinstance(operand, str) and operand:
            if operand not in self.graph.constants:
                return self._tensors[operand]
            operand = self.graph.constants[operand]
        if operand is None or isinstance(operand, str):
            return "%none", "none"
        # Each use gets a weight of its own, since the compiler rewrites weights in place.
        array = np.atleast_1d(operand)
        tensor = self._emit("Weight", [], array.shape, {})
        self.weights[tensor[0].removeprefix("%")] = array
        return tensor

    def _emit(
        self,
        layer: str,
        operands: list[tuple[str, str]],
        dims: Sequence[int],
        attributes: dict[str, Attribute],
    ) -> tuple[str, str]:
        name = f"t{len(self._lines)}"
        references, types = (", ".join(operand[part] for operand in operands) for part in (0, 1))
        settings = ", ".join(f"{key} = {_attribute(value)}" for key, value in attributes.items())
        self._lines.append(
            f'%{name} = "top.{layer}"({references}) {{{settings}}} : ({types}) -> {_type(dims)} loc("{name}")'
        )
        return f"%{name}", _type(dims)


def _type(dims: Sequence[int]) -> str:
    return f"tensor<{''.join(f'{size}x' for size in dims)}f32>"


def _attribute(value: Attribute) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int():
            return f"{value} : i64"
        case float():
            return f"{value:.17e} : f64"
        case str():
            return f'"{value}"'
        case Si32():
            return f"{value.value} : si32"
        case _:
            return str(list(value))
