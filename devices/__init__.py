"""The devices that Partita ships, and what it takes to write another."""

from partita.devices import bm, fpga
from partita.devices.paced import PacedDevice
from partita.graph.ir import Node
from partita.graph.partition.device import Device, Executable, Offer, Refusal, Resident
from partita.graph.partition.segment import Format, Group, Segment
from partita.support.errors import NodesRejected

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
