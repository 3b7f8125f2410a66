"""Noticing that a value has overflowed fp16 inside a bmodel, which itself says nothing of it."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from partita.devices.bm.emulator import LARGEST_FP16
from partita.graph.ir import Array
from partita.graph.partition.device import Executable


class OverflowWatch(Executable):
    """Runs a suspect batch through the emulator too, which rejects the node that overflows.

    A batch is suspect if an input or output is at the end of fp16's range. Later layers can hide an
    overflow, so with `first_batch` that one is suspect as well.
    """

    def __init__(
        self, executable: Executable, emulate: Callable[[], Executable], *, first_batch: bool
    ) -> None:
        self._executable, self._emulator, self._suspect = executable, cache(emulate), first_batch

    def prepare(self, inputs: Mapping[str, Array]) -> tuple[Mapping[str, Array], Any]:
        return inputs, self._executable.prepare(inputs)

    def dispatch(self, prepared: tuple[Mapping[str, Array], Any]) -> tuple[Mapping[str, Array], Any]:
        return prepared[0], self._executable.dispatch(prepared[1])

    def collect(self, finished: tuple[Mapping[str, Array], Any]) -> Mapping[str, Array]:
        inputs, outputs = finished[0], self._executable.collect(finished[1])
        arrays = (*inputs.values(), *outputs.values())
        if self._suspect or not all(
            array.min() > -LARGEST_FP16 and array.max() < LARGEST_FP16 for array in arrays
        ):
            self._emulator().dispatch(inputs)
            self._suspect = False
        return outputs

    def close(self) -> None:
        self._executable.close()
