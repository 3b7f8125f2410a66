"""A plan made ready to run: its segments compiled, and wired into the scheduler's stages."""

import copy
import logging
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from partita.devices.cpu.convert import converter
from partita.graph.ir import Array
from partita.graph.partition.device import Executable
from partita.graph.partition.plan import Plan
from partita.graph.partition.segment import HOST, Format, Segment
from partita.scheduler.lanes import Lane
from partita.scheduler.pipeline import Program, Replica, Stage, Step, Tensors, device_failure
from partita.support.errors import PartitaError, brief

_log = logging.getLogger("partita")


class CompiledPlan:
    """Transfers need no stage: they are the `prepare` and `collect` of the segments at their ends."""

    def __init__(
        self, plan: Plan, lane: Callable[[str], Lane], *, wanted: Callable[[], bool], traced: bool
    ) -> None:
        """Compile while it is wanted: on each device's own lane, so that they work side by side."""

        def compile_on(device: str, segment: Segment) -> Executable:
            if not wanted():
                raise PartitaError("the engine was closed")
            return plan.devices[device].compile(segment.on(device))

        self.plan, self._lane, self._traced = plan, lane, traced
        self._executables: dict[Segment, list[tuple[str, Lane, Future[Executable]]]] = {}
        try:
            for segment in plan.segments:
                self._executables[segment] = []
                for index, device in enumerate(segment.replicas):
                    own = lane(f"{device} #{segment.replicas[:index].count(device)}")
                    future = own.call(partial(compile_on, device, segment))
                    self._executables[segment].append((device, own, future))
            stages = [*map(self._segment_stage, plan.segments), *self._conversion_stages()]
        except BaseException:
            self.close()
            raise
        self.program = Program(stages, (_key(name, HOST) for name in plan.graph.outputs))

    def feed(self, inputs: Mapping[str, Array]) -> Tensors:
        return {_key(name, HOST): array for name, array in inputs.items()}

    def outputs(self, tensors: Tensors) -> dict[str, Array]:
        """Each an array of its own, although a segment may pass one through under another name."""
        constants, outputs, given = self.plan.graph.constants, {}, set()
        for name in self.plan.graph.outputs:
            array = constants[name] if name in constants else tensors[_key(name, HOST)]
            outputs[name] = copy.copy(array) if name in constants or id(array) in given else array
            given.add(id(array))
        return outputs

    def close(self) -> None:
        """Queue each executable's `close` on the lane that compiled it."""
        for replicas in self._executables.values():
            for device, lane, future in replicas:
                lane.post(partial(_close, device, future))
        self._executables = {}

    def _segment_stage(self, segment: Segment) -> Stage:
        replicas = []
        for device, lane, future in self._executables[segment]:
            if (error := future.exception()) is not None:
                raise device_failure(error, device, f"compile {segment.name}")
            executable, host = future.result(), self._host_lane(device)
            steps = [
                Step("prepare", host, executable.prepare),
                Step("dispatch", lane, executable.dispatch),
                Step("collect", host, executable.collect),
            ]
            # A phase that only passes the batch on is not worth a trip to its lane, unless it is traced.
            # But finishing a batch takes long enough to be kept off the device's lane.
            finishes = not segment.outputs.keys().isdisjoint(self.plan.graph.outputs)
            kept = [
                x for x in steps if self._traced or not _passes_on(x) or (finishes and x.phase == "collect")
            ]
            replicas.append(Replica(device, kept))
        return Stage(segment.name, _keys(segment.inputs), _keys(segment.outputs), replicas)

    def _conversion_stages(self) -> list[Stage]:
        """One for each layout and precision that a value is wanted in, whoever and however many want it.

        It runs on the host lane of the first device that wants it, or of the producer for a model output.
        """
        segments = self.plan.segments
        made = {name: (port, s.device) for s in segments for name, port in s.outputs.items()}
        wanted = [(name, port, s.device) for s in segments for name, port in s.inputs.items()]
        wanted += [(name, HOST, made[name][1]) for name in self.plan.graph.outputs if name in made]
        functions: dict[tuple[Format, Format], Callable[[Array], Array]] = {}
        stages: dict[Hashable, Stage] = {}
        for name, port, device in wanted:
            source, target = _on_host(made[name][0] if name in made else HOST), _on_host(port)
            if source != target and _key(name, target) not in stages:
                if (source, target) not in functions:
                    functions[source, target] = converter(source, target)
                step = Step("convert", self._host_lane(device), partial(_convert, functions[source, target]))
                stages[_key(name, target)] = Stage(
                    f"{name} to {target.precision} {target.layout}",
                    _keys({name: source}),
                    _keys({name: target}),
                    [Replica(device, [step])],
                )
        return list(stages.values())

    def _host_lane(self, device: str) -> Lane:
        return self._lane(f"{device} host")


def _passes_on(step: Step) -> bool:
    return getattr(step.work, "__func__", None) in (Executable.prepare, Executable.collect)


def _on_host(port: Format) -> Format:
    return replace(port, memory=HOST.memory)


def _key(name: str, port: Format) -> Hashable:
    return name, port.layout, port.precision


def _keys(ports: Mapping[str, Format]) -> dict[str, Hashable]:
    return {name: _key(name, port) for name, port in ports.items()}


def _convert(function: Callable[[Array], Array], arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: function(array) for name, array in arrays.items()}


def _close(device: str, compiled: Future[Executable]) -> None:
    try:
        if compiled.exception() is None:
            compiled.result().close()
    except Exception as error:
        _log.warning("%s failed to close a segment: %s", device, brief(error))
