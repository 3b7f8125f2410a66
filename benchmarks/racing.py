"""Timing two ways through the same frames."""

import itertools
import statistics
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from typing import Any

Way = Callable[[], Generator[Any, None, None]]
"""Starts a run, which gives something for each frame."""

TAIL = 16
"""The frames that an input has after the timed ones, so that work is in flight at both ends of the timing."""


def race(ways: Mapping[str, Way], warm: int, timed: int, rounds: int) -> tuple[float, dict[str, list[Any]]]:
    """The median ratio of the first way's frames/s to the second's, and what each gave for the frames."""
    rates: dict[str, list[float]] = {name: [] for name in ways}
    answers = {}
    for turn in range(rounds):
        for name in list(ways)[:: (-1) ** turn]:
            with closing(ways[name]()) as run:
                answers[name] = list(itertools.islice(run, warm))
                start_s, cpu_s = time.perf_counter(), time.process_time()
                answers[name] += itertools.islice(run, timed)
                rates[name].append(timed / (time.perf_counter() - start_s))
                cpu_ms = (time.process_time() - cpu_s) / timed * 1e3
            print(f"  {name}: {rates[name][-1]:.2f} frames/s, {cpu_ms:.1f} CPU ms a frame", flush=True)
    return statistics.median(ours / peer for ours, peer in zip(*rates.values(), strict=True)), answers
