"""From what a user asks for to a plan."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import get_args

from partita.devices.cpu.device import CpuDevice
from partita.devices.registry import open_device
from partita.graph.errors import DeviceError, ModelError, PlanError, suggestion
from partita.graph.ir import Graph
from partita.graph.partition.device import Device
from partita.graph.partition.plan import Plan
from partita.graph.partition.planner import make_plan
from partita.graph.partition.request import Objective, Request, resolve_pins
from partita.graph.partition.segment import HOST
from partita.graph.passes.bind_shapes import bind_shapes


def partition(
    graph: Graph,
    devices: Iterable[str | Device] = ("cpu",),
    *,
    fallback: bool = True,
    objective: Objective = "throughput",
    pin: Mapping[str, str | Device] | None = None,
) -> Plan:
    """Decide where each node of `graph` runs.

    With `fallback`, a CPU that is not listed takes what the listed devices refuse, and only that.
    `objective` is "throughput", "latency", or "priority": the first listed device that accepts a node.
    `pin` sends nodes to a device, by name, by a glob on names, or as "op:Conv".

    A batch size that the model leaves open is planned as 1. Where other sizes are open, the plan is
    provisional. Either way, the engine plans again for the shapes that really come.
    """
    if not isinstance(graph, Graph):
        raise PlanError(f"partition takes the graph that partita.load returns, not {type(graph).__name__}.")
    if objective not in (objectives := get_args(Objective)):
        raise PlanError(
            f"Unknown objective {objective!r}. Choose from {', '.join(objectives)}."
            + suggestion(objective, objectives)
        )
    if not isinstance(pin, Mapping | None):
        raise PlanError(f"Pins are a dict such as {{'layer4.*': 'cpu'}}, not {type(pin).__name__}.")
    listed = _open_all(
        devices if isinstance(devices, Iterable) and not isinstance(devices, str) else [devices]
    )
    spare = CpuDevice() if fallback and all(device.name != CpuDevice.name for device in listed) else None
    request = Request(graph, listed, spare, objective)
    patterns = {key: to.name if isinstance(to, Device) else to for key, to in (pin or {}).items()}
    request = replace(request, pins=resolve_pins(graph, patterns, (d.name for d in request.all_devices)))
    graph = _with_batch_of_one(graph)
    return make_plan(request, graph) if graph.input_shapes is not None else _provisional(request, graph)


def _open_all(devices: Iterable[str | Device]) -> tuple[Device, ...]:
    opened = tuple(open_device(item) if isinstance(item, str) else item for item in devices)
    if not opened:
        raise DeviceError("No device is listed. Name at least one, such as 'cpu'.")
    taken = {HOST.memory}
    for device in opened:
        if not isinstance(device, Device):
            raise DeviceError(f"A device is a name or a partita.devices.Device, not {type(device).__name__}.")
        if device.name in taken:
            raise DeviceError(
                f"The device name {device.name!r} is taken. List each device once, by its own name."
            )
        if device.lanes < 1:
            raise DeviceError(f"The device {device.name!r} needs at least one lane, not {device.lanes}.")
        taken.add(device.name)
    return opened


def _with_batch_of_one(graph: Graph) -> Graph:
    open_inputs = [graph.values[name] for name in graph.inputs if not graph.values[name].is_static]
    if open_inputs and all(v.shape and v.shape[1:] == v.dims[1:] for v in open_inputs):
        with contextlib.suppress(ModelError):  # then that dimension is no batch size
            return bind_shapes(graph, {value.name: value.dims for value in open_inputs})
    return graph


def _provisional(request: Request, graph: Graph) -> Plan:
    """Nodes that a device cannot judge until their shapes are fixed wait elsewhere, whatever pins say."""
    offers = {device.name: device.offer(graph) for device in request.all_devices}
    pins = {node: device for node, device in request.pins.items() if node not in offers[device].undecided}
    relaxed = replace(request, pins=pins)
    if CpuDevice.name not in offers:
        hopeless = set.intersection(*(set(offer.refusals) - offer.undecided for offer in offers.values()))
        exclusions = {(CpuDevice.name, node): "fallback is off" for node in hopeless}
        relaxed = replace(relaxed, fallback=CpuDevice(), exclusions=exclusions)
    return replace(make_plan(relaxed, graph), request=request)
