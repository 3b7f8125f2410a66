"""Video in, results out: sources, pre- and post-processing, drawing and sinks."""

from partita.video.counts import Counts
from partita.video.job import Result
from partita.video.results import Results
from partita.video.settings import Settings
from partita.video.sources import read
from partita.video.sources.video import Frame, Video
from partita.video.streaming import spread, stream, write
from partita.video.view import View

__all__ = [
    "Counts",
    "Frame",
    "Result",
    "Results",
    "Settings",
    "Video",
    "View",
    "read",
    "spread",
    "stream",
    "write",
]
