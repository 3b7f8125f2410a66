"""Streams of flat grey pictures, through a model that gives each picture's level back."""

import numpy as np

import partita
from partita.video import Settings
from tests.support.graphs import chain

MODEL = chain(("N", 3, 8, 8), "GlobalAveragePool", "Flatten")
AS_IS = Settings(task="raw", mean=0, std=1)


def grey(level):
    return np.full((8, 8, 3), level, np.uint8)


def stream(inputs, device="cpu", settings=AS_IS, **flow):
    return partita.video.stream(partita.partition(partita.load(MODEL), [device]), inputs, settings, **flow)


def level_of(result):
    [[level, _, _]] = result.outputs["n1"]
    return round(float(level))


def levels_by_stream(results):
    found = {}
    for result in results:
        found.setdefault(result.stream, []).append(level_of(result))
    return found
