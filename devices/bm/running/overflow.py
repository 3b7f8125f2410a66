"""Noticing that a value has overflowed fp16 inside a bmodel, which itself says nothing of it."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeAlias

from partita.devices.bm.running.emulator import LARGEST_FP16
from partita.graph.ir import Array
from partita.graph.partition.device import Executable, Resident

Tensors: TypeAlias = Mapping[str, Array | Resident]


class OverflowWatch(Executable):
    """Runs a suspect batch through the emulator too, which rejects the node that overflows.

    A batch is suspect if an input or output is at the end of fp16's range. Later layers can hide an
    overflow, so with `first_batch` that one is suspect as well.
    """

    def __init__(
        self,
        executable: Executable,
        emulate: Callable[[], Executable],
        fetch: Callable[[Tensors], Mapping[str, Array]],
        *,
        first_batch: bool,
    ) -> None:
        """`fetch` gives the host's copies of values, which may lie on the device."""
        self._executable, self._fetch = executable, fetch
        self._emulator, self._suspect = cache(emulate), first_batch

    def prepare(self, inputs: Tensors) -> tuple[Tensors, Any]:
        return inputs, self._executable.prepare(inputs)

    def dispatch(self, prepared: tuple[Tensors, Any]) -> tuple[Tensors, Any]:
        return prepared[0], self._executable.dispatch(prepared[1])

    def collect(self, finished: tuple[Tensors, Any]) -> Tensors:
        inputs, outputs = self._fetch(finished[0]), self._executable.collect(finished[1])
        arrays = (*inputs.values(), *self._fetch(outputs).values())
        if self._suspect or not all(
            array.min() > -LARGEST_FP16 and array.max() < LARGEST_FP16 for array in arrays
        ):
            self._emulator().dispatch(inputs)
            self._suspect = False
        return outputs

    def close(self) -> None:
        self._executable.close()
