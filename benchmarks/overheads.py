"""What Partita itself costs: the scheduler, a conversion, and starting the command.

python -m benchmarks.overheads
"""

import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import anyio
import numpy as np

import partita
from partita.devices import Executable, Format, PacedDevice
from partita.devices.cpu.convert import converter
from tests.support.graphs import chain

ROUNDS, BATCHES, SEGMENTS = 9, 1000, 4


def took_s(work: Callable[[], object], times: int = 1) -> float:
    start_s = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - start_s) / times


def compare(what: str, ours: Callable[[], float], theirs: Callable[[], float], target: float = 0) -> None:
    rounds = [(ours(), theirs()) for _ in range(ROUNDS + 1)][1:]
    a, b = (statistics.median(times) * 1e6 for times in zip(*rounds, strict=True))
    ratio = statistics.median(x / y for x, y in rounds)
    print(
        f"{what}: {a:.0f} us against {b:.0f} us, ratio {ratio:.2f}"
        + f" (target: under {target})" * (target > 0)
    )


class Idle(Executable):
    def __init__(self, segment: partita.devices.Segment) -> None:
        [self.output] = segment.outputs

    def dispatch(self, prepared: dict) -> dict:
        return dict.fromkeys([self.output], *prepared.values())


class Staging(Idle):
    """With all three phases, as an accelerator has."""

    def prepare(self, inputs: dict) -> dict:
        return inputs

    def collect(self, finished: dict) -> dict:
        return finished


def scheduler(executable: type[Idle]) -> None:
    async def round_trips() -> None:
        for _ in range(BATCHES):
            await anyio.to_thread.run_sync(int)

    devices = [PacedDevice(f"d{index}") for index in range(SEGMENTS)]
    for device in devices:
        device.compile = executable
    pins = {f"n{index}": device for index, device in enumerate(devices)}
    plan = partita.partition(partita.load(chain((1,), *["Abs"] * SEGMENTS)), devices, pin=pins)
    batch = {"x": np.zeros(1, np.float32)}
    with partita.Engine(plan) as engine:
        compare(
            f"A segment and batch ({executable.__name__}), against a round trip to a thread",
            lambda: took_s(lambda: list(engine.map(itertools.repeat(batch, BATCHES)))) / BATCHES / SEGMENTS,
            lambda: took_s(lambda: anyio.run(round_trips)) / BATCHES,
            0.5,
        )


def conversion(source: Format, target: Format, given: np.ndarray, plain: np.ndarray) -> None:
    convert, what = converter(source, target), f"{source} to {target}, against a copy of the fp32 tensor"
    compare(what, lambda: took_s(lambda: convert(given), 20), lambda: took_s(plain.copy, 20), 1.5)


if __name__ == "__main__":
    scheduler(Idle)
    scheduler(Staging)
    wide, narrow = Format(), Format("NHWC", "fp16")
    tensor = np.random.default_rng(0).standard_normal((1, 64, 224, 224), np.float32)
    conversion(wide, narrow, tensor, tensor)
    conversion(narrow, wide, converter(wide, narrow)(tensor), tensor)
    command = [sys.executable, "-m", "partita", "--help"]
    times_s = [
        took_s(lambda: subprocess.run(command, capture_output=True, check=True)) for _ in range(ROUNDS)
    ]
    print(f"partita --help: {statistics.median(times_s):.2f} s (target: under 0.3)")
