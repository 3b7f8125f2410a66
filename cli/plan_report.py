"""A plan as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console

from partita.cli.tables import count, milliseconds, print_table
from partita.graph.errors import listing
from partita.graph.ir import format_shape
from partita.graph.partition.plan import Plan
from partita.graph.partition.segment import Segment

_OPS_SHOWN = 4


def print_plan(console: Console, plan: Plan) -> None:
    graph = plan.graph
    inputs = ", ".join(f"{name}={format_shape(graph.values[name].shape)}" for name in graph.inputs)
    size = f"{count(len(graph.nodes), 'node')} in {count(len(plan.segments), 'segment')}"
    console.print(f"{graph.name} ({inputs}): {size}, placed for {plan.request.objective}", style="bold")
    if graph.input_shapes is None:
        console.print(
            "Some sizes are open, so this plan is provisional. Fix them with --shape.", style="yellow"
        )
    print_table(
        console, "Segments", ["id", "device", "nodes", "ops", ">modelled ms"], map(_segment, plan.segments)
    )
    print_table(console, "Conversions", ["value", "shape", "steps", ">modelled ms"], _conversions(plan))
    print_table(console, "Fallbacks", ["nodes", "run on", "refused by", "because"], _refusals(plan))
    print_table(console, "Load a batch", ["resource", ">modelled ms", "note"], _loads(plan))
    console.print(
        f"\nModelled, not measured: {plan.predicted_fps:.1f} frames/s, limited by {plan.bottleneck}; "
        f"{plan.predicted_latency_s * 1e3:.2f} ms for one frame alone."
    )


def _segment(segment: Segment) -> Sequence[object]:
    nodes = segment.nodes
    names = nodes[0].name if len(nodes) == 1 else f"{nodes[0].name} .. {nodes[-1].name}"
    ops = [f"{number} {op}" for op, number in Counter(node.op for node in nodes).most_common()]
    if len(ops) > _OPS_SHOWN + 1:
        ops[_OPS_SHOWN:] = [f"{len(ops) - _OPS_SHOWN} more kinds"]
    return segment.name, segment.device, names, ", ".join(ops), milliseconds(segment.cost_s)


def _conversions(plan: Plan) -> Iterator[Sequence[object]]:
    for value, group in groupby(plan.conversions, key=lambda step: step.value):
        steps = list(group)
        changes = ", ".join(f"{step.kind} {step.change}" for step in steps)
        shape = format_shape(plan.graph.values[value].shape)
        yield value, shape, changes, milliseconds(sum(step.cost_s for step in steps))


def _refusals(plan: Plan) -> Iterator[Sequence[object]]:
    alike: dict[tuple[str, str, str], list[str]] = {}
    for node, reasons in plan.refusals.items():
        for device, reason in reasons.items():
            alike.setdefault((plan.placement[node], device, reason), []).append(node)
    return ((listing(nodes, 3), *rest) for rest, nodes in alike.items())


def _loads(plan: Plan) -> Iterator[Sequence[object]]:
    for name, load_s in plan.loads_s.items():
        if name not in plan.devices:
            note = "conversions, and the devices that share its cores"
        else:
            note = f"simulated: {simulation}" if (simulation := plan.devices[name].simulation) else ""
        yield name, milliseconds(load_s), note
