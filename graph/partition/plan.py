"""A plan: segments, the conversions between them, and what the cost model expects of both."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from partita.graph.ir import Graph, add_value_edge, unique_name
from partita.graph.partition.conversions import Conversion
from partita.graph.partition.device import Device
from partita.graph.partition.request import Request
from partita.graph.partition.segment import HOST, Format, Segment


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """Where each node runs. All its times are modelled."""

    request: Request
    graph: Graph
    """The request's graph, with the shapes that this plan was made for."""
    segments: tuple[Segment, ...]
    conversions: tuple[Conversion, ...]
    refusals: Mapping[str, Mapping[str, str]]
    """Why devices would not take a node: reasons by node name, then device name."""
    devices: Mapping[str, Device]
    """Those that have a segment, by name, in the order of the request."""

    @cached_property
    def placement(self) -> Mapping[str, str]:
        """Each node's device, by name."""
        return {node.name: segment.device for segment in self.segments for node in segment.nodes}

    @cached_property
    def loads_s(self) -> Mapping[str, float]:
        """Seconds a batch for one lane of each device, and for "host": conversions and all that shares it."""
        totals = dict.fromkeys((*self.devices, HOST.memory), 0.0)
        for segment in self.segments:
            totals[segment.device] += segment.cost_s
        for conversion in self.conversions:
            totals[conversion.payer] += conversion.cost_s
        for name, device in self.devices.items():
            totals[HOST.memory] += totals[name] if device.shares_host else 0.0
            totals[name] /= device.lanes
        return totals

    @property
    def bottleneck(self) -> str:
        return max(self.loads_s, key=self.loads_s.__getitem__)

    @property
    def predicted_fps(self) -> float:
        """Batches a second with the pipeline full."""
        period_s = self.loads_s[self.bottleneck]
        return 1 / period_s if period_s else math.inf

    @cached_property
    def predicted_latency_s(self) -> float:
        """The time of one batch alone, with each lane running one segment at a time."""
        steps = {(item.value, item.target): item for item in self.conversions}
        made_s: dict[str, float] = {}

        def ready_s(value: str, port: Format) -> float:
            time_s = made_s.get(value, 0.0)
            while step := steps.get((value, port)):
                time_s, port = time_s + step.cost_s, step.source
            return time_s

        free_s = {name: [0.0] * device.lanes for name, device in self.devices.items()}
        for segment in self.segments:
            lanes = free_s[segment.device]
            lanes.sort()
            lanes[0] = segment.cost_s + max([lanes[0], *(ready_s(*port) for port in segment.inputs.items())])
            made_s.update(dict.fromkeys(segment.outputs, lanes[0]))
        return max(ready_s(name, HOST) for name in self.graph.outputs)

    @cached_property
    def dag(self) -> "nx.DiGraph[str]":
        """The nodes by name, with "node", "device" and "segment", and between them each "conversion"."""
        dag: nx.DiGraph[str] = nx.DiGraph()
        holders: dict[tuple[str, Format], str] = {}
        for segment in self.segments:
            for node in segment.nodes:
                dag.add_node(node.name, node=node, device=segment.device, segment=segment.name)
            holders.update((port, self.graph.producers[port[0]].name) for port in segment.outputs.items())
        taken = set(dag)
        for step in self.conversions:
            name = holders[step.value, step.target] = unique_name(step.name, taken)
            dag.add_node(name, conversion=step, device=step.payer)
            if (step.value, step.source) in holders:
                add_value_edge(dag, holders[step.value, step.source], name, step.value)
        for segment in self.segments:
            for node in segment.nodes:
                for value in self.graph.variables(node):
                    if value not in segment.inputs:
                        add_value_edge(dag, self.graph.producers[value].name, node.name, value)
                    elif (value, segment.inputs[value]) in holders:
                        add_value_edge(dag, holders[value, segment.inputs[value]], node.name, value)
        return dag

    def __repr__(self) -> str:
        return (
            f"<Plan of {self.graph.name!r}: {len(self.segments)} segment(s) on {', '.join(self.devices)}; "
            f"{self.predicted_fps:.1f} batches/s modelled>"
        )
