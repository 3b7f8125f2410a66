"""A device that lets a test watch, hold or break each phase of each batch."""

import contextlib
import threading
from collections import defaultdict

import numpy as np

import partita
from partita.devices import Executable, PacedDevice
from tests.support.graphs import chain

PATIENCE_S = 20  # reached only by a test that is failing


class Probe(PacedDevice):
    """Calls `hook(phase, number)` before each phase. A batch's number is its input's first element."""

    def __init__(self, name, hook=lambda phase, number: None, **options):
        super().__init__(name, **options)
        self.hook, self.open = hook, 0

    def compile(self, segment):
        self.hook("compile", None)
        self.open += 1
        return _Watched(self, super().compile(segment))


class _Watched(Executable):
    def __init__(self, probe, inner):
        self.probe, self.inner = probe, inner

    def prepare(self, inputs):
        self.probe.hook("prepare", number := int(next(iter(inputs.values())).flat[0]))
        return number, inputs

    def dispatch(self, prepared):
        self.probe.hook("dispatch", prepared[0])
        return prepared[0], self.inner.dispatch(prepared[1])

    def collect(self, finished):
        self.probe.hook("collect", finished[0])
        return finished[1]

    def close(self):
        self.probe.hook("close", None)
        self.probe.open -= 1


class Events:
    """Events by any key, made on first use."""

    def __init__(self):
        self._events, self._lock = defaultdict(threading.Event), threading.Lock()

    def __getitem__(self, key):
        with self._lock:
            return self._events[key]

    def wait(self, key):
        assert self[key].wait(PATIENCE_S), f"{key} never happened"


def failing_at(where, number):
    def hook(*here):
        if here == (where, number):
            raise RuntimeError("the cable is loose")

    return hook


@contextlib.contextmanager
def hanging_at(where, number):
    """A hook that hangs until the block ends. The threads that were abandoned are then waited for."""
    released = threading.Event()
    try:
        yield lambda *here: here == (where, number) and released.wait(PATIENCE_S)
    finally:
        released.set()
        join_abandoned()


def join_abandoned():
    for thread in threading.enumerate():
        if thread.name.startswith("abandoned"):
            thread.join(PATIENCE_S)


def through(*devices):
    """A plan that passes a number, unchanged, through each device in turn."""
    graph = partita.load(chain((1,), *["Abs"] * len(devices)))
    pins = {f"n{index}": device for index, device in enumerate(devices)}
    return partita.partition(graph, list(dict.fromkeys(devices)), pin=pins)


def batch(number):
    return {"x": np.float32([number])}


def number_of(outputs):
    return int(next(iter(outputs.values()))[0])
