"""`partita bench`."""

from typing import Annotated

import typer

from partita.cli.console import console
from partita.cli.options.model import ModelOptions


def bench(
    options: ModelOptions,
    source: Annotated[
        str | None, typer.Argument(metavar="[INPUT]", help="Decode this too. Default: made-up tensors.")
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", min=0, help="How long to time each row.")] = 3.0,
) -> None:
    """Time a model: serial, pipelined, and on each device alone."""
    from partita.cli.reports.bench import print_timings
    from partita.video import bench as timing
    from partita.video.frame_time import frame_s
    from partita.video.samples import sampling_job

    if source is None:
        plan = options.partition(options.load())
        batches = timing.made_up_batches(plan.graph)
    else:
        job = sampling_job(options.load(), source, options.settings)
        plan, batches = options.partition(job.graph, frame_s(job)), timing.looped_batches(job)
    print_timings(console(stderr=False), list(timing.bench(plan, batches, seconds)))
