"""What every picture of a plan holds: its boxes, and the links between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Literal

from partita.graph.ir import Value
from partita.graph.partition.cutting.conversions import Conversion
from partita.graph.partition.cutting.stages import Copy, records
from partita.graph.partition.plan import Plan
from partita.graph.partition.segment import HOST, Format, Group, Segment
from partita.viewer import words
from partita.viewer.planned import Planned

# Okabe and Ito's palette, whose colours stay apart under each common kind of colour blindness.
_PALETTE = ("#e69f00", "#2b8fd6", "#cc79a7", "#d55e00", "#56b4e9", "#c9b800")
_HOST_COLOUR = "#009e73"

Kind = Literal[
    "input", "output", "step", "rule", "segment", "conversion", "transfer", "group", "port", "label"
]
"""A rule is a pipeline's step that has no model."""


@dataclass(frozen=True)
class Box:
    kind: Kind
    title: str
    note: str = ""
    subject: Segment | Group | Value | list[Conversion] | None = None
    stage: str | None = None
    """The name of the stage that it stands for. A transfer alone is part of a segment's stage."""


@dataclass(frozen=True)
class Link:
    source: int
    target: int
    value: Value
    port: Format = HOST


@dataclass
class Diagram:
    """Boxes are known by their position, and each comes after those that link to it."""

    boxes: list[Box] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)

    def add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1


def colours(planned: Planned) -> Mapping[str, str]:
    """The first device that shares the host has the same colour in every plan."""
    devices, others = planned.devices.values(), cycle(_PALETTE)
    host = next((device for device in devices if device.shares_host), None)
    return {device.name: _HOST_COLOUR if device is host else next(others) for device in devices}


def step_tree(planned: Planned) -> tuple[list[Box], list[tuple[int, int]]]:
    """A pipeline's steps under its frames, each with a label for what it takes, and their links."""
    boxes, links, places = [Box("input", "frames")], list[tuple[int, int]](), dict[str, int]()
    for name, step in planned.steps.items():
        source, plan = places[step.on] if step.on else 0, planned.plans.get(name)
        if step.on:
            links.append((source, source := len(boxes)))
            boxes.append(Box("label", "a crop of each detection" if plan else "detections"))
        places[name] = len(boxes)
        links.append((source, len(boxes)))
        if plan:
            note = f"{plan.graph.name} · {words.precision(plan, plan.graph.nodes)}"
            boxes.append(Box("step", name, note))
        else:
            boxes.append(Box("rule", name, step.kind))
    return boxes, links


def overview(plan: Plan) -> Diagram:
    """The plan's stages. A transfer shares the box of the conversion beside it, unless the way forks."""
    graph, diagram, stages = plan.graph, Diagram(), records(plan.stages)
    readers = Counter(copy for stage in stages for copy in stage.reads)
    readers.update((name, HOST) for name in graph.outputs)
    holders: dict[Copy, int] = {}
    # Conversions not yet drawn, by the copy that they make: the box that they start at, and their stage.
    pending: dict[Copy, tuple[int, list[Conversion], str | None]] = {}

    def extend(chain: Sequence[Conversion], stage: str | None = None) -> None:
        source, target = (chain[0].value, chain[0].source), (chain[0].value, chain[-1].target)
        if source in pending and readers[source] == 1 and not (stage and pending[source][2]):
            start, earlier, named = pending.pop(source)
            pending[target] = start, [*earlier, *chain], stage or named
        else:
            pending[target] = holder(source), [*chain], stage

    def holder(copy: Copy) -> int:
        if copy not in pending:
            return holders[copy]
        (start, chain, stage), value = pending.pop(copy), graph.values[copy[0]]
        index = diagram.add(replace(_conversion(value, chain), stage=stage))
        diagram.links.append(Link(start, index, value, chain[0].source))
        holders.setdefault(copy, index)
        return index

    def add(box: Box, inputs: Mapping[str, Format]) -> int:
        sources = [(holder((name, port)), graph.values[name], port) for name, port in inputs.items()]
        index = diagram.add(box)
        diagram.links += [Link(source, index, value, port) for source, value, port in sources]
        return index

    for name in graph.inputs:
        holders[name, HOST] = diagram.add(Box("input", name, subject=graph.values[name]))
    for stage in stages:
        if (segment := stage.segment) is None:
            extend(stage.conversions, stage.name)
            continue
        for upload in (x for x in stage.conversions if x.value in segment.inputs):
            extend([upload])
        box = Box("segment", words.homes(segment), words.ops(segment), segment, stage.name)
        holders.update(dict.fromkeys(segment.outputs.items(), add(box, segment.inputs)))
        for download in (x for x in stage.conversions if x.value in segment.outputs):
            extend([download])
    for name in graph.outputs:
        add(Box("output", name, subject=graph.values[name]), {} if name in graph.constants else {name: HOST})
    return diagram


