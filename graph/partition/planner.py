"""Making the plan that best meets a request.

Candidates are proposed, built into whole plans, and judged by the plan's own estimate. A tiny graph has
every placement proposed. A larger one has the beam's, relays, and priority placement with each device
first, so that its plan is never predicted to be worse than those.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice, permutations

from partita.graph.ir import Graph
from partita.graph.partition.beam import BeamSearch
from partita.graph.partition.conversions import insert_conversions
from partita.graph.partition.cut import cut_segments
from partita.graph.partition.layouts import choose_layouts
from partita.graph.partition.options import Options, Placement, gather_options
from partita.graph.partition.plan import Plan
from partita.graph.partition.priority import place_by_priority
from partita.graph.partition.relay import place_as_relay
from partita.graph.partition.request import Request

_ENUMERATION_WORK = 20_000  # placements x nodes
_RELAY_ORDERS = 6


def make_plan(request: Request, graph: Graph) -> Plan:
    """Plan `graph`, which is the request's own or that graph with more of its sizes fixed."""
    options = gather_options(graph, request)
    devices = {device.name: device for device in options.devices}

    def build(placement: Placement, eager: bool) -> Plan:
        segments = choose_layouts(graph, cut_segments(graph, placement, eager=eager), devices)
        names = {name for segment in segments for name in segment.replicas}
        used = {name: device for name, device in devices.items() if name in names}
        return Plan(
            request, graph, segments, insert_conversions(graph, segments, used), options.refusals, used
        )

    cuts = (False, True) if request.objective == "latency" else (False,)
    best = min((build(item, eager) for item in _candidates(request, options) for eager in cuts), key=_score)
    # A device that cannot start a group at a node may still have fused it onto another.
    refusals = {
        node: {device: why for device, why in options.refusals.get(node, {}).items() if device != home}
        for node, home in best.placement.items()
    }
    return replace(best, refusals={node: reasons for node, reasons in refusals.items() if reasons})


def _candidates(request: Request, options: Options) -> Iterable[Placement]:
    devices = options.devices
    if request.objective == "priority":
        return [place_by_priority(options, devices)]
    most = max(2, _ENUMERATION_WORK // max(1, len(options.choices)))
    if options.count(most) < most:
        return options.placements()
    favouring = [sorted(devices, key=lambda device: device is not first) for first in devices]
    search = BeamSearch(options)
    return [
        *(place_by_priority(options, order) for order in favouring),
        *(place_as_relay(options, order) for order in islice(permutations(request.devices), _RELAY_ORDERS)),
        *search.balanced(),
        *search.cheapest(),
    ]


def _score(plan: Plan) -> tuple[float, ...]:
    """Lower is better. Times are rounded, so that the order of a sum does not decide a tie."""
    period_s, latency_s = round(plan.loads_s[plan.bottleneck], 12), round(plan.predicted_latency_s, 12)
    if plan.request.objective == "latency":
        return latency_s, len(plan.segments), period_s
    return period_s, len(plan.segments), latency_s
