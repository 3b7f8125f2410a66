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
    rows = _batch_size(graph)
    job = Job(graph, [source], settings, Flow(batch=rows, retries=0))
    with job.open(0) as video:
        frames = itertools.islice(video, 0, None, max(1, (video.frame_count or 0) // (most * rows)))
        groups = iter(lambda: list(itertools.islice(frames, rows)), [])
        return job.graph, [dict(job.batch(group)) for group in itertools.islice(groups, most)]


def _batch_size(graph: Graph) -> int:
    """That of a model which takes several pictures, and gives a row for each. Otherwise 1."""
    shapes = [graph.values[name].dims for name in (*graph.inputs, *graph.outputs)]
    by_rows = len(graph.inputs) == 1 and len(shapes[0]) == 4 and len({shape[:1] for shape in shapes}) == 1
    return max(1, shapes[0][0]) if by_rows else 1
