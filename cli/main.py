"""The command's entry point."""

import os
import signal
import sys

import typer

from partita.cli.commands import bench, cache, check, devices, plan, run, setup, view
from partita.cli.console import Exit, log_to_stderr, say
from partita.cli.demo import command as demo
from partita.cli.options.groups import with_option_groups
from partita.support.errors import PartitaError

app = typer.Typer(
    help="Run one neural network across an FPGA, a TPU and the CPU at once, and stream video through it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    run.run,
    plan.plan,
    view.view,
    check.check,
    bench.bench,
    devices.devices,
    setup.setup,
    cache.cache,
):
    app.command()(with_option_groups(command))


def main() -> None:
    try:
        _run()
    except SystemExit as end:
        lanes = sys.modules.get("partita.scheduler.lanes")
        if lanes and lanes.any_abandoned():  # Python's own exit would wait for the call, or crash under it
            _drop_unwritable_stdout()
            os._exit(int(end.code or 0))
        raise


def _run() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as tidily as on Ctrl-C
    log_to_stderr()
    try:
        app(prog_name="partita")
    except (PartitaError, OSError) as error:
        say(f"error: {error}", "red")
        _drop_unwritable_stdout()
        sys.exit(Exit.FAILED)


def _drop_unwritable_stdout() -> None:
    """Or Python would try to flush it again at exit, and print a second complaint."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
