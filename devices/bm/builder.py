"""From a segment to a loaded bmodel that can be trusted: through the cache, the compiler and the check."""

import contextlib
import logging
import signal
import threading
from dataclasses import dataclass, field, replace

from partita.devices.bm import cache, toolchain
from partita.devices.bm.check import Trial
from partita.devices.bm.compiler import Bmodel, Fault, compile_bmodel, key_of
from partita.devices.bm.executable import BmodelExecutable, Reshaping
from partita.devices.bm.faults import find_faults
from partita.devices.bm.module import Module
from partita.devices.bm.targets import Target
from partita.devices.bm.worker import Worker, WorkerFailed
from partita.graph.ir import Graph
from partita.graph.partition.device import Executable
from partita.graph.parts import part_of
from partita.support.errors import DeviceError, NodesRejected

# How the simulator ends on a command that it cannot carry out.
_CRASHES = (255, -signal.SIGABRT, -signal.SIGSEGV, -signal.SIGFPE)
_NODES_WORTH_A_NOTICE = 30
_log = logging.getLogger("partita")


@dataclass(frozen=True)
class Builder:
    device: str
    target: Target
    worker: Worker
    check: bool
    _stop: threading.Event = field(default_factory=threading.Event)

    def interrupt(self) -> None:
        self._stop.set()
        self.worker.interrupt()

    def build(self, graph: Graph) -> Executable:
        self._stop.clear()
        module = Module(graph, self.target)
        if not module.outputs:
            return Reshaping(graph, self.worker)
        key = key_of(module)
        with cache.locked(key):
            entry = cache.read(key)
            if entry is None or not entry.faults:
                try:
                    return self._build(module, key, entry)
                except Fault as fault:
                    entry = cache.Entry(faults=self._locate(graph, str(fault)))
                    cache.write(key, entry)
        nodes = [graph.nodes[position].name for position, _ in entry.faults]
        raise NodesRejected(self.device, nodes, "; or ".join(dict.fromkeys(why for _, why in entry.faults)))

    def _build(self, module: Module, key: str, stored: cache.Entry | None) -> Executable:
        entry = stored or cache.Entry(self._compile(module).content)
        place = "simulator" if self.worker.libraries.simulated else "card"
        trial = Trial(module.graph) if self.check and place not in entry.checked_on else None
        executable = self._load(module, Bmodel(key, entry.bmodel), trial)
        if trial:
            entry = replace(entry, checked_on=[*entry.checked_on, place])
        if entry is not stored:
            cache.write(key, entry)
        return executable

    def _compile(self, module: Module) -> Bmodel:
        if toolchain.problem():
            here = "" if toolchain.platform_problem() else "Run `partita setup bm`. Or: "
            raise DeviceError(
                f"its bmodel is not in {cache.folder()}, and there is no compiler here. {here}"
                "On Linux x86-64, run the same model and shapes on "
                f"bm:sim:{self.target.chip}:{self.target.precision}, "
                "and copy that machine's bmodels folder here. Use the objective 'priority' on both."
            )
        if (count := len(module.graph.nodes)) >= _NODES_WORTH_A_NOTICE:
            _log.info("Compiling %d nodes for the %s. Later runs will find them cached.", count, self.target)
        return compile_bmodel(module, self._stop)[0]

    def _load(self, module: Module, bmodel: Bmodel, trial: Trial | None) -> Executable:
        with contextlib.ExitStack() as stack:
            executable = BmodelExecutable(module, bmodel, self.worker)
            stack.callback(executable.close)
            try:
                if trial:
                    trial.check(executable, module.graph, self.target.precision)
            except WorkerFailed as failure:
                if self.worker.libraries.simulated and failure.status in _CRASHES:
                    raise Fault(str(failure)) from failure
                raise
            stack.pop_all()
        return executable

    def _locate(self, graph: Graph, reason: str) -> list[tuple[int, str]]:
        if toolchain.problem():
            return [(position, reason) for position in range(len(graph.nodes))]
        _log.info("%s: %s. Looking for the nodes at fault.", self.device, reason)
        trial = Trial(graph) if self.check else None

        def attempt(run: range) -> str | None:
            module = Module(part_of(graph, graph.nodes[run.start : run.stop]), self.target)
            try:
                if module.outputs:
                    self._load(module, compile_bmodel(module, self._stop)[0], trial).close()
            except Fault as fault:
                return str(fault)
            return None

        with self.worker.used_for():
            return find_faults(len(graph.nodes), reason, attempt)
