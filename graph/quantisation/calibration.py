"""The precisions, and what a device has to know of a model's values to compute in int8."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from partita.graph.ir import Array

Precision: TypeAlias = Literal["fp32", "fp16", "bf16", "int8"]
BYTES: Mapping[Precision, int] = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1}
COARSEST_FIRST: tuple[Precision, ...] = ("int8", "bf16", "fp16", "fp32")
_NARROWEST_RANGE = 1e-12


@dataclass(frozen=True, eq=False)
class Quantiser:
    """The operands of a DequantizeLinear: a float is `(integer - zero_point) * scale`."""

    scale: Array
    zero_point: Array
    """Its dtype is that of the integers."""
    axis: int | None = None
    """That along which the scale varies, if it does."""
    integers: Array | None = None
    """A constant's."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """One serves every device of a plan."""

    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest number to be told apart, by value name. Each range includes 0."""
    own: Mapping[str, Quantiser] = field(default_factory=dict)
    """How a model that came quantised stored its values and weights, by name."""

    def threshold(self, value: str) -> float:
        """The magnitude that 127 stands for in symmetric int8. It is never 0."""
        low, high = self.ranges[value]
        return max(-low, high, _NARROWEST_RANGE)


UNCALIBRATED = Calibration()
