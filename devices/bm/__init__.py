"""Sophgo's BM TPUs: bridges from ONNX, the vendor's compiler, and its runtime in a worker process."""

from partita.devices.bm.bridges import bridged_ops, register_bridge
from partita.devices.bm.device import BmDevice
from partita.devices.bm.subgraph import Si32, Subgraph

__all__ = ["BmDevice", "Si32", "Subgraph", "bridged_ops", "register_bridge"]
