"""A few batches from an input, for checking accuracy and for timing."""

import itertools

from partita.graph.ir import Array, Graph
from partita.video.flow import Flow
from partita.video.job import Job
from partita.video.settings import Settings


def sample_batches(
    graph: Graph, source: str, settings: Settings, most: int
) -> tuple[Graph, list[dict[str, Array]]]:
    """The graph fitted to the input, and at most `most` batches, spread over it if its length is known."""
    job = Job(graph, [source], settings, Flow(retries=0))
    with job.open(0) as video:
        frames = itertools.islice(video, 0, None, max(1, (video.frame_count or 0) // most))
        return job.graph, [dict(job.batch([frame])) for frame in itertools.islice(frames, most)]
