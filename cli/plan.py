"""`partita plan`."""

from partita.cli.console import console
from partita.cli.options import (
    Devices,
    Fallback,
    Goal,
    Model,
    Objective,
    Pins,
    Shapes,
    load_graph,
    plan_graph,
)


def plan(
    model: Model,
    devices: Devices = "cpu",
    objective: Goal = Objective.THROUGHPUT,
    pin: Pins = None,
    shape: Shapes = None,
    fallback: Fallback = True,
) -> None:
    """Show where each part of a model would run, and why."""
    from partita.cli.plan_report import print_plan

    print_plan(console(stderr=False), plan_graph(load_graph(model, shape), devices, objective, pin, fallback))
