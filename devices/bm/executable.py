"""A segment as a bmodel, loaded in the worker."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np

from partita.devices.bm.check import disagreement
from partita.devices.bm.compiler import compile_bmodel
from partita.devices.bm.targets import Target
from partita.devices.bm.worker import Worker
from partita.graph.errors import NodesRejected
from partita.graph.ir import Array
from partita.graph.partition.device import Executable
from partita.graph.partition.segment import Segment


class _Block:
    """Shared memory for one batch. It has no name, so it cannot outlive the processes that hold it."""

    def __init__(self, nbytes: int) -> None:
        self.descriptor = os.memfd_create("partita-bm")
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, nbytes)
        self.memory = mmap.mmap(self.descriptor, nbytes)


class BmodelExecutable(Executable):
    def __init__(self, segment: Segment, target: Target, worker: Worker) -> None:
        self._segment, self._worker = segment, worker
        self._values = {name: segment.model.values[name] for name in (*segment.inputs, *segment.outputs)}
        *starts, self._nbytes = accumulate((value.nbytes for value in self._values.values()), initial=0)
        self._offsets = dict(zip(self._values, starts, strict=True))
        self._spare: list[_Block] = []
        self._network = worker.acquire()
        try:
            if reason := self._load(target) or disagreement(self, segment, target.precision):
                raise NodesRejected(segment.device, (node.name for node in segment.nodes), reason)
        except BaseException:
            self.close()
            raise

    def prepare(self, inputs: Mapping[str, Array]) -> _Block:
        block = self._spare.pop() if self._spare else _Block(self._nbytes)
        for name, array in inputs.items():
            self._view(block, name)[...] = array
        return block

    def dispatch(self, prepared: _Block) -> _Block:
        self._worker.call("run", self._network, list(self._offsets.values()), memory=prepared.descriptor)
        return prepared

    def collect(self, finished: _Block) -> Mapping[str, Array]:
        outputs = {name: self._view(finished, name).copy() for name in self._segment.outputs}
        self._spare.append(finished)
        return outputs

    def close(self) -> None:
        self._spare.clear()
        self._worker.release()

    def _view(self, block: _Block, name: str) -> Array:
        return np.ndarray(self._values[name].dims, np.float32, block.memory, self._offsets[name])

    def _load(self, target: Target) -> str | None:
        """Compile and load the bmodel. Returns what is wrong with its ports, if anything is."""
        with tempfile.TemporaryDirectory(prefix="partita-bm-") as folder:
            path = compile_bmodel(self._segment, target, self._network, Path(folder))
            sizes = self._worker.call("load", self._network, str(path))
        ports = self._segment.inputs, self._segment.outputs
        # The compiler drops or merges ports without a word, and the runtime would write past our arrays.
        if sizes != [[self._values[name].size for name in side] for side in ports]:
            return "Sophgo's compiler changed the segment's inputs or outputs"
        return None
