"""Video in, results out: sources, pre- and post-processing, drawing and sinks."""

from partita.video.source import Frame, Video, read

__all__ = ["Frame", "Video", "read"]
