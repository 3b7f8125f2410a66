"""`bm:sim` and `bm:emu`, each optionally followed by `:CHIP` or `:CHIP:PRECISION`."""

from partita.devices.bm import targets, toolchain
from partita.devices.bm.bridges import bridge
from partita.devices.bm.emulator import RoundingExecutable
from partita.devices.bm.executable import BmodelExecutable
from partita.devices.bm.subgraph import Subgraph
from partita.devices.bm.worker import Worker
from partita.devices.cpu.device import HostExecutable
from partita.graph.errors import DeviceError
from partita.graph.ir import Graph, Node, Value
from partita.graph.partition.device import Device, Executable, Offer
from partita.graph.partition.segment import Format, Group, Segment


class BmDevice(Device):
    """Both kinds ask the same bridges and the same cost model, so they get the same plan."""

    launch_s = targets.LAUNCH_S

    def __init__(self, name: str) -> None:
        _, kind, *target = name.lower().split(":", 3)
        if kind.isdigit():
            raise DeviceError(f"{name}: Partita does not drive Sophgo cards. Use bm:sim or bm:emu.")
        self.name, self._target = name, targets.Target(*target)
        if kind == "emu":
            self._worker = None
            self.simulation = f"the host computes what a {self._target} would take, with no toolchain"
        elif problem := toolchain.problem():
            raise DeviceError(f"{name}: {problem}")
        else:
            self._worker = Worker(self._target.chip)
            self.simulation = f"Sophgo's compiler and runtime, on their {self._target} simulator"

    def offer(self, graph: Graph) -> Offer:
        def groups_from(node: Node) -> list[Group]:
            bridge(Subgraph(graph, graph.variables(node)), node)
            return [Group((node,), self._target.node_s(graph, node))]

        return Offer.collect(graph, groups_from)

    def port(self, value: Value) -> Format:
        return Format(memory=self.name)  # a bmodel's ports are fp32 in every precision

    def transfer_s(self, nbytes: int) -> float:
        return targets.transfer_s(nbytes)

    def compile(self, segment: Segment) -> Executable:
        if self._worker is not None:
            return BmodelExecutable(segment, self._target, self._worker)
        if self._target.precision == "f32":
            return HostExecutable(segment.graph)
        return RoundingExecutable(segment, self._target.precision)
