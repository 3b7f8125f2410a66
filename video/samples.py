"""A few batches from an input, for checking accuracy and for timing."""

import itertools
from pathlib import Path

from partita.graph.ir import Array, Graph
from partita.video.job import Job, Settings
from partita.video.source import read


def sample_batches(
    graph: Graph, source: str, settings: Settings, most: int
) -> tuple[Graph, list[dict[str, Array]]]:
    """The graph fitted to the input, and at most `most` batches, spread over it if its length is known."""
    job = Job(graph, [Path(source)], settings)
    with read(source) as video:
        frames = itertools.islice(video, 0, None, max(1, (video.frame_count or 0) // most))
        return job.graph, [job.preprocess(frame.rgb) for frame in itertools.islice(frames, most)]
