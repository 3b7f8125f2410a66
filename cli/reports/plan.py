"""A plan as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text

from partita.cli.reports.tables import count, milliseconds, print_table
from partita.devices.hosted.timed_device import TimedDevice
from partita.graph.ir import format_shape
from partita.graph.partition.device import Device
from partita.graph.partition.explanation import Explanation, explain
from partita.graph.partition.plan import Plan
from partita.graph.partition.segment import Segment
from partita.viewer import verdicts, words
from partita.viewer.planned import Planned

_OPS_SHOWN = 4
_PROVISIONAL = "Some sizes are open, so this plan is provisional. Fix them with --shape."


def print_plans(console: Console, planned: Planned) -> None:
    """A pipeline's summary comes last, where a terminal leaves it in sight."""
    if planned.plain:
        print_plan(console, planned.plain)
        return
    for step, plan in planned.plans.items():
        console.rule(Text(f"Step {step}", style="bold"), align="left", style="dim")
        console.print(verdicts.STEP_MEANING, style="dim")
        print_plan(console, plan)
        console.print()
    console.rule(Text(f"Pipeline {planned.name}", style="bold"), align="left", style="dim")
    print_table(console, "Steps", ["step", "on", "runs", ">a frame", "devices", "precision"], _steps(planned))
    loads = ((name, milliseconds(load_s)) for name, load_s in planned.loads_s.items())
    print_table(console, "Load a frame", ["resource", ">modelled ms"], loads)
    console.print(
        f"\nModelled, not measured: {planned.predicted_fps:.1f} frames/s, limited by {planned.bottleneck}."
    )
    if planned.is_provisional:
        console.print(_PROVISIONAL, style="yellow")


def print_plan(console: Console, plan: Plan) -> None:
    graph, explanation, unit = plan.graph, explain(plan), words.rate_unit(plan)
    inputs = ", ".join(f"{name}={format_shape(graph.values[name].shape)}" for name in graph.inputs)
    size = f"{count(len(graph.nodes), 'node')} in {count(len(plan.segments), 'segment')}"
    console.print(f"{graph.name} ({inputs}): {size}, placed for {plan.request.objective}", style="bold")
    if graph.input_shapes is None:
        console.print(_PROVISIONAL, style="yellow")
    columns = ["id", "device", "precision", "nodes", "ops", ">modelled ms"]
    print_table(console, "Segments", columns, (_segment(plan, segment) for segment in plan.segments))
    _print_fallbacks(console, plan, explanation)
    print_table(console, "Conversions", ["value", "shape", "changes", ">modelled ms"], _conversions(plan))
    print_table(console, "Load a batch", ["resource", ">modelled ms", "costs are", "note"], _loads(plan))
    print_table(
        console,
        "Compared",
        ["placement", f">modelled {unit}", ">modelled latency ms", "note"],
        _rivals(plan, explanation),
    )
    if plan.budget:
        console.print(f"\n{verdicts.budget_summary(plan, plan.budget)}")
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


def _print_fallbacks(console: Console, plan: Plan, explanation: Explanation) -> None:
    for total in explanation.fallback_totals:
        rows = [
            (item.op, len(item.nodes), verdicts.reason(item), verdicts.price(plan, item))
            for item in explanation.fallbacks
            if item.device == total.device
        ]
        if len(rows) > 1:
            rows.append(("all", len(total.nodes), "", verdicts.price(plan, total)))
        title = f"Fallbacks: refused by {total.device}, and run on {' and '.join(total.homes)}"
        print_table(console, title, ["op", ">nodes", "because", ">if it ran them"], rows)
        console.print(verdicts.advice(plan, total))
    if explanation.fallbacks:
        console.print(f"\n{verdicts.FALLBACK_MEANING}", style="dim")


def _steps(planned: Planned) -> Iterator[Sequence[object]]:
    for name, step in planned.steps.items():
        if (plan := planned.plans.get(name)) is None:
            yield name, step.on or "frames", step.kind, "", "", ""
        else:
            where = ", ".join(plan.devices), words.precision(plan, plan.graph.nodes)
            yield name, step.on or "frames", plan.graph.name, f"{planned.rate(name):.3g}", *where


def _segment(plan: Plan, segment: Segment) -> Sequence[object]:
    nodes = segment.nodes
    names = nodes[0].name if len(nodes) == 1 else f"{nodes[0].name} .. {nodes[-1].name}"
    ops = [f"{number} {op}" for op, number in Counter(node.op for node in nodes).most_common()]
    if len(ops) > _OPS_SHOWN + 1:
        ops[_OPS_SHOWN:] = [f"{len(ops) - _OPS_SHOWN} more kinds"]
    where = words.homes(segment), words.precision(plan, nodes)
    return segment.name, *where, names, ", ".join(ops), milliseconds(segment.cost_s)


def _conversions(plan: Plan) -> Iterator[Sequence[object]]:
    for value, group in groupby(plan.conversions, key=lambda step: step.value):
        steps = list(group)
        changes = ", ".join(f"{step.kind} {step.change}" for step in steps)
        shape = format_shape(plan.graph.values[value].shape)
        yield value, shape, changes, milliseconds(sum(step.cost_s for step in steps))


def _loads(plan: Plan) -> Iterator[Sequence[object]]:
    for name, load_s in plan.loads_s.items():
        if (device := Planned.of(plan).devices.get(name)) is None:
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
        yield "this plan", f"{plan.predicted_fps:.1f}", milliseconds(plan.predicted_latency_s), ""
        for rival in explanation.rivals:
            figures = f"{rival.fps:.1f}", milliseconds(rival.latency_s)
            yield verdicts.rival_name(rival), *figures, verdicts.rival_note(plan, rival)
        yield "bound for this request", f"{explanation.bound_fps:.1f}", "", ""
