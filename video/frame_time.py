"""What it takes the host to make a batch from a job's input."""

import contextlib
import itertools
import statistics
import time
from pathlib import Path

from partita.support.errors import VideoError
from partita.video.pipeline.job import Job

_TIMED_FRAMES = 4


def frame_s(job: Job) -> float:
    """The CPU time of decoding and preparing, or 0 for an input that cannot be read twice or is too short."""
    source = job.sources[0]
    if not isinstance(source, str) or not (Path(source).is_file() or Path(source).is_dir()):
        return 0.0
    marks_s = []
    with contextlib.suppress(VideoError), job.open(0) as video:  # the run itself will report it
        for frame in itertools.islice(video, _TIMED_FRAMES + 1):  # the first also opens the decoder
            job.batch([frame])
            marks_s.append(time.process_time())
    times_s = [after - before for before, after in itertools.pairwise(marks_s)]
    return job.flow.batch * statistics.median(times_s) if times_s else 0.0
