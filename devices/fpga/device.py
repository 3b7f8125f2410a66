"""`fpga:sim`: the FPGA's compiler, with the simulator in the place of a board."""

import math
from collections.abc import Mapping

import numpy as np

from partita.devices.fpga import cost, simulator
from partita.devices.fpga.compiler import compile_segment
from partita.devices.fpga.fusion import layers_from
from partita.devices.fpga.simulator import Image
from partita.graph.errors import DeviceError, NodesRejected
from partita.graph.ir import Array, Graph, Value
from partita.graph.partition.device import Device, Executable, Offer
from partita.graph.partition.segment import Format, Group, Segment

Memory = dict[int, Image]
"""The images of one item of a batch, by number."""


class FpgaDevice(Device):
    name = "fpga:sim"
    launch_s = cost.SEGMENT_S
    simulation = "Partita's simulator, from the board's byte formats"

    def offer(self, graph: Graph) -> Offer:
        return Offer.collect(
            graph, lambda node: (Group(x.nodes, cost.layer_s(graph, x)) for x in layers_from(graph, node))
        )

    def port(self, value: Value) -> Format:
        return Format("NHWC", "fp16", self.name)

    def transfer_s(self, nbytes: int) -> float:
        return cost.transfer_s(nbytes)

    def compile(self, segment: Segment) -> Executable:
        return _FpgaExecutable(segment)


class _FpgaExecutable(Executable):
    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._program = compile_segment(segment)
        self._engines = [simulator.load(launch) for launch in self._program.launches]
        results = {self._program.images[name] for name in segment.outputs}
        self._last_reader = {
            image.number: launch
            for launch in self._program.launches
            for image in launch.sources
            if image not in results
        }

    def prepare(self, inputs: Mapping[str, Array]) -> list[Memory]:
        # The engines take one image at a time, and a segment's branches need not agree on how many there are.
        batch: list[Memory] = [{} for _ in range(max(map(len, inputs.values())))]
        for name, array in inputs.items():
            ref = self._program.images[name]
            for memory, pixels in zip(batch, array, strict=False):
                memory[ref.number] = image = Image.of(pixels.reshape(ref.shape))
                if math.isnan(image.largest):  # a fault of this batch, and no reason to move a node for good
                    raise DeviceError(f"{name!r} holds NaN, which int8 cannot. Check the batch's inputs.")
                if math.isinf(image.largest):
                    readers = [node.name for node in self._segment.graph.consumers[name]]
                    raise NodesRejected(self._segment.device, readers, f"its input {name!r} overflows fp16")
        return batch

    def dispatch(self, prepared: list[Memory]) -> list[Memory]:
        program = self._program
        for memory in prepared:
            for launch, engine, nodes in zip(program.launches, self._engines, program.origins, strict=True):
                if launch.sources[0].number not in memory:
                    continue
                memory[launch.target.number] = image = engine([memory[ref.number] for ref in launch.sources])
                if not math.isfinite(image.largest):
                    raise NodesRejected(self._segment.device, nodes, "the result overflows fp16")
                for ref in launch.sources:
                    if self._last_reader.get(ref.number) is launch:
                        memory.pop(ref.number, None)
        return prepared

    def collect(self, finished: list[Memory]) -> Mapping[str, Array]:
        outputs = {}
        for name in self._segment.outputs:
            dims, number = self._segment.model.values[name].dims, self._program.images[name].number
            images = np.stack([memory[number].pixels for memory in finished[: dims[0]]])
            outputs[name] = images if len(dims) == 4 else images.reshape(dims)
        return outputs
