"""Video in, results out: sources, pre- and post-processing, drawing and sinks."""

from typing import TYPE_CHECKING

from partita.support.imports import on_first_use

if TYPE_CHECKING:
    from partita.scheduler.counts import Counts
    from partita.video.pipeline.definition.pipeline import Pipeline
    from partita.video.pipeline.job import Result
    from partita.video.pipeline.results import Results
    from partita.video.settings import Settings
    from partita.video.sources import read
    from partita.video.sources.video import Frame, Video
    from partita.video.streaming import save_plan, spread, stream, write
    from partita.video.transforms.view import View

__all__ = [
    "Counts",
    "Frame",
    "Pipeline",
    "Result",
    "Results",
    "Settings",
    "Video",
    "View",
    "read",
    "save_plan",
    "spread",
    "stream",
    "write",
]

_HOMES = {
    "Counts": "partita.scheduler.counts",
    "Frame": "partita.video.sources.video",
    "Pipeline": "partita.video.pipeline.definition.pipeline",
    "Result": "partita.video.pipeline.job",
    "Results": "partita.video.pipeline.results",
    "Settings": "partita.video.settings",
    "Video": "partita.video.sources.video",
    "View": "partita.video.transforms.view",
    "read": "partita.video.sources",
    "save_plan": "partita.video.streaming",
    "spread": "partita.video.streaming",
    "stream": "partita.video.streaming",
    "write": "partita.video.streaming",
}

if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any misspelt name
    __getattr__, __dir__ = on_first_use(__name__, _HOMES)
