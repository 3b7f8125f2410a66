"""The page: its styles, its scripts and the plan, in one file that asks the network for nothing."""

import html
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import Protocol

from partita.graph.partition.explanation import explain
from partita.graph.partition.plan import Plan
from partita.support.collector import collector_paused
from partita.support.json_values import finite
from partita.viewer import words
from partita.viewer.diagram import colours
from partita.viewer.drawing import Drawing, Json

_STYLES = ("page.css", "graph.css", "panel.css", "timeline.css")
_SCRIPTS = (
    "elements",
    "model",
    "place",
    "shapes",
    "graph",
    "summary",
    "details",
    "search",
    "timeline",
    "main",
)


class Difference(Protocol):
    @property
    def cosine(self) -> float: ...
    @property
    def error(self) -> float: ...


class LayerError(Protocol):
    @property
    def nodes(self) -> Sequence[str]: ...
    @property
    def total(self) -> Difference: ...
    @property
    def own(self) -> Difference: ...


class Accuracy(Protocol):
    """What the page needs of the answer of `partita.check`."""

    @property
    def samples(self) -> int: ...
    @property
    def outputs(self) -> Mapping[str, Difference]: ...
    @property
    def layers(self) -> Sequence[LayerError]: ...
    @property
    def rejected(self) -> Mapping[str, str]: ...


@collector_paused()
def html_page(plan: Plan, run: Json | None, accuracy: Accuracy | None) -> str:
    figures = {"version": 1, **_summary(plan), "run": run, "accuracy": accuracy and _accuracy(accuracy)}
    content = finite(figures)
    content["diagram"] = Drawing(plan).content()
    parts = {
        "title": html.escape(words.clipped(plan.graph.name, 120)),
        "styles": "\n".join(map(_part, _STYLES)),
        "scripts": "\n".join(_part(f"{name}.js") for name in _SCRIPTS),
        "content": json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),  # no </script>
    }
    # One pass, so that nothing that was put in is searched again.
    return re.sub(r"\{\{(\w+)\}\}", lambda found: parts[found[1]], _part("page.html"))


def _summary(plan: Plan) -> Json:
    graph, palette = plan.graph, colours(plan)
    return {
        "model": graph.name,
        "inputs": [(name, words.shape(graph.values[name])) for name in graph.inputs],
        "nodes": len(graph.nodes),
        "objective": plan.request.objective,
        "provisional": graph.input_shapes is None,
        "fps": plan.predicted_fps,
        "unit": words.rate_unit(plan),
        "latency_s": plan.predicted_latency_s,
        "bottleneck": plan.bottleneck,
        "loads_s": list(plan.loads_s.items()),
        "devices": [
            {
                "name": device.name,
                "colour": palette[device.name],
                "lanes": device.lanes,
                "simulation": device.simulation,
                "basis": words.basis(plan, device.name),
                "costs": plan.cost_basis(device.name),
            }
            for device in plan.request.all_devices
        ],
        "budget": plan.budget and asdict(plan.budget),
        **asdict(explain(plan)),
    }


def _accuracy(accuracy: Accuracy) -> Json:
    def pair(found: Difference) -> Json:
        return {"cosine": found.cosine, "error": found.error}

    return {
        "samples": accuracy.samples,
        "outputs": [(name, pair(found)) for name, found in accuracy.outputs.items()],
        "layers": [{"nodes": x.nodes, "total": pair(x.total), "own": pair(x.own)} for x in accuracy.layers],
        "rejected": list(accuracy.rejected.items()),
    }


def _part(name: str) -> str:
    return (files("partita.viewer") / "page" / name).read_text(encoding="utf-8")
