"""`partita demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to put the results.")] = Path(
        "partita-demo"
    ),
) -> None:
    """Find, track and count shapes in a generated clip, with one detector split over FPGA, BM and CPU."""
    from partita.cli.demo.show import run_demo

    run_demo(out)
