"""The steps that take a value from its producer's format to each consumer's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from partita.graph.ir import Graph, Value
from partita.graph.partition.device import Device
from partita.graph.partition.segment import HOST, Format, Segment

# Assumed figures for one host core: bytes read and written, and the fixed cost of a call.
_HOST_BYTES_PER_S = 8e9
_HOST_CALL_S = 15e-6

Kind = Literal["layout", "precision", "transfer"]


@dataclass(frozen=True)
class Conversion:
    """One change of one value's format. All who need the result share it."""

    kind: Kind
    value: str
    source: Format
    target: Format
    cost_s: float

    @property
    def name(self) -> str:
        return f"{self.value} as {self.target}"

    @property
    def payer(self) -> str:
        """Whose time it takes: a transfer the device's, anything else the host's."""
        return _payer(self.source, self.target)

    @property
    def change(self) -> str:
        """Such as "NCHW to NHWC"."""
        part = "memory" if self.kind == "transfer" else self.kind
        return f"{getattr(self.source, part)} to {getattr(self.target, part)}"


def insert_conversions(
    graph: Graph, segments: Sequence[Segment], devices: Mapping[str, Device]
) -> tuple[Conversion, ...]:
    """One conversion for each (value, format) on the way to a consumer, each after the one it reads."""
    made = {name: port for segment in segments for name, port in segment.outputs.items()}
    wanted = [port for segment in segments for port in segment.inputs.items()]
    wanted += [(name, HOST) for name in graph.outputs]
    found: dict[tuple[str, Format], Conversion] = {}
    for name, target in wanted:
        for step in route(graph.values[name], made.get(name, HOST), target, devices):
            found.setdefault((name, step.target), step)
    return tuple(found.values())


def route(
    value: Value, source: Format, target: Format, devices: Mapping[str, Device]
) -> Iterator[Conversion]:
    """Formats change on the host. The layout changes while the value is narrow, to move fewer bytes."""
    while source != target:
        kind, step = _next_step(source, target)
        before, after = stored_bytes(value, source), stored_bytes(value, step)
        if kind == "transfer":
            cost_s = devices[_payer(source, step)].transfer_s(before)
        else:
            cost_s = _HOST_CALL_S + (before + after) / _HOST_BYTES_PER_S
        yield Conversion(kind, value.name, source, step, cost_s)
        source = step


def stored_bytes(value: Value, stored_as: Format) -> int:
    return value.nbytes // 2 if stored_as.precision == "fp16" else value.nbytes


def _payer(source: Format, target: Format) -> str:
    return source.memory if target.memory == HOST.memory else target.memory


def _next_step(now: Format, target: Format) -> tuple[Kind, Format]:
    if now.memory != HOST.memory:
        return "transfer", replace(now, memory=HOST.memory)
    if now.precision != target.precision and (target.precision == "fp16" or now.layout == target.layout):
        return "precision", replace(now, precision=target.precision)
    if now.layout != target.layout:
        return "layout", replace(now, layout=target.layout)
    return "transfer", target
