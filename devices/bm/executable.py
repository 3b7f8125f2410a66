"""A module's bmodel, loaded in the worker."""

import contextlib
from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from partita.devices.bm.compiler import Bmodel, Fault
from partita.devices.bm.module import Module
from partita.devices.bm.worker import Block, Worker
from partita.graph.ir import Array
from partita.graph.partition.device import Executable
from partita.graph.work import bytes_moved, multiply_adds

# Seconds for each multiply-add and byte: over ten times what the slowest simulator was seen to take.
_SIMULATOR_PATIENCE_S = {"f32": 2e-7, "f16": 4e-6, "bf16": 4e-6}


class BmodelExecutable(Executable):
    """Each batch in flight has a block of its own, so one is filled while another runs."""

    def __init__(self, module: Module, bmodel: Bmodel, worker: Worker) -> None:
        graph = module.graph
        self._bmodel, self._worker, self._holders, self._values = bmodel, worker, module.holders, graph.values
        names = (*graph.inputs, *module.outputs)
        *starts, self._nbytes = accumulate((graph.values[name].nbytes for name in names), initial=0)
        self._offsets = dict(zip(names, starts, strict=True))
        self._ports = [self._offsets[name] for name in (*module.inputs, *module.outputs)]
        self._spare: list[Block] = []
        work = sum(multiply_adds(graph, node) + bytes_moved(graph, node) for node in graph.nodes)
        self._extra_s = (
            work * _SIMULATOR_PATIENCE_S[module.target.precision] if worker.libraries.simulated else 0
        )
        sizes = [[graph.values[name].size for name in side] for side in (module.inputs, module.outputs)]
        with contextlib.ExitStack() as stack:
            stack.enter_context(worker.used_for(bmodel.network))
            # The compiler drops or merges ports without a word, and the runtime would write past our arrays.
            if worker.load(bmodel) != sizes:
                raise Fault("Sophgo's compiler changed the segment's inputs or outputs")
            self._use = stack.pop_all()

    def prepare(self, inputs: Mapping[str, Array]) -> Block:
        block = self._spare.pop() if self._spare else Block(self._nbytes)
        for name, array in inputs.items():
            self._view(block, name, name)[...] = array
        return block

    def dispatch(self, prepared: Block) -> Block:
        self._worker.run(self._bmodel, self._ports, prepared, self._extra_s)
        return prepared

    def collect(self, finished: Block) -> Mapping[str, Array]:
        outputs = {name: self._view(finished, name, holder).copy() for name, holder in self._holders.items()}
        self._spare.append(finished)
        return outputs

    def close(self) -> None:
        self._spare.clear()
        self._use.close()

    def _view(self, block: Block, name: str, holder: str) -> Array:
        return np.ndarray(self._values[name].dims, np.float32, block.memory, self._offsets[holder])
