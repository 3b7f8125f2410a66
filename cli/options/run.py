"""The options of `partita run` alone: how outputs are decoded, and how frames flow."""

from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from partita.cli.options.frames import overridden

if TYPE_CHECKING:
    from partita.video import Settings
    from partita.video.pipeline.flow import Flow


class OnDeviceFailure(StrEnum):
    ERROR = "error"
    FALLBACK = "fallback"


class OnStreamFailure(StrEnum):
    ERROR = "error"
    CONTINUE = "continue"


@dataclass(frozen=True)
class DecodingOptions:
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names, one a line.")] = None
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="How many classes to report. Default: 5.")
    ] = None
    threshold: Annotated[
        float | None,
        typer.Option(metavar="SCORE", help="The lowest score of a box or mask. Default: by the task."),
    ] = None
    iou: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The most that two boxes of a class may overlap.")
    ] = None

    def applied_to(self, settings: "Settings") -> "Settings":
        from partita.video.settings import read_labels

        if self.labels:
            settings = replace(
                settings, labels=read_labels(self.labels), files=[*settings.files, self.labels]
            )
        return overridden(settings, top_k=self.top_k, threshold=self.threshold, iou=self.iou)


@dataclass(frozen=True)
class FlowOptions:
    frames: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop each input after N frames.")
    ] = None
    batch: Annotated[int, typer.Option(metavar="N", min=1, help="Run N frames at once, from any inputs.")] = 1
    batch_wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long a batch waits to be filled.")
    ] = 0.05
    max_age: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0.001, help="Drop a live frame whose result would be later."),
    ] = None
    source_timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=0.001, help="Reconnect to a stream that is silent so long."),
    ] = 5.0
    retries: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Give a stream up after N tries in a row. Default: never."),
    ] = None
    on_device_failure: Annotated[
        OnDeviceFailure, typer.Option(help="fallback plans again without the device, and goes on.")
    ] = OnDeviceFailure.ERROR
    device_timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0.001, help="A longer call is a failure. Default: 30 with fallback."
        ),
    ] = None
    on_stream_failure: Annotated[
        OnStreamFailure, typer.Option(help="continue ends and reports a stream that fails, and goes on.")
    ] = OnStreamFailure.ERROR

    def flow(self) -> "Flow":
        from partita.video.pipeline.flow import Flow

        return Flow(
            frames=self.frames,
            batch=self.batch,
            batch_wait_s=self.batch_wait,
            max_age_s=self.max_age,
            source_timeout_s=self.source_timeout,
            retries=self.retries,
            on_device_failure=self.on_device_failure.value,
            device_timeout_s=self.device_timeout,
            on_stream_failure=self.on_stream_failure.value,
        )
