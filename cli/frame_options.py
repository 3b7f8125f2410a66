"""The options that say how a frame becomes a model's input."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from partita.cli.console import say

if TYPE_CHECKING:
    from partita.video.job import Settings


@dataclass(frozen=True)
class FrameOptions:
    task: Annotated[
        str | None,
        typer.Option(metavar="T", help="classify, heatmap or raw. Default: by the outputs' shapes."),
    ] = None
    mean: Annotated[
        str | None,
        typer.Option(metavar="A[,B,C]", help="Taken from pixels of 0 to 255. Default: by the task."),
    ] = None
    std: Annotated[str | None, typer.Option(metavar="A[,B,C]", help="What pixels are then divided by.")] = (
        None
    )
    bgr: Annotated[bool, typer.Option("--bgr", help="Feed the channels as blue, green, red.")] = False

    def settings(self, model: Path) -> "Settings":
        from partita.video.job import Settings
        from partita.video.tasks import TASKS

        if self.task not in (None, *TASKS):
            raise typer.BadParameter(f"{self.task!r} is not one of {', '.join(TASKS)}.", param_hint="--task")
        mean, std = _numbers(self.mean, "--mean"), _numbers(self.std, "--std")
        if std and 0 < max(std) < 1:
            say(
                "--mean and --std apply to pixels of 0 to 255. If yours are for 0 to 1, multiply by 255.",
                "yellow",
            )
        return Settings(self.task, mean=mean, std=std, bgr=self.bgr)


def _numbers(text: str | None, option: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a number, or three with commas.", param_hint=option
        ) from None
