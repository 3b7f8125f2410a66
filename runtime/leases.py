"""The devices that one engine holds: timing their calls, and letting go of them."""

import logging
from collections.abc import Iterable
from functools import partial

import anyio

from partita.devices.hosted.core_budget import CORES
from partita.graph.partition.device import Device
from partita.scheduler.owners import Lease
from partita.scheduler.routes import abandon_overdue
from partita.support.errors import brief

_CHECK_EVERY_S, _GLANCE_S = 0.1, 0.002
# On closing, how long calls get to return: by themselves, and then once their devices are interrupted.
_GRACE_S, _INTERRUPTED_S = 0.8, 0.3
_log = logging.getLogger("partita")


class Leases:
    """For the tasks of one supervisor."""

    def __init__(self) -> None:
        self._leases: dict[str, Lease] = {}
        self._hung: dict[Lease, object] = {}  # each with the call that was given up

    def of(self, device: Device) -> Lease:
        if device.name not in self._leases:
            self._leases[device.name] = Lease(device)
        return self._leases[device.name]

    def is_hung(self, name: str) -> bool:
        """Whether a call that passed its timeout has still not returned."""
        lease = self._leases.get(name)
        return lease in self._hung and any(x.lane.running is self._hung[lease] for x in lease.inlets.values())

    async def watch(self, timeout_s: float) -> None:
        """Give up each call that takes this long, with the batches that wait behind it."""
        while True:
            await anyio.sleep(_CHECK_EVERY_S)
            for name, lease in self._leases.items():
                for inlet in lease.inlets.values():
                    if (call := inlet.lane.running) and abandon_overdue(inlet, name, timeout_s):
                        self._hung[lease] = call
                        CORES.revoke(inlet.lane.thread)
                        _interrupt(lease.device)

    async def end_calls(self) -> list[Lease]:
        """Wait for the calls under way, and interrupt those that take too long. Gives the stuck leases."""
        leases = list(self._leases.values())
        await _served((x for x in leases if not self.is_hung(x.device.name)), _GRACE_S)
        for lease in (busy := [lease for lease in leases if lease.is_served]):
            if not lease.is_shared:  # or the other engines' batches would fail with it
                _interrupt(lease.device)
        stuck = await _served(busy, _INTERRUPTED_S)
        for inlet in (inlet for lease in stuck for inlet in lease.inlets.values() if inlet.is_served):
            CORES.revoke(inlet.lane.thread)
        return stuck

    async def release(self, stuck: list[Lease]) -> None:
        async with anyio.create_task_group() as tasks:
            for lease in self._leases.values():
                tasks.start_soon(partial(lease.release, stuck=lease in stuck))


async def _served(leases: Iterable[Lease], patience_s: float) -> list[Lease]:
    """Those that a lane still works for after so long."""
    busy = list(leases)
    with anyio.move_on_after(patience_s):
        while busy := [lease for lease in busy if lease.is_served]:  # noqa: ASYNC110 (lanes signal nothing)
            await anyio.sleep(_GLANCE_S)
    return busy


def _interrupt(device: Device) -> None:
    try:
        device.interrupt()
    except Exception as error:
        _log.warning("%s failed to end its calls: %s", device.name, brief(error))
