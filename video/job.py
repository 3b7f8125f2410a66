"""Streaming videos through a plan into sinks.

Frames are decoded and prepared on the engine's source lane, and results are decoded, drawn and encoded on
the caller's thread, so both ends overlap inference.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from partita.graph.ir import Array, Graph
from partita.graph.partition.plan import Plan
from partita.runtime.engine import Engine
from partita.scheduler.statistics import LATENCIES_KEPT, percentiles
from partita.video.preprocess import Normalisation, Preprocessor, fit_to_frame
from partita.video.sinks import Destination, Result, open_sinks
from partita.video.source import Frame, read
from partita.video.tasks import infer_task, make_task
from partita.video.tasks.raw import Raw
from partita.video.tasks.task import TaskOptions


@dataclass(frozen=True)
class Settings:
    """Whatever is None follows from the model's outputs."""

    task: str | None = None
    options: TaskOptions = field(default_factory=TaskOptions)
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    frames: int | None = None
    """The most frames to take from each input."""


@dataclass(frozen=True)
class Summary:
    """Measured on this machine. A simulated device's share is the simulator's, not the hardware's."""

    plan: Plan
    frames: int
    elapsed_s: float
    latency_s: Mapping[int, float]
    """Percentiles of the time from a decoded frame to its record, waiting included."""
    busy: Mapping[str, float]
    problems: Sequence[str]
    interrupted: bool
    files: Sequence[Path]

    @property
    def fps(self) -> float:
        return self.frames / self.elapsed_s


class Job:
    def __init__(self, graph: Graph, paths: Sequence[Path], settings: Settings) -> None:
        """Check every input, and fit the model to the first. Plan `self.graph`, and then call `run`."""
        self._paths, self._most = paths, settings.frames
        self._rates, counts = [], []
        for path in paths:
            with read(path) as video:
                graph = fit_to_frame(graph, next(video).rgb)
                self._rates.append(video.fps)
                counts.append(min(filter(None, (video.frame_count, self._most)), default=0))
        self.graph = graph
        self.expected_frames = sum(counts) if all(counts) else None
        self.task = make_task(settings.task, graph, settings.options)
        # Asking for raw outputs must not change what the model is fed.
        usual = (infer_task(graph) if isinstance(self.task, Raw) else self.task).normalisation
        normalisation = Normalisation(settings.mean or usual.mean, settings.std or usual.std)
        self.preprocess = Preprocessor(graph, normalisation, bgr=settings.bgr)

    def run(
        self, plan: Plan, places: Sequence[Destination], on_result: Callable[[Result], object]
    ) -> Summary:
        """An interrupt ends the run early, with whole files of the frames so far. An error leaves no file."""
        waiting: deque[tuple[int, Frame, float]] = deque()
        latencies_s: deque[float] = deque(maxlen=LATENCIES_KEPT)
        problems: list[str] = []
        count, interrupted = 0, False

        def batches() -> Iterator[dict[str, Array]]:
            for stream, path in enumerate(self._paths):
                with read(path) as video:
                    for frame in itertools.islice(video, self._most):
                        waiting.append((stream, frame, time.perf_counter()))
                        yield self.preprocess(frame.rgb)
                problems.extend(f"{path}: {problem}" for problem in video.problems)

        with open_sinks(places, self._rates) as (write, used), Engine(plan) as engine:
            start_s = time.perf_counter()
            try:
                for outputs in engine.map(batches()):
                    stream, frame, decoded_s = waiting.popleft()
                    result = self._result(stream, frame, outputs)
                    latencies_s.append(time.perf_counter() - decoded_s)
                    write(result)
                    count += 1
                    on_result(result)
            except KeyboardInterrupt:
                if not count:
                    raise
                interrupted = True
            elapsed_s = time.perf_counter() - start_s
        busy = engine.statistics.busy
        files = [place.path for place in places if place in used]
        latency_s = percentiles(latencies_s)
        return Summary(engine.plan, count, elapsed_s, latency_s, busy, problems, interrupted, files)

    def _result(self, stream: int, frame: Frame, outputs: Mapping[str, Array]) -> Result:
        height, width, _ = frame.rgb.shape
        record = {
            "stream": stream,
            "frame": frame.index,
            "time": frame.time,
            "width": width,
            "height": height,
        }
        return Result(stream, frame, outputs, record | self.task.decode(outputs, width, height))
