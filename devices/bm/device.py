"""`bm:0`, `bm:sim` and `bm:emu`, each optionally followed by `:CHIP` or `:CHIP:PRECISION`."""

import contextlib
import math
import re
from functools import partial

from partita.devices.bm import cost, libraries
from partita.devices.bm.bridges import bridge
from partita.devices.bm.builder import Builder
from partita.devices.bm.emulator import RoundingExecutable, require_fp16_weights
from partita.devices.bm.executable import BmodelExecutable
from partita.devices.bm.overflow import OverflowWatch
from partita.devices.bm.precisions import Arithmetic
from partita.devices.bm.subgraph import Subgraph
from partita.devices.bm.targets import CHIP_IDS, CORES, PRECISIONS, Target
from partita.devices.bm.worker import Worker
from partita.devices.cpu.device import HostExecutable
from partita.graph.ir import Graph, Node, Value
from partita.graph.partition.device import Device, Executable, Offer
from partita.graph.partition.segment import Format, Group, Segment
from partita.support.errors import DeviceError


def cards() -> list[str]:
    """The device names of the cards that Sophgo's driver has found."""
    return [f"bm:{index}" for index in libraries.card_indices()]


class BmDevice(Device):
    """A card, Sophgo's simulator or the host. All ask the same bridges and costs, so they get the same plan.

    With `check`, each new bmodel is tried once against the CPU. `timeout_s` is how long the runtime may take
    over a call before it counts as hung: by default a minute, and more for large work.
    """

    launch_s = cost.LAUNCH_S
    cost_basis = "modelled, from the compiler's estimates and assumed transfers"

    def __init__(self, name: str, *, check: bool = True, timeout_s: float | None = None) -> None:
        if not (match := re.fullmatch(r"bm:(sim|emu|\d+)(?::([^:]*)(?::(.*))?)?", name.lower())):
            raise DeviceError(
                f"{name!r} is not a BM device. Name one as in bm:0, bm:sim or bm:emu:bm1684x:fp16."
            )
        if timeout_s is not None and not 0 < timeout_s < math.inf:
            raise DeviceError(f"{name}: timeout_s must be a number of seconds above 0, not {timeout_s!r}.")
        kind, *parts = (part for part in match.groups() if part is not None)
        self.name, self.target, self._builder = name, Target(*parts), None
        self.twin_key, self.lanes = (self.target, kind), CORES[self.target.chip]
        self.hardware_key = BmDevice, int(kind) if kind.isdecimal() else name
        # A value that overflows fp16 is noticed only on the host.
        self.keeps_values = self.target.precision != "fp16"
        if kind == "emu":
            self.simulation = f"the host computes what a {self.target} would take, with no toolchain"
            return
        try:
            if kind == "sim":
                worker = Worker.shared(libraries.of_simulator(self.target.chip), timeout_s)
                self.simulation = f"Sophgo's compiler and runtime, on their {self.target} simulator"
            else:
                worker = Worker.shared(libraries.of_card(int(kind)), timeout_s)
                self.target, self.lanes = _ask_card(worker, self.target if parts else None)
                self.twin_key = self.target, "card"
        except DeviceError as error:
            raise DeviceError(f"{name}: {error}") from error
        self._builder = Builder(name, self.target, worker, self.lanes, check)

    def offer(self, graph: Graph) -> Offer:
        def groups_from(node: Node) -> list[Group]:
            net = Subgraph(graph, graph.variables(node), self.target)
            bridge(net, node)
            if self.target.precision == "fp16":
                require_fp16_weights(graph, node)
            return [Group((node,), cost.layers_s(net.layers, self.target))]

        return Offer.collect(graph, groups_from)

    def port(self, value: Value) -> Format:
        return Format(memory=self.name)  # a bmodel's ports are fp32 in every precision

    def transfer_s(self, nbytes: int) -> float:
        return cost.transfer_s(nbytes, self.target)

    def compile(self, segment: Segment) -> Executable:
        graph = segment.graph
        arithmetic = Arithmetic.uniform(graph, self.target.precision)
        emulate = partial(RoundingExecutable, graph, self.name, arithmetic)
        if self._builder is None:
            return HostExecutable(graph) if arithmetic.narrowest == "fp32" else emulate()
        executable = self._builder.build(graph, arithmetic)
        if isinstance(executable, BmodelExecutable):
            executable.keep_for(segment)
        if "fp16" in arithmetic.precisions.values():
            return OverflowWatch(executable, emulate, first_batch=self._builder.check)
        return executable

    def open_hardware(self) -> contextlib.AbstractContextManager[object]:
        return self._builder.worker.used_for() if self._builder else super().open_hardware()

    def interrupt(self) -> None:
        if self._builder is not None:
            self._builder.interrupt()


def _ask_card(worker: Worker, named: Target | None) -> tuple[Target, int]:
    """Its target and cores. The CV186AH is a BM1688 with one."""
    number, cores = worker.chip()
    if (chip := CHIP_IDS.get(number)) is None:
        raise DeviceError(f"its chip ({number:#x}) is none of {', '.join(PRECISIONS)}.")
    if named and named.chip != chip:
        raise DeviceError(f"the card is a {chip}, not a {named.chip}. Name that chip, or none.")
    return named or Target(chip), min(cores, CORES[chip])