def interior(segment: Segment) -> Diagram:
    """A segment's groups, between a port for each of its inputs and outputs.

    A calibrated value that enters or leaves int8 there passes a conversion, which its readers share.
    """
    graph, diagram = segment.model, Diagram()
    holders = {name: diagram.add(Box("port", name)) for name in segment.inputs}
    made_in = {name: port.precision for name, port in segment.inputs.items()}
    converted: dict[str, int] = {}

    def holder(name: str, wanted: str) -> int:
        value, is_int8 = graph.values[name], made_in[name] == "int8"
        if is_int8 == (wanted == "int8") or not (value.is_float32 and segment.calibration.ranges):
            return holders[name]
        if name not in converted:
            box = Box("conversion", f"{made_in[name]} to {wanted}", _verb(made_in[name], wanted), value)
            converted[name] = diagram.add(box)
            diagram.links.append(Link(holders[name], converted[name], value))
        return converted[name]

    def add(box: Box, wanted: Mapping[str, str]) -> int:
        sources = {name: holder(name, precision) for name, precision in wanted.items()}
        index = diagram.add(box)
        diagram.links += [Link(source, index, graph.values[name]) for name, source in sources.items()]
        return index

    for group in segment.groups:
        first, last = group.nodes[0], group.nodes[-1]
        box = Box("group", " + ".join(node.op for node in group.nodes), first.name, group)
        index = add(box, dict.fromkeys(graph.variables(first), group.precision))
        holders.update(dict.fromkeys(last.writes, index))
        made_in.update(dict.fromkeys(last.writes, group.precision))
    for name, port in segment.outputs.items():
        add(Box("port", name), {name: port.precision})
    return diagram


def with_labels(diagram: Diagram) -> Diagram:
    """A value's label is a box on its way, so that the layout leaves room for it. A transfer changes none."""
    labelled, labels = Diagram(), dict[tuple[int, str], int]()
    leaving: list[dict[str, Box]] = [{} for _ in diagram.boxes]
    for link in diagram.links:
        if diagram.boxes[link.source].kind != "transfer":
            leaving[link.source][link.value.name] = Box("label", words.tensor(link.value, link.port))
    places = []
    for index, box in enumerate(diagram.boxes):
        places.append(labelled.add(box))
        labels.update({(index, name): labelled.add(label) for name, label in leaving[index].items()})
    for link in diagram.links:
        source = places[link.source]
        if (label := labels.get((link.source, link.value.name))) is not None:
            labelled.links.append(replace(link, source=source, target=label))
            source = label
        labelled.links.append(replace(link, source=source, target=places[link.target]))
    return labelled


def _conversion(value: Value, chain: list[Conversion]) -> Box:
    source, target = chain[0].source, chain[-1].target
    before, after = words.storage(value, source), words.storage(value, target)
    way = f"{source.memory} to {target.memory}" if source.memory != target.memory else "on the host"
    if before == after:
        return Box("transfer", f"copy {way}", subject=chain)
    note = ", ".join(filter(None, (_verb(source.precision, target.precision), way)))
    return Box("conversion", f"{before} to {after}", note, chain)


def _verb(source: str, target: str) -> str:
    if (source == "int8") == (target == "int8"):
        return ""
    return "quantise" if target == "int8" else "dequantise"
