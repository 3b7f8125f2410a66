"""`partita setup`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from partita.cli.console import console, say


class Toolchain(StrEnum):
    BM = "bm"


def setup(
    toolchain: Annotated[Toolchain, typer.Argument(help="bm: Sophgo's compiler and simulator (312 MB).")],
    wheel: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", exists=True, dir_okay=False, help="Use this tpu-mlir wheel, with no download."
        ),
    ] = None,
) -> None:
    """Fetch a vendor's toolchain, and check it against its pinned hash."""
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

    from partita.devices.bm import toolchain as bm

    if wheel or bm.problem():
        columns = (TextColumn("{task.description}"), BarColumn(), DownloadColumn())
        with Progress(*columns, console=console(stderr=True)) as progress:

            def report(step: str, done: int, total: int) -> None:
                bars = {bar.description: bar.id for bar in progress.tasks}
                progress.update(
                    bars[step] if step in bars else progress.add_task(step, total=total), completed=done
                )

            bm.install(report, wheel)
    say(f"Sophgo's toolchain {bm.VERSION} is ready in {bm.home()}. Use it as the device bm:sim.")
