"""A benchmark's timings as text."""

from collections.abc import Sequence

from rich.console import Console

from partita.cli.reports.tables import milliseconds, print_table
from partita.video.bench import SOURCE, Timing
from partita.viewer.words import rate_unit


def print_timings(console: Console, timings: Sequence[Timing]) -> None:
    serial, pipelined, *_ = timings
    unit = rate_unit(pipelined.plan)
    columns = ["run", f">measured {unit}", ">of serial", f">modelled {unit}", "devices"]
    rows = [
        (
            item.name,
            f"{item.fps:.1f}",
            f"{item.fps / serial.fps:.2f}x",
            "" if item is serial else f"{item.plan.predicted_fps:.1f}",
            ", ".join(item.plan.devices),
        )
        for item in timings
    ]
    print_table(console, f"{pipelined.plan.graph.name} on this machine", columns, rows)
    work = [
        (_named(name), milliseconds(x), f"{x * pipelined.fps:.0%}") for name, x in pipelined.work_s.items()
    ]
    print_table(console, "Pipelined, for each batch", ["resource", ">measured ms", ">busy"], work)
    console.print(f"\nThe measured bottleneck is {_named(pipelined.bottleneck)}.", style="bold")
    simulated = {name: None for item in timings for name, d in item.plan.devices.items() if d.simulation}
    if simulated:
        console.print(
            f"The measured times include simulating {' and '.join(simulated)}, and say nothing of the "
            "hardware. Only the modelled ones stand for that."
        )


def _named(resource: str) -> str:
    if resource == SOURCE:
        return "reading the input"
    return f"staging for {resource.removesuffix(' host')}" if resource.endswith(" host") else resource
