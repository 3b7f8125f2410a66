"""The CPU, which takes every op."""

import math
from collections.abc import Mapping
from dataclasses import replace

from partita.devices.cpu.cores import usable_cores
from partita.devices.cpu.costs import measured_s, modelled_s, timed_part, whole_model_s
from partita.graph.evaluate import Session
from partita.graph.ir import Array, Graph
from partita.graph.partition.device import Device, Executable, Offer
from partita.graph.partition.segment import Group, Segment

_SHORTEST_TUNED_S = 1e-3  # below this the scheduler's own time decides, which more lanes do not shorten
_MOST_LANES = 8
_MOST_WEIGHT_BYTES = 1 << 30  # over all lanes


class CpuDevice(Device):
    """Its lanes share the cores out evenly."""

    name = "cpu"
    shares_host = True
    any_layout = True
    launch_s = 30e-6
    cost_basis = "modelled, from assumed figures"

    def __init__(self, lanes: int = 1) -> None:
        self.lanes, self.threads = lanes, max(1, usable_cores() // lanes)

    def offer(self, graph: Graph) -> Offer:
        return Offer([Group((node,), self.lanes * modelled_s(graph, node)) for node in graph.nodes])

    def measure(self, graph: Graph, offer: Offer) -> Offer:
        if (costs_s := measured_s(graph, self.lanes, self.threads)) is None:
            return offer
        return Offer([Group((node,), x) for node, x in zip(graph.nodes, costs_s, strict=True)], measured=True)

    def compile(self, segment: Segment) -> Executable:
        return HostExecutable(segment.graph, threads=self.threads)


def tuned_cpus(graph: Graph) -> tuple[CpuDevice, CpuDevice]:
    """The split of the cores that measures the most batches a second, and the one that is done soonest."""
    cores, weight_bytes = usable_cores(), sum(array.nbytes for array in graph.constants.values())
    most = min(cores, _MOST_LANES, _MOST_WEIGHT_BYTES // max(1, weight_bytes))
    single, part = CpuDevice(), timed_part(graph)
    if sum(modelled_s(part, node) for node in part.nodes) < _SHORTEST_TUNED_S or most < 2:
        return single, single
    splits = [single, *(CpuDevice(lanes) for lanes in range(2, most + 1) if cores % lanes == 0)]
    times_s = {cpu: whole_model_s(part, cpu.lanes, cpu.threads) or math.inf for cpu in splits}
    return min(splits, key=lambda cpu: times_s[cpu] / cpu.lanes), min(splits, key=times_s.__getitem__)


class HostExecutable(Executable):
    """Computes a graph on onnxruntime."""

    def __init__(self, graph: Graph, *, threads: int = 1) -> None:
        # onnxruntime would copy an input that only passes through, as a cancelled transpose's does.
        passes = {
            node.inputs[0]: node.outputs[0]
            for node in graph.nodes
            if node.op == "Identity" and node.inputs[0] in graph.inputs and node.outputs[0] in graph.outputs
        }
        self._passed = {output: name for name, output in passes.items() if graph.values[name].is_float32}
        computed = tuple(name for name in graph.outputs if name not in self._passed)
        self._session = Session(replace(graph, outputs=computed), threads=threads) if computed else None

    def dispatch(self, prepared: Mapping[str, Array]) -> Mapping[str, Array]:
        outputs = self._session.run(prepared) if self._session else {}
        return outputs | {output: prepared[name] for output, name in self._passed.items()}
