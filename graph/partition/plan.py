"""A plan: segments, the conversions between them, and what the cost model expects of both."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import networkx as nx

from partita.graph.ir import Graph, add_value_edge, unique_name
from partita.graph.partition.conversions import Conversion
from partita.graph.partition.device import Device, Offer
from partita.graph.partition.request import Kept, Request
from partita.graph.partition.segment import HOST, Format, Segment


@dataclass(frozen=True)
class BudgetOutcome:
    """What holding an accuracy budget took."""

    min_cosine: float
    cosine: float
    """The lowest of any output on any sample, as measured with the plan."""
    cosine_before: float
    fps_before: float
    moved: tuple[str, ...]
    """The nodes that are kept off a less precise device."""


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """Where each node runs. All its times are predictions."""

    request: Request
    graph: Graph
    """The request's graph, with the shapes that this plan was made for."""
    segments: tuple[Segment, ...]
    conversions: tuple[Conversion, ...]
    refusals: Mapping[str, Mapping[str, str]]
    """Why devices would not take a node: reasons by node name, then device name."""
    devices: Mapping[str, Device]
    """Those that have a segment, by name, in the order of the request."""
    offers: Mapping[str, Offer]
    """What each device of the request offered, by name."""
    eager: bool
    """Whether segments also end where another device waits for one of their values."""
    budget: BudgetOutcome | None = None
    draw_svg: ClassVar[Callable[["Plan"], str | None]] = lambda _: None
    """What a notebook shows. The layer that knows the viewer sets it."""

    @property
    def kept(self) -> Kept:
        return Kept({group.names: s.homes for s in self.segments for group in s.groups}, self.eager)

    def cost_basis(self, device: str) -> str:
        """Where a device's costs come from. It starts with "measured" or "modelled"."""
        if self.offers[device].measured:
            return "measured on this machine"
        return next((d.cost_basis for d in self.request.all_devices if d.name == device), Device.cost_basis)

    @cached_property
    def placement(self) -> Mapping[str, str]:
        """Each node's device, by name."""
        return {node.name: segment.device for segment in self.segments for node in segment.nodes}

    @cached_property
    def loads_s(self) -> Mapping[str, float]:
        """Seconds a batch for one lane of each device, and for "host".

        The host's load is the larger of what its cores do together, and of what its threads do in turn.
        """
        loads_s, host = dict.fromkeys(self.devices, 0.0), self.request.host
        carriers = {(name, s.device): s for s in self.segments for name in (*s.inputs, *s.outputs)}
        transfers = [step for step in self.conversions if step.kind == "transfer"]
        work = [(segment, segment.cost_s) for segment in self.segments]
        for segment, cost_s in (*work, *((carriers[x.value, x.payer], x.cost_s) for x in transfers)):
            for name in segment.homes:
                loads_s[name] += cost_s / len(segment.replicas)
        converting_s = sum(step.cost_s for step in self.conversions if step.kind != "transfer")
        sharing_s = sum(loads_s[name] for name, device in self.devices.items() if device.shares_host)
        loads_s[HOST.memory] = max(
            sharing_s + (converting_s + host.frame_s) / host.cores,
            converting_s + len(self.segments) * host.segment_s,
            host.frame_s,
        )
        return loads_s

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
        """The time of one batch alone, with each device running one segment at a time."""
        steps = {(item.value, item.target): item for item in self.conversions}
        made_s: dict[str, float] = {}

        def ready_s(value: str, port: Format) -> float:
            time_s = made_s.get(value, 0.0)
            while step := steps.get((value, port)):
                time_s, port = time_s + step.cost_s, step.source
            return time_s

        free_s = dict.fromkeys(self.devices, 0.0)
        for segment in self.segments:
            start_s = max([free_s[segment.device], *(ready_s(*port) for port in segment.inputs.items())])
            free_s[segment.device] = start_s + segment.cost_s
            made_s.update(dict.fromkeys(segment.outputs, free_s[segment.device]))
        return max(ready_s(name, HOST) for name in self.graph.outputs)

    @property
    def overrun(self) -> str | None:
        """How the plan misses the request's bound on latency, if it does."""
        bound_s = self.request.max_latency_s
        if bound_s is None or round(self.predicted_latency_s - bound_s, 12) <= 0:
            return None
        return (
            f"The best plan found would take {self.predicted_latency_s * 1e3:.4g} ms for one batch, "
            f"over the bound of {bound_s * 1e3:.4g} ms"
        )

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

    def _repr_svg_(self) -> str | None:
        return Plan.draw_svg(self)

    def __repr__(self) -> str:
        return (
            f"<Plan of {self.graph.name!r}: {len(self.segments)} segment(s) on {', '.join(self.devices)}; "
            f"{self.predicted_fps:.1f} batches/s modelled>"
        )
