"""`partita run`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from partita.cli.console import Exit, say
from partita.cli.options import ModelOptions


def run(
    options: ModelOptions,
    inputs: Annotated[list[Path], typer.Argument(help="Video files.", readable=False)],
    out: Annotated[
        list[Path] | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help="A .jsonl, .mp4 or .npz file. Default: records on stdout."
        ),
    ] = None,
    frames: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop each input after N frames.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names, one a line.")] = None,
    top_k: Annotated[int, typer.Option(metavar="K", min=1, help="How many classes to report.")] = 5,
    threshold: Annotated[float, typer.Option(metavar="SCORE", help="The lowest score of a box.")] = 0.4,
) -> None:
    """Stream videos through a model."""
    from partita.cli.run_report import run_with_progress
    from partita.video.job import Job
    from partita.video.sinks import STDOUT, destinations
    from partita.video.tasks.task import TaskOptions, read_labels

    decoding = TaskOptions(read_labels(labels) if labels else (), top_k, threshold)
    settings = replace(options.frame_options.settings(options.model), options=decoding, frames=frames)
    places = destinations(out or [STDOUT], len(inputs), protected=[*options.files, *inputs])
    job = Job(options.load(), inputs, settings)
    summary = run_with_progress(job, options.partition(job.graph), places)
    if summary.files:
        say(f"Wrote {', '.join(map(str, summary.files))}")
    if summary.interrupted or summary.problems:
        raise typer.Exit(Exit.INTERRUPTED if summary.interrupted else Exit.DAMAGED_INPUT)
