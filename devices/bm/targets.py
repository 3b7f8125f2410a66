"""The chips and precisions that the compiler builds for, and a roofline model of each."""

from dataclasses import dataclass

from partita.graph.errors import DeviceError
from partita.graph.ir import Graph, Node
from partita.graph.work import bytes_moved, multiply_adds

# A network's multiply-adds over the compiler's own estimate of its time: ResNet-18, or for bm1688 f16
# ResNet-50. bf16 is assumed to equal f16.
_MULTIPLY_ADDS_PER_S = {
    "bm1684": {"f32": 600e9},
    "bm1684x": {"f32": 830e9, "f16": 3100e9, "bf16": 3100e9},
    "bm1688": {"f32": 100e9, "f16": 640e9},
}
# Assumed. The compiler's estimate covers neither launches nor transfers.
_MEMORY_BYTES_PER_S = 40e9
_LINK_BYTES_PER_S = 3e9
_TRANSFER_S = 30e-6
LAUNCH_S = 150e-6


@dataclass(frozen=True)
class Target:
    chip: str = "bm1688"  # it simulates fastest
    precision: str = "f32"

    def __post_init__(self) -> None:
        if self.chip not in _MULTIPLY_ADDS_PER_S:
            raise DeviceError(f"Unknown chip {self.chip!r}. The chips are {', '.join(_MULTIPLY_ADDS_PER_S)}.")
        if self.precision not in (known := _MULTIPLY_ADDS_PER_S[self.chip]):
            raise DeviceError(f"{self.chip} has no precision {self.precision!r}. It has {', '.join(known)}.")

    def node_s(self, graph: Graph, node: Node) -> float:
        compute_s = multiply_adds(graph, node) / _MULTIPLY_ADDS_PER_S[self.chip][self.precision]
        nbytes = bytes_moved(graph, node) // (1 if self.precision == "f32" else 2)
        return max(compute_s, nbytes / _MEMORY_BYTES_PER_S)

    def __str__(self) -> str:
        return f"{self.chip} {self.precision}".upper()


def transfer_s(nbytes: int) -> float:
    return _TRANSFER_S + nbytes / _LINK_BYTES_PER_S
