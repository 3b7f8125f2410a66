"""Running a program through a driver."""

import math
from collections.abc import Mapping
from typing import Generic

import numpy as np

from partita.devices.fpga import arm, images
from partita.devices.fpga.compiler import Program, Routine
from partita.devices.fpga.driver import B, Driver
from partita.devices.fpga.launches import PAIR_BYTES, Command, Image, Launch, Region
from partita.graph.ir import Array
from partita.graph.partition.device import Executable
from partita.graph.partition.segment import Segment
from partita.support.errors import InputError, NodesRejected


class FpgaExecutable(Executable, Generic[B]):
    """The engines take one image at a time. So a batch travels as a buffer of ports for each of its items."""

    def __init__(self, segment: Segment, program: Program, driver: Driver[B]) -> None:
        self._segment, self._program, self._driver = segment, program, driver
        weights = driver.allocate(program.nbytes[Region.WEIGHTS])
        for item in program.weights:
            weights.memory[item.offset : item.offset + len(item.data)] = np.frombuffer(item.data, np.uint8)
        driver.flush(weights, 0, len(weights.memory))
        self._shared = {Region.WEIGHTS: weights, Region.ARENA: driver.allocate(program.nbytes[Region.ARENA])}
        self._spare: list[B] = []

    def prepare(self, inputs: Mapping[str, Array]) -> list[B]:
        batch = [
            self._spare.pop() if self._spare else self._driver.allocate(self._program.nbytes[Region.PORTS])
            for _ in range(max(map(len, inputs.values())))
        ]
        for name, array in inputs.items():
            for ports, pixels in zip(batch, array, strict=False):
                magnitude = images.largest(pixels)
                if math.isnan(magnitude):  # a fault of this batch, and no reason to move a node for good
                    raise InputError(f"{name!r} holds NaN, which int8 cannot. Check the batch's inputs.")
                if math.isinf(magnitude):
                    readers = [node.name for node in self._segment.graph.consumers[name]]
                    raise NodesRejected(self._segment.device, readers, f"its input {name!r} overflows fp16")
                self._write(ports, self._program.ports[name], pixels, magnitude)
        return batch

    def dispatch(self, prepared: list[B]) -> list[B]:
        for item, ports in enumerate(prepared):
            buffers = {**self._shared, Region.PORTS: ports}
            for routine in self._program.routines:
                for step in routine.steps if item < routine.items else ():
                    self._take(step, routine, buffers)
        return prepared

    def collect(self, finished: list[B]) -> Mapping[str, Array]:
        outputs = {}
        for name in self._segment.outputs:
            dims, image = self._segment.model.values[name].dims, self._program.ports[name]
            stacked = np.stack([self._read(ports, image) for ports in finished[: dims[0]]])
            outputs[name] = stacked if len(dims) == 4 else stacked.reshape(dims)
        self._spare += finished
        return outputs

    def close(self) -> None:
        self._shared.clear()
        self._spare.clear()

    def _take(self, step: Command, routine: Routine, buffers: Mapping[Region, B]) -> None:
        target = buffers[step.target.region]
        if not isinstance(step, Launch):
            sources = [self._read(buffers[image.region], image) for image in step.sources]
            self._write(target, step.target, *arm.rearrange(step, sources))
            return
        self._driver.launch(step, buffers)
        # At once, since a later launch could turn an infinity into a finite, wrong number.
        self._driver.invalidate(target, step.target.pair_offset, PAIR_BYTES)
        if math.isinf(images.pair_at(target.memory, step.target.pair_offset)[0]):
            raise NodesRejected(self._segment.device, routine.nodes, "the result overflows fp16")

    def _read(self, buffer: B, image: Image) -> Array:
        self._driver.invalidate(buffer, image.offset, image.nbytes)
        return images.pixels(buffer.memory, image)

    def _write(self, buffer: B, image: Image, pixels: Array, magnitude: float) -> None:
        images.store(buffer.memory, image, pixels, magnitude)
        self._driver.flush(buffer, image.offset, image.footprint)
