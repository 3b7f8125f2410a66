"""The devices that Partita ships, and what it takes to write another."""

from typing import TYPE_CHECKING

from partita.graph.ir import Node
from partita.graph.partition.device import Device, Executable, Offer, Refusal, Resident
from partita.graph.partition.segment import Format, Group, Segment
from partita.support.errors import NodesRejected
from partita.support.imports import on_first_use

if TYPE_CHECKING:
    from partita.devices import bm, fpga
    from partita.devices.paced import PacedDevice

__all__ = [
    "Device",
    "Executable",
    "Format",
    "Group",
    "Node",
    "NodesRejected",
    "Offer",
    "PacedDevice",
    "Refusal",
    "Resident",
    "Segment",
    "bm",
    "fpga",
]

_HOMES = {"PacedDevice": "partita.devices.paced"}

if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any misspelt name
    __getattr__, __dir__ = on_first_use(__name__, _HOMES)
