"""Video in, results out: sources, pre- and post-processing, drawing and sinks."""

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
