"""The CPU, which takes every op."""

import os
from collections.abc import Mapping
from dataclasses import replace

from partita.graph.evaluate import Session
from partita.graph.ir import Array, Graph, Node
from partita.graph.partition.device import Device, Executable, Offer
from partita.graph.partition.segment import Group, Segment
from partita.graph.work import bytes_moved, multiply_adds

# Assumed figures for a small edge host with all its cores at work. They are the same on every
# machine, so that a plan made on a laptop is the one that the board would make.
_MULTIPLY_ADDS_PER_S = 40e9
_BYTES_PER_S = 16e9
_NODE_S = 2e-6


class CpuDevice(Device):
    name = "cpu"
    shares_host = True
    any_layout = True
    launch_s = 30e-6

    def offer(self, graph: Graph) -> Offer:
        return Offer([Group((node,), _cost_s(graph, node)) for node in graph.nodes])

    def compile(self, segment: Segment) -> Executable:
        return HostExecutable(segment.graph, threads=usable_cores())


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


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cost_s(graph: Graph, node: Node) -> float:
    compute_s = multiply_adds(graph, node) / _MULTIPLY_ADDS_PER_S
    return _NODE_S + max(compute_s, bytes_moved(graph, node) / _BYTES_PER_S)
