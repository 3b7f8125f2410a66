"""The cost model. A plan and the search are both priced by it, one plan or a whole population at a time.

Devices give the costs of their groups and transfers. This module adds the cost of a conversion on the host,
says when a value has to be carried, and turns everyone's time into the load on each resource.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from partita.graph.ir import Array, Value
from partita.graph.partition.device import Device
from partita.graph.partition.request import Host
from partita.graph.partition.segment import HOST, Format
from partita.graph.quantisation.calibration import BYTES

# Assumed figures for one host core: bytes read and written, and the fixed cost of a call.
_HOST_BYTES_PER_S = 8e9
_HOST_CALL_S = 15e-6


def stored_bytes(value: Value, stored_as: Format) -> int:
    return value.nbytes * BYTES[stored_as.precision] // BYTES["fp32"]


def conversion_s(value: Value, source: Format, target: Format) -> float:
    """One change of layout or precision, on the host."""
    return _HOST_CALL_S + (stored_bytes(value, source) + stored_bytes(value, target)) / _HOST_BYTES_PER_S


def transfer_s(device: Device, value: Value, port: Format) -> float:
    """Carrying a value between the host's memory and a segment's port, either way."""
    return 0.0 if port.memory == HOST.memory else device.transfer_s(stored_bytes(value, port))


def keeps_values(device: Device, homes: Sequence[str]) -> bool:
    """Whether values can stay on a device between segments that run on `homes`.

    With replicas on several devices, the next segment of a batch may run on another.
    """
    return device.keeps_values and len(homes) == 1


class Workload(ABC):
    """Work that goes no faster than its busiest resource: a plan's batches, or a pipeline's frames."""

    @property
    @abstractmethod
    def loads_s(self) -> Mapping[str, float]:
        """Seconds for each batch or frame, by resource."""

    @property
    def bottleneck(self) -> str:
        return max(self.loads_s, key=self.loads_s.__getitem__)

    @property
    def predicted_fps(self) -> float:
        """How many a second, with all the resources at work side by side."""
        period_s = self.loads_s[self.bottleneck]
        return 1 / period_s if period_s else math.inf


class Resources:
    """What work is loaded onto: a lane of each device, the host's cores, and the host's work done in turn.

    Work is paid for by a device or, last in order, by the host.
    """

    def __init__(
        self,
        devices: Sequence[Device],
        host: Host,
        twins: Mapping[str, Sequence[str]],
        background_s: Mapping[str, float] | None = None,
    ) -> None:
        """A device's work is shared out over its `twins`, if it has any. `background_s` is the request's."""
        self._host, index = host, {device.name: number for number, device in enumerate(devices)}
        cores, in_turn = len(devices), len(devices) + 1
        self.shares = np.zeros((len(devices) + 2, len(devices) + 1))
        """`[resource, payer]`: what one second of a payer's time adds to each resource."""
        for payer, device in enumerate(devices):
            members = [index[name] for name in twins.get(device.name, [device.name])]
            self.shares[members, payer] = 1 / (len(members) * device.lanes)
            self.shares[cores, payer] = device.shares_host / device.lanes
        self.shares[[cores, in_turn], -1] = 1 / host.cores, 1
        self.fixed_s = np.zeros(len(self.shares))
        """By resource: what no placement changes."""
        self.fixed_s[cores] = host.frame_s / host.cores
        for name, load_s in (background_s or {}).items():
            if name in index or name == HOST.memory:
                self.fixed_s[index.get(name, cores)] += load_s

    def loads_s(self, paid_s: Array, segments: Array) -> Array:
        """`[resource, column]`, from the seconds of each `[payer, column]` and each column's segments."""
        loads_s = np.einsum("rp,pc->rc", self.shares, paid_s) + self.fixed_s[:, None]
        loads_s[-1] = np.maximum(loads_s[-1] + segments * self._host.segment_s, self._host.frame_s)
        return np.asarray(loads_s)
