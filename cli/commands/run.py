"""`partita run`."""

from pathlib import Path
from typing import Annotated

import typer

from partita.cli.console import Exit, say
from partita.cli.options.model import ModelOptions
from partita.cli.options.run import DecodingOptions, FlowOptions


def run(
    options: ModelOptions,
    inputs: Annotated[
        list[str],
        typer.Argument(
            help="Videos, images, folders or globs of images, .npy or .npz files, URLs or /dev/videoN."
        ),
    ],
    decoding: DecodingOptions,
    flowing: FlowOptions,
    out: Annotated[
        list[Path] | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help="A .jsonl, .mp4 or .npz file. Default: records on stdout."
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an .html page with the plan and a timeline.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the timeline as .json, for Perfetto.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the inputs over this Ray cluster.")
    ] = None,
) -> None:
    """Stream videos, images and cameras through a model."""
    from partita.cli.reports.run import run_with_progress
    from partita.video.frame_time import frame_s
    from partita.video.pipeline.job import Job
    from partita.video.pipeline.local import LocalRun
    from partita.video.pipeline.results import Results
    from partita.video.sinks.outputs import STDOUT, destinations
    from partita.viewer.run_record import run_record

    if ray is not None and (report or trace):
        raise typer.BadParameter("--report and --trace time a run on this machine. Leave them out, or --ray.")
    job = Job(options.load(), inputs, decoding.applied_to(options.settings), flowing.flow())
    places = destinations(out or [STDOUT], len(inputs), protected=[*options.files, *job.files])
    with run_record(report, trace, [*options.files, *job.files]) as record:
        if ray is None:
            plan = options.partition(job.graph, frame_s(job))
            results: Results = LocalRun.of(job, plan, record.add if report or trace else None)
        else:
            from partita.graph.partition.plan_file import read_plan
            from partita.video.cluster.driver import ClusterRun

            devices = (
                list(read_plan(options.plan_file).devices) if options.plan_file else options.device_names
            )
            kinds = {place.path.suffix.lower() for place in places}
            results = ClusterRun(
                job, options.partition, devices, ray, pictures=".mp4" in kinds, outputs=".npz" in kinds
            )
        summary = run_with_progress(results, places)
        if isinstance(results, LocalRun):
            record.finish(results.engine.plan, summary.fps, job.flow.batch)
    if files := [*summary.files, *filter(None, (report, trace))]:
        say(f"Wrote {', '.join(map(str, files))}")
    if summary.interrupted or results.problems:
        raise typer.Exit(Exit.INTERRUPTED if summary.interrupted else Exit.DAMAGED_INPUT)
