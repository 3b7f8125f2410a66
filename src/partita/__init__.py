"""Run one neural network across unlike devices at once, and stream video through it.

Names are imported on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from partita import backend, devices, video
    from partita.graph.builder import GraphBuilder
    from partita.support.errors import PartitaError
    from partita.graph.ir import Graph
    from partita.graph.load import load
    from partita.graph.partition.plan import Plan
    from partita.graph.partition.explanation import explain
    from partita.runtime.accuracy.check import check
    from partita.runtime.saved_plans import load_plan, save_plan
    from partita.runtime.engine import Engine
    from partita.runtime.planning import partition
    from partita.runtime.together import partition_together
    from partita.viewer.formats import view

__all__ = ["Engine", "Graph", "GraphBuilder", "PartitaError", "Plan", "backend", "check", "explain", "load_plan", "save_plan", "devices", "load", "partition", "partition_together", "video", "view"]

_HOMES = {
    "Engine": "runtime.engine",
    "Graph": "graph.ir",
    "GraphBuilder": "graph.builder",
    "PartitaError": "support.errors",
    "Plan": "graph.partition.plan",
    "check": "runtime.accuracy.check",
    "explain": "graph.partition.explanation",
    "load": "graph.load",
    "load_plan": "runtime.saved_plans",
    "partition": "runtime.planning",
    "partition_together": "runtime.together",
    "save_plan": "runtime.saved_plans",
    "view": "viewer.formats",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"partita.{_HOMES[name]}"), name)
        if name in __all__:
            return import_module(f"partita.{name}")
        raise AttributeError(f"module 'partita' has no attribute {name!r}")
