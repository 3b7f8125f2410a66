"""Run one neural network across unlike devices at once, and stream video through it.

Names are imported on first use, so that the command starts quickly.
"""

from typing import TYPE_CHECKING

from partita.support.imports import on_first_use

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
    "Engine": "partita.runtime.engine",
    "Graph": "partita.graph.ir",
    "GraphBuilder": "partita.graph.builder",
    "PartitaError": "partita.support.errors",
    "Plan": "partita.graph.partition.plan",
    "check": "partita.runtime.accuracy.check",
    "explain": "partita.graph.partition.explanation",
    "load": "partita.graph.load",
    "load_plan": "partita.runtime.saved_plans",
    "partition": "partita.runtime.planning",
    "partition_together": "partita.runtime.together",
    "save_plan": "partita.runtime.saved_plans",
    "view": "partita.viewer.formats",
}

if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any misspelt name
    __getattr__, __dir__ = on_first_use(__name__, _HOMES)
