"""A plan's choices as JSON. It holds no measurement, so the same choices always give the same bytes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from partita.graph.ir import Graph, format_shape
from partita.graph.partition.plan import Plan
from partita.graph.partition.request import Kept, Objective
from partita.support.errors import PlanError, brief
from partita.support.toml_files import check_version

VERSION = 1
_FORMAT = "partita plan"
_DEPTH_SPREAD_OUT = {"segments": 3, "exclusions": 1, "devices": 1, "shapes": 1}


@dataclass(frozen=True)
class SavedPlan:
    model: str
    digest: str
    shapes: Mapping[str, tuple[int, ...]]
    objective: Objective
    max_latency_s: float | None
    devices: Mapping[str, Mapping[str, Any] | None]
    """By name, each with its profile if it was made from one."""
    fallback: bool
    exclusions: Mapping[tuple[str, str], str]
    kept: Kept

    def check_model(self, graph: Graph) -> None:
        if graph.digest != self.digest:
            raise PlanError(
                f"The plan {self.kept.file} is for another model: {self.model!r} with the hash "
                f"{self.digest[:12]}, and not {graph.name!r} with {graph.digest[:12]}. "
                "Make a plan for this one."
            )
        for name, shape in self.shapes.items():
            if name not in graph.inputs or not graph.values[name].admits(shape):
                raise PlanError(
                    f"The plan {self.kept.file} is for {name}={format_shape(shape)}. "
                    "Load the model with that shape, or make the plan again."
                )


def plan_text(plan: Plan, profiles: Mapping[str, Mapping[str, Any]]) -> str:
    """A group is one line, so a diff shows which nodes moved."""
    request = plan.request
    if plan.graph.input_shapes is None:
        raise PlanError(
            "A provisional plan cannot be saved. Fix the open sizes first, with --shape or shapes=."
        )
    content = {
        "format": _FORMAT,
        "version": VERSION,
        "model": {"name": plan.graph.name, "sha256": plan.graph.digest},
        "shapes": dict(plan.graph.input_shapes),
        "objective": request.objective,
        "max_latency_s": request.max_latency_s,
        "devices": [
            {"name": d.name} | ({"profile": profiles[d.name]} if d.name in profiles else {})
            for d in request.devices
        ],
        "fallback": request.fallback is not None,
        "eager": plan.eager,
        "exclusions": [
            {"device": d, "node": node, "reason": why} for (d, node), why in request.exclusions.items()
        ],
        "segments": [
            {"devices": s.homes, "groups": [group.names for group in s.groups]} for s in plan.segments
        ],
    }
    lines = [
        f'  "{key}": {_spread(value, _DEPTH_SPREAD_OUT.get(key, 0), "  ")}' for key, value in content.items()
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_plan(path: Path) -> SavedPlan:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise PlanError(f"Cannot read the plan {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise PlanError(
            f"{path} is not a plan file, or is damaged: {brief(error)}. Make the plan again."
        ) from error
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise PlanError(f"{path} is not a plan file. Write one with `partita plan MODEL -o FILE`.")
    check_version(content.get("version"), VERSION, f"the plan {path}")
    try:
        return _parsed(content, path)
    except (LookupError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else brief(error)
        raise PlanError(f"The plan {path} is damaged: {problem}. Make it again.") from error


def _parsed(content: Mapping[str, Any], path: Path) -> SavedPlan:
    if content["objective"] not in get_args(Objective):
        raise TypeError(f"{content['objective']!r} is no objective")
    homes = {
        _all(str, group): _all(str, segment["devices"])
        for segment in content["segments"]
        for group in segment["groups"]
    }
    if not all((*homes, *homes.values())) or len({n for names in homes for n in names}) != sum(
        map(len, homes)
    ):
        raise TypeError("a node has no device, or has two")
    model, digest = _all(str, [content["model"]["name"], content["model"]["sha256"]])
    fallback, eager = _all(bool, [content["fallback"], content["eager"]])
    exclusions = [_all(str, [item["device"], item["node"], item["reason"]]) for item in content["exclusions"]]
    names = _all(str, [item["name"] for item in content["devices"]])
    profiles = _all(dict | None, [item.get("profile") for item in content["devices"]])
    return SavedPlan(
        model,
        digest,
        {name: _all(int, shape) for name, shape in content["shapes"].items()},
        content["objective"],
        _all(float | int | None, [content["max_latency_s"]])[0],
        dict(zip(names, profiles, strict=True)),
        fallback,
        {(device, node): why for device, node, why in exclusions},
        Kept(homes, eager, str(path)),
    )


def _all(kind: Any, items: object) -> tuple[Any, ...]:
    if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
        raise TypeError(f"{brief(repr(items), 80)} is of the wrong type")
    return tuple(items)


def _spread(value: object, depth: int, indent: str) -> str:
    """JSON with a line for each item, down to `depth`."""
    if not depth or not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + "  "
    if isinstance(value, list):
        ends, lines = "[]", [_spread(item, depth - 1, inner) for item in value]
    else:
        ends, lines = (
            "{}",
            [f"{_spread(k, 0, '')}: {_spread(item, depth - 1, inner)}" for k, item in value.items()],
        )
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"
