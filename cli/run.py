"""`partita run`."""

from pathlib import Path
from typing import Annotated

import typer

from partita.cli.console import Exit, say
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


def run(
    model: Model,
    inputs: Annotated[list[Path], typer.Argument(help="Video files.", readable=False)],
    out: Annotated[
        list[Path] | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help="A .jsonl, .mp4 or .npz file. Default: records on stdout."
        ),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="T", help="classify, heatmap or raw. Default: by the outputs' shapes."),
    ] = None,
    frames: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop each input after N frames.")
    ] = None,
    devices: Devices = "cpu",
    objective: Goal = Objective.THROUGHPUT,
    pin: Pins = None,
    shape: Shapes = None,
    fallback: Fallback = True,
    mean: Annotated[
        str | None,
        typer.Option(metavar="A[,B,C]", help="Taken from pixels of 0 to 255. Default: by the task."),
    ] = None,
    std: Annotated[
        str | None, typer.Option(metavar="A[,B,C]", help="What pixels are then divided by.")
    ] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="Feed the channels as blue, green, red.")] = False,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names, one a line.")] = None,
    top_k: Annotated[int, typer.Option(metavar="K", min=1, help="How many classes to report.")] = 5,
    threshold: Annotated[float, typer.Option(metavar="SCORE", help="The lowest score of a box.")] = 0.4,
) -> None:
    """Stream videos through a model."""
    from partita.cli.run_report import run_with_progress
    from partita.video.job import Job, Settings
    from partita.video.sinks import STDOUT, destinations
    from partita.video.tasks import TASKS
    from partita.video.tasks.task import TaskOptions, read_labels

    if task not in (None, *TASKS):
        raise typer.BadParameter(f"{task!r} is not one of {', '.join(TASKS)}.", param_hint="--task")
    options = TaskOptions(read_labels(labels) if labels else (), top_k, threshold)
    settings = Settings(task, options, _numbers(mean, "--mean"), _numbers(std, "--std"), bgr, frames)
    if settings.std and 0 < max(settings.std) < 1:
        say(
            "--mean and --std apply to pixels of 0 to 255. If yours are for 0 to 1, multiply by 255.",
            "yellow",
        )
    places = destinations(out or [STDOUT], len(inputs), protected=[model, *inputs])
    job = Job(load_graph(model, shape), inputs, settings)
    summary = run_with_progress(job, plan_graph(job.graph, devices, objective, pin, fallback), places)
    if summary.files:
        say(f"Wrote {', '.join(map(str, summary.files))}")
    if summary.interrupted or summary.problems:
        raise typer.Exit(Exit.INTERRUPTED if summary.interrupted else Exit.DAMAGED_INPUT)


def _numbers(text: str | None, option: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a number, or three with commas.", param_hint=option
        ) from None
