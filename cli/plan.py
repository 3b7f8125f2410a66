"""`partita plan`."""

from partita.cli.console import console
from partita.cli.options import ModelOptions


def plan(options: ModelOptions) -> None:
    """Show where each part of a model would run, and why."""
    from partita.cli.plan_report import print_plan

    print_plan(console(stderr=False), options.partition(options.load()))
