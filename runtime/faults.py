"""What the engine does about a device that fails or hangs."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal, get_args

from partita.devices.cpu.device import CpuDevice
from partita.graph.partition.request import Request
from partita.scheduler.failures import DeviceFailure
from partita.support.errors import NodesRejected, PlanError, suggestion

OnDeviceFailure = Literal["error", "fallback"]

_FALLBACK_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class FaultPolicy:
    on_device_failure: OnDeviceFailure = "error"
    device_timeout_s: float | None = None

    def __post_init__(self) -> None:
        if self.on_device_failure not in (choices := get_args(OnDeviceFailure)):
            raise PlanError(
                f"on_device_failure must be 'error' or 'fallback', not {self.on_device_failure!r}."
                + suggestion(self.on_device_failure, choices)
            )
        given: object = self.device_timeout_s
        if given is not None and not (isinstance(given, Real) and float(given) > 0):
            raise PlanError(f"A device's timeout must be over 0 seconds, not {given!r}.")

    @property
    def falls_back(self) -> bool:
        return self.on_device_failure == "fallback"

    @property
    def timeout_s(self) -> float | None:
        return self.device_timeout_s or (_FALLBACK_TIMEOUT_S if self.falls_back else None)

    def can_cure(self, error: BaseException) -> bool:
        """Whether another plan may do better. The CPU stays, since it is what the others fall back on."""
        is_out = isinstance(error, DeviceFailure) and self.falls_back and error.device != CpuDevice.name
        return is_out or isinstance(error, NodesRejected)


def without_device(request: Request, name: str) -> Request:
    devices = tuple(device for device in request.devices if device.name != name) or (CpuDevice(),)
    pinned = [node for node, device in request.pins.items() if device == name]
    return unpinned(replace(request, devices=devices), pinned)


def unpinned(request: Request, nodes: Collection[str]) -> Request:
    """The request with these nodes free to move, and with a CPU for those that no other device takes."""
    freed = set(nodes)
    pins = {node: device for node, device in request.pins.items() if node not in freed}
    listed = any(device.name == CpuDevice.name for device in request.devices)
    return replace(request, pins=pins, fallback=None if listed else request.fallback or CpuDevice())
