"""A run's progress and its closing figures."""

from collections.abc import Callable, Sequence

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from partita.cli.console import console, say
from partita.cli.tables import count
from partita.graph.partition.plan import Plan
from partita.video.job import Job, Summary
from partita.video.sinks import STDOUT, Destination, Result

_LINES_OF_PROGRESS = 5
_FRAMES_A_LINE = 500  # when the total is unknown


def run_with_progress(
    job: Job,
    plan: Plan,
    places: Sequence[Destination],
    on_result: Callable[[Result], object] = lambda _: None,
) -> Summary:
    """A bar on a terminal, and a few plain lines in a log."""
    terminal, total = console(stderr=True), job.expected_frames
    records_on_screen = console(stderr=False).is_terminal and any(place.path == STDOUT for place in places)
    every = max(1, total // _LINES_OF_PROGRESS) if total else _FRAMES_A_LINE
    say(f"Task {job.task.name}. Frames go in as {job.preprocess}.")
    with Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=terminal,
        transient=True,
        redirect_stdout=False,
        disable=records_on_screen or not terminal.is_terminal,
    ) as progress:
        bar = progress.add_task("Compiling", total=total)

        def advance(result: Result) -> None:
            on_result(result)
            progress.update(bar, advance=1, description="Frames")
            if not terminal.is_terminal and (done := int(progress.tasks[0].completed)) % every == 0:
                say(f"Frame {done} of {total or '?'}")

        summary = job.run(plan, places, advance)
    _print_summary(summary)
    return summary


def _print_summary(summary: Summary) -> None:
    latency = ", ".join(f"p{rank} {time_s * 1e3:.1f} ms" for rank, time_s in summary.latency_s.items())
    frames = count(summary.frames, "frame")
    say(
        f"\nMeasured on this machine: {frames} in {summary.elapsed_s:.2f} s, {summary.fps:.1f} frames/s",
        "bold",
    )
    say(f"  latency  {latency}")
    say(f"  busy     {', '.join(f'{name} {share:.0%}' for name, share in summary.busy.items())}")
    if simulated := [name for name, device in summary.plan.devices.items() if device.simulation]:
        say(f"  These times include simulating {' and '.join(simulated)}, and say nothing of the hardware.")
    for problem in summary.problems:
        say(f"Damaged input: {problem}", "yellow")
    if summary.interrupted:
        say("Interrupted. The outputs hold the frames so far.", "yellow")
