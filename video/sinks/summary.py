"""Writing a run's results to files, and summing the run up."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from partita.scheduler.counts import Counts
from partita.scheduler.statistics import LATENCIES_KEPT, percentiles
from partita.support.errors import OutputError, PartitaError
from partita.video.pipeline.job import Result
from partita.video.pipeline.results import Results
from partita.video.sinks.interrupts import Interrupts
from partita.video.sinks.outputs import Destination, open_sinks
from partita.video.sources.urls import is_stream


@dataclass(frozen=True)
class Summary:
    """Measured. A simulated device's share is the simulator's, not the hardware's."""

    counts: Sequence[Counts]
    elapsed_s: float
    latency_s: Mapping[int, float]
    """Percentiles of the time from a decoded frame to its record, waiting included."""
    interrupted: bool
    files: Sequence[Path]

    @property
    def frames(self) -> int:
        return sum(counts.delivered for counts in self.counts)

    @property
    def fps(self) -> float:
        return self.frames / self.elapsed_s


def write_results(
    results: Results, places: Sequence[Destination], on_result: Callable[[Result], object]
) -> Summary:
    """An interrupt ends the run early, with whole files of the frames so far.

    An error leaves no file, unless an input is a stream or live, whose frames could not be had again.
    """
    job = results.job
    keeps_files = any(
        is_stream(x) if isinstance(x, str) else x.live or is_stream(x.name) for x in job.sources
    )
    latencies_s: deque[float] = deque(maxlen=LATENCIES_KEPT)
    interrupted, failure = False, None
    with Interrupts() as interrupts, open_sinks(places, job.rates, interrupts) as (write, used), results:
        try:
            for result in results:
                write(result)
                latencies_s.append(result.age_s)
                last_s = time.perf_counter()
                on_result(result)
        except KeyboardInterrupt:
            if not (latencies_s or used):
                raise
            interrupted = True
        except PartitaError as error:
            if isinstance(error, OutputError) or not keeps_files:
                raise
            failure = error
        finally:
            interrupts.holding = True  # while the files are finished
    interrupted |= interrupts.arrived
    if failure is not None:
        raise failure
    end_s = last_s if latencies_s else time.perf_counter()
    files = [place.path for place in places if place in used]
    elapsed_s = end_s - (results.started_s or 0.0)
    return Summary(results.counts, elapsed_s, percentiles(latencies_s), interrupted, files)
