"""`partita view`."""

from pathlib import Path
from typing import Annotated

import typer

from partita.cli.console import say
from partita.cli.options.model import ModelOptions


def view(
    options: ModelOptions,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="An .html, .svg, .png or .dot file.")
    ] = Path("plan.html"),
) -> None:
    """Draw the plan: as a page to explore, or as a picture."""
    from partita.viewer import formats

    formats.check_output(out)
    formats.view(options.partition(options.load(out)), out)
    say(f"Wrote {out}")
