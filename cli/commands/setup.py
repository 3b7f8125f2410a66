"""`partita setup`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from partita.cli.console import console, say


class Toolchain(StrEnum):
    BM = "bm"
    PADDLE = "paddle"


class PaddleFormat(StrEnum):
    PDMODEL = "pdmodel"
    JSON = "json"


def setup(
    toolchain: Annotated[
        Toolchain,
        typer.Argument(
            help="bm: Sophgo's compiler and simulator (312 MB). paddle: the converters for Paddle models."
        ),
    ],
    wheel: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", exists=True, dir_okay=False, help="bm: use this tpu-mlir wheel, with no download."
        ),
    ] = None,
    only: Annotated[
        PaddleFormat | None,
        typer.Option("--format", help="paddle: only the converter for .pdmodel (9 MB) or .json (900 MB)."),
    ] = None,
    python: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="paddle: the Python 3.10 to 3.12 to run them on.",
        ),
    ] = None,
) -> None:
    """Fetch a vendor's tools, at pinned versions."""
    if toolchain is Toolchain.BM:
        if only or python:
            raise typer.BadParameter("--format and --python are for `partita setup paddle`.")
        _setup_bm(wheel)
    else:
        if wheel:
            raise typer.BadParameter("--wheel is for `partita setup bm`.")
        _setup_paddle(only, python)


def _setup_paddle(only: PaddleFormat | None, python: Path | None) -> None:
    from partita.graph.importing.paddle_converters import CONVERTERS

    for converter in [CONVERTERS[only]] if only else CONVERTERS.values():
        about = f"paddle2onnx {converter.version}, for .{converter.format} models"
        if not converter.is_installed:
            say(f"Installing {about} ({converter.size}).")
            with console(stderr=True).status("Working"):
                converter.install(python)
        say(f"{about}, is ready in {converter.home}.")


def _setup_bm(wheel: Path | None) -> None:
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
