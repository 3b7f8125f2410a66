"""`partita run`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from partita.cli.console import Exit, say
from partita.cli.options.job import device_names, open_job, plan_job, planned
from partita.cli.options.model import ModelOptions
from partita.cli.options.run import DecodingOptions, FlowOptions
from partita.support.collector import importing


def run(
    options: ModelOptions,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            help="Videos, images, folders or globs of images, .npy or .npz files, URLs or /dev/videoN. "
            "Default: a pipeline's own streams.",
        ),
    ] = None,
    *,
    decoding: DecodingOptions,
    flowing: FlowOptions,
    out: Annotated[
        list[str] | None,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE",
            help="A .jsonl, .mp4 or .npz file, or an rtsp:// address. Default: records on stdout.",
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
    """Stream videos, images and cameras through a model or a pipeline."""
    with importing():
        from partita.cli.reports.run import run_with_progress
        from partita.video.pipeline.local import LocalRun
        from partita.video.pipeline.plans import Plans
        from partita.video.pipeline.results import Results
        from partita.video.sinks.outputs import STDOUT, destinations
        from partita.viewer.run_record import run_record

    if ray is not None and (report or trace):
        raise typer.BadParameter("--report and --trace time a run on this machine. Leave them out, or --ray.")
    job = open_job(options, inputs or [], decoding, flowing.flow())
    places = destinations(out or [STDOUT], len(job.sources), protected=[*options.files, *job.files])
    with run_record(report, trace, [*options.files, *job.files]) as record:
        if ray is None:
            plans = plan_job(options, job, is_shown=report is not None)
            results: Results = LocalRun.of(job, plans, record.add if report or trace else None)
        else:
            from partita.video.cluster.driver import ClusterRun

            results = ClusterRun(
                job,
                partial(plan_job, options),
                device_names(options, job),
                ray,
                pictures=any(place.is_video for place in places),
                outputs=any(place.path.suffix.lower() == ".npz" for place in places),
            )
        summary = run_with_progress(results, places)
        if isinstance(results, LocalRun):
            # A plan for any shape has no figures, so the one for the usual shape stands for it.
            fixed = {step: x.plan for step, x in results.engines.items() if x.plan.graph.input_shapes}
            last = Plans({**plans.by_step, **fixed}, plans.rates)
            record.finish(planned(last, job), summary.fps, job.flow.batch)
    if files := [*summary.files, *filter(None, (report, trace))]:
        say(f"Wrote {', '.join(map(str, files))}")
    if summary.interrupted or results.problems:
        raise typer.Exit(Exit.INTERRUPTED if summary.interrupted else Exit.DAMAGED_INPUT)
