"""Sophgo's BM TPUs: bridges from ONNX, the vendor's compiler, and its runtime in a worker process."""

from typing import TYPE_CHECKING

from partita.support.imports import on_first_use

if TYPE_CHECKING:
    from partita.devices.bm.bridges import bridged_ops, register_bridge
    from partita.devices.bm.device import BmDevice
    from partita.devices.bm.subgraph import Si32, Subgraph

__all__ = ["BmDevice", "Si32", "Subgraph", "bridged_ops", "register_bridge"]

_HOMES = {
    "BmDevice": "partita.devices.bm.device",
    "Si32": "partita.devices.bm.subgraph",
    "Subgraph": "partita.devices.bm.subgraph",
    "bridged_ops": "partita.devices.bm.bridges",
    "register_bridge": "partita.devices.bm.bridges",
}

if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any misspelt name
    __getattr__, __dir__ = on_first_use(__name__, _HOMES)
