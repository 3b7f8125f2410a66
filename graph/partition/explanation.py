"""How a plan compares with its rivals, and what each fallback costs it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from networkx.utils import UnionFind

from partita.graph.ir import Node
from partita.graph.partition.device import Device
from partita.graph.partition.options import gather_options
from partita.graph.partition.plan import Plan
from partita.graph.partition.planner import best_plan, score
from partita.graph.partition.request import Request
from partita.graph.partition.search.estimator import Estimator
from partita.graph.partition.search.pricing import priced_placements
from partita.graph.partition.search.space import Space
from partita.graph.partition.segment import Group
from partita.support.errors import PlanError

_PRICING_WORK = 15_000  # fallbacks x nodes
_SEARCH_WORK = 3_000  # the same, for those whose what-if plan is also searched for
_SEARCH_EFFORT = 0.2


@dataclass(frozen=True)
class Rival:
    name: str
    fps: float
    latency_s: float


@dataclass(frozen=True)
class Fallback:
    """Nodes that one device refuses for the same reasons. Each of its `places` is a connected run of them."""

    device: str
    nodes: tuple[str, ...]
    reasons: tuple[str, ...]
    places: int
    homes: tuple[str, ...]
    """The devices that run the nodes instead."""
    crossings: int
    """How many values pass between the nodes and the device that refuses them."""
    fps_without: float | None = None
    """Of the plan in which that device takes the nodes at no cost. None past a limit on the work."""
    latency_without_s: float | None = None


@dataclass(frozen=True)
class Explanation:
    rivals: tuple[Rival, ...]
    """Priority placement, and then each device alone: with no pins, and the CPU for what it refuses."""
    bound_fps: float
    """No plan for the request can be faster."""
    fallbacks: tuple[Fallback, ...]
    """The dearest first."""


def explain(plan: Plan) -> Explanation:
    """Every figure is a prediction from the same costs as the plan's own."""
    if not isinstance(plan, Plan):
        raise PlanError(f"explain takes the plan that partita.partition returns, not {type(plan).__name__}.")
    request = replace(plan.request, kept=None, pins=plan.request.pins if _is_searched(plan) else {})
    if plan.graph.input_shapes is None or not plan.graph.nodes:  # a provisional plan has no price to compare
        return Explanation((), math.inf, tuple(_fallbacks(plan)))
    options = gather_options(plan.graph, request, plan.offers)
    effort = min(1.0, _SEARCH_WORK / len(plan.graph.nodes))
    _, bound_s = priced_placements(Estimator(Space(options), request.host, {}), effort)
    bound_s = max(bound_s, request.host.frame_s, request.host.segment_s)
    return Explanation(tuple(_rivals(plan, request)), 1 / bound_s, _priced(plan, request))


def _is_searched(plan: Plan) -> bool:
    """A plan file's pins are not the user's: they only hold the plan as it was saved."""
    return plan.request.kept is None or plan.request.kept.file is None


def _rivals(plan: Plan, request: Request) -> Iterator[Rival]:
    by_priority = replace(request, objective="priority")
    cpu = next((d for d in request.all_devices if d.any_layout and not plan.offers[d.name].refusals), None)

    def alone(device: Device) -> Request:
        return replace(by_priority, devices=(device,), fallback=None if device is cpu else cpu, pins={})

    singles = [(device.name, alone(device)) for device in request.devices] * (len(request.devices) > 1)
    for name, wanted in (("priority", by_priority), *singles):
        try:
            rival = plan if wanted == plan.request else best_plan(wanted, plan.graph, plan.offers)
        except PlanError:
            continue  # it refuses a node, and there is no CPU to take that
        yield Rival(name, rival.predicted_fps, rival.predicted_latency_s)


def _priced(plan: Plan, request: Request) -> tuple[Fallback, ...]:
    found, size = sorted(_fallbacks(plan), key=lambda item: -item.crossings), len(plan.graph.nodes)
    for rank, item in enumerate(found[: max(1, _PRICING_WORK // size)]):
        without = _plan_without(plan, request, item, search=(rank + 1) * size <= _SEARCH_WORK)
        found[rank] = replace(
            item, fps_without=without.predicted_fps, latency_without_s=without.predicted_latency_s
        )

    def gain(item: Fallback) -> float:
        if request.objective == "latency":
            return -round(item.latency_without_s or plan.predicted_latency_s, 12)
        return round(item.fps_without or plan.predicted_fps, 6)

    return tuple(sorted(found, key=gain, reverse=True))


def _plan_without(plan: Plan, request: Request, fallback: Fallback, *, search: bool) -> Plan:
    """The best of the plan as it is, the same with the nodes moved, and one that is made afresh."""
    device, gone, offer = fallback.device, set(fallback.nodes), plan.offers[fallback.device]
    free = [Group((node,), 0.0) for node in plan.graph.nodes if node.name in gone]
    refusals = {name: why for name, why in offer.refusals.items() if name not in gone}
    groups = [group for group in offer.groups if len(group.nodes) > 1 or group.nodes[0].name not in gone]
    offers = {**plan.offers, device: replace(offer, groups=[*groups, *free], refusals=refusals)}
    exclusions = {
        key: why for key, why in request.exclusions.items() if key[0] != device or key[1] not in gone
    }
    request = replace(request, exclusions=exclusions)
    if request.objective == "priority":
        return best_plan(request, plan.graph, offers)
    kept = plan.kept
    homes = {names: to for names, to in kept.homes.items() if gone.isdisjoint(names)}
    moved = replace(kept, homes=homes | {group.names: (device,) for group in free})
    plans = [plan, best_plan(replace(request, kept=moved), plan.graph, offers)]
    if search:
        plans.append(best_plan(request, plan.graph, offers, _SEARCH_EFFORT))
    return min(plans, key=score)


def _fallbacks(plan: Plan) -> Iterator[Fallback]:
    for device in plan.offers:
        refused = {
            node: why for node in plan.graph.nodes if (why := plan.refusals.get(node.name, {}).get(device))
        }
        for reasons, places in _alike_places(plan, refused).items():
            inside = {node for place in places for node in place}
            names = tuple(node.name for place in places for node in place)
            homes = tuple(dict.fromkeys(plan.placement[name] for name in names))
            yield Fallback(device, names, reasons, len(places), homes, _crossings(plan, inside, device))


def _alike_places(plan: Plan, refused: Mapping[Node, str]) -> dict[tuple[str, ...], list[Sequence[Node]]]:
    runs: UnionFind[Node] = UnionFind(refused)
    for node in refused:
        runs.union(node, *(x for name in node.writes for x in plan.graph.consumers[name] if x in refused))
    places: dict[Node, list[Node]] = {}
    for node in refused:
        places.setdefault(runs[node], []).append(node)
    alike: dict[tuple[str, ...], list[Sequence[Node]]] = {}
    for place in places.values():
        alike.setdefault(tuple(dict.fromkeys(refused[node] for node in place)), []).append(place)
    return alike


def _crossings(plan: Plan, inside: set[Node], device: str) -> int:
    graph = plan.graph
    ends = [
        (name, [graph.producers[name]]) for node in inside for name in node.reads if name in graph.producers
    ]
    ends += [(name, list(graph.consumers[name])) for node in inside for name in node.writes]
    return len({name for name, others in ends if any(plan.placement[node.name] == device for node in others)})
