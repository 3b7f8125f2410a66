"""A plan as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console

from partita.cli.reports.tables import count, milliseconds, print_table
from partita.devices.hosted.timed_device import TimedDevice
from partita.graph.ir import format_shape
from partita.graph.partition.device import Device
from partita.graph.partition.explanation import Explanation, Fallback, explain
from partita.graph.partition.plan import BudgetOutcome, Plan
from partita.graph.partition.segment import Segment
from partita.support.errors import listing
from partita.viewer.words import homes, rate_unit

_OPS_SHOWN = 4
_REASONS_SHOWN = 3
_FALLBACK_COLUMNS = ["nodes", "run on", "refused by", "because", ">crossings"]


def print_plan(console: Console, plan: Plan) -> None:
    graph, explanation, unit = plan.graph, explain(plan), rate_unit(plan)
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
    print_table(
        console, "Fallbacks", [*_FALLBACK_COLUMNS, f">{unit} without"], map(_fallback, explanation.fallbacks)
    )
    print_table(console, "Load a batch", ["resource", ">modelled ms", "costs are", "note"], _loads(plan))
    print_table(
        console,
        "Compared",
        ["placement", f">modelled {unit}", ">modelled ms alone"],
        _rivals(plan, explanation),
    )
    console.print(
        f"\nModelled, not measured: {plan.predicted_fps:.1f} {unit}, limited by {plan.bottleneck}; "
        f"{plan.predicted_latency_s * 1e3:.2f} ms for one {'frame' if unit == 'frames/s' else 'batch'} alone."
    )
    faster = [rival.name for rival in explanation.rivals[1:] if rival.fps > 1.01 * plan.predicted_fps]
    if faster and plan.request.objective == "throughput" and (plan.request.pins or plan.request.fallback):
        console.print(
            f"{' and '.join(faster)} alone would be faster, but that ignores pins and gives the CPU all that "
            "it refuses. To allow such a plan, list cpu among the devices and drop the pins.",
            style="yellow",
        )


def budget_summary(plan: Plan, budget: BudgetOutcome) -> str:
    met = (
        f"The budget of cosine {budget.min_cosine:g} is met: measured {budget.cosine:.4f} on the worst sample"
    )
    if not budget.moved:
        return f"{met}, with no node moved."
    return (
        f"{met}, up from {budget.cosine_before:.4f}. That moved {count(len(budget.moved), 'node')} "
        f"({listing(budget.moved, 3)}), and took the modelled {rate_unit(plan)} from {budget.fps_before:.1f} "
        f"to {plan.predicted_fps:.1f}."
    )


def _segment(segment: Segment) -> Sequence[object]:
    nodes = segment.nodes
    names = nodes[0].name if len(nodes) == 1 else f"{nodes[0].name} .. {nodes[-1].name}"
    ops = [f"{number} {op}" for op, number in Counter(node.op for node in nodes).most_common()]
    if len(ops) > _OPS_SHOWN + 1:
        ops[_OPS_SHOWN:] = [f"{len(ops) - _OPS_SHOWN} more kinds"]
    return segment.name, homes(segment), names, ", ".join(ops), milliseconds(segment.cost_s)


def _conversions(plan: Plan) -> Iterator[Sequence[object]]:
    for value, group in groupby(plan.conversions, key=lambda step: step.value):
        steps = list(group)
        changes = ", ".join(f"{step.kind} {step.change}" for step in steps)
        shape = format_shape(plan.graph.values[value].shape)
        yield value, shape, changes, milliseconds(sum(step.cost_s for step in steps))


def _fallback(item: Fallback) -> Sequence[object]:
    nodes = listing(item.nodes, 2) + (f", in {item.places} places" if item.places > 1 else "")
    reasons = [*item.reasons[:_REASONS_SHOWN], *["..."] * (len(item.reasons) > _REASONS_SHOWN)]
    fps = "" if item.fps_without is None else f"{item.fps_without:.1f}"
    return nodes, ", ".join(item.homes), item.device, "; ".join(reasons), item.crossings, fps


def _loads(plan: Plan) -> Iterator[Sequence[object]]:
    for name, load_s in plan.loads_s.items():
        if (device := plan.devices.get(name)) is None:
            basis, note = "modelled", "conversions, scheduling, and the devices that share its cores"
        else:
            basis, note = plan.cost_basis(name), _note(device)
        yield name, milliseconds(load_s), basis, note


def _note(device: Device) -> str:
    if isinstance(device, TimedDevice) and device.rewrites:
        return f"rewrites: {', '.join(device.rewrites)}"
    return f"simulated: {device.simulation}" if device.simulation else ""


def _rivals(plan: Plan, explanation: Explanation) -> Iterator[Sequence[object]]:
    if explanation.rivals:
        yield "this plan", f"{plan.predicted_fps:.1f}", milliseconds(plan.predicted_latency_s)
        for rival in explanation.rivals:
            name = "by priority" if rival is explanation.rivals[0] else f"{rival.name} alone"
            yield name, f"{rival.fps:.1f}", milliseconds(rival.latency_s)
        yield "bound for this request", f"{explanation.bound_fps:.1f}", ""
