"""Why a group of nodes is where it is, and what it would cost elsewhere."""

from dataclasses import dataclass

from partita.graph.partition.plan import Plan
from partita.graph.partition.segment import Group, Segment
from partita.viewer import words


@dataclass(frozen=True)
class Quote:
    """One device's answer for a group: a cost, or else a refusal."""

    device: str
    cost_s: float | None = None
    refusal: str | None = None
    only_fused: bool = False
    """Whether it runs there only as a part of the node before, which then bears the cost."""


class Reasons:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._node_costs_s = {name: offer.node_costs_s for name, offer in plan.offers.items()}
        self._group_costs_s = {
            name: {group.nodes: group.cost_s for group in offer.groups} for name, offer in plan.offers.items()
        }
        self._moved = set(plan.budget.moved if plan.budget else ())

    def quotes(self, segment: Segment, group: Group) -> list[Quote]:
        return [
            Quote(name, group.cost_s) if name in segment.homes else self._quote(name, group)
            for name in self._plan.offers
        ]

    def why(self, segment: Segment, group: Group, quotes: list[Quote]) -> tuple[str, str]:
        """A word to mark the group with, if it is pinned, moved or a fallback, and a sentence."""
        request, names = self._plan.request, group.names
        mark = "fallback" if any(name in self._plan.refusals for name in names) else ""
        if request.plan_file:
            return mark, f"The saved plan puts it on {segment.device}."
        if any(request.pins.get(name) == segment.device for name in names):
            return "pinned", f"It is pinned to {segment.device}."
        if not self._moved.isdisjoint(names):
            return "moved", f"It was moved to {segment.device} to meet the accuracy budget."
        return mark, self._chosen(segment, group, quotes)

    def _chosen(self, segment: Segment, group: Group, quotes: list[Quote]) -> str:
        request, home = self._plan.request, segment.device
        refusers = " and ".join(quote.device for quote in quotes if quote.refusal)
        others = [quote for quote in quotes if quote.device not in segment.homes and not quote.refusal]
        if request.fallback and request.fallback.name == home:
            if refusers:
                return f"It falls back to {home}, since it is refused by {refusers}."
            return f"Its neighbours leave it no other place than {home}."
        if refusers and not others:
            return f"Only {home} takes it: it is refused by {refusers}."
        refused = f"It is refused by {refusers}. " if refusers else ""
        rivals = [quote for quote in others if not request.fallback or quote.device != request.fallback.name]
        if rivals and all(quote.only_fused for quote in rivals):
            return f"{refused}{rivals[0].device} runs it only fused onto the node before, which is elsewhere."
        if not (rivals := [quote for quote in rivals if not quote.only_fused]):
            return f"{refused}{home} is the only listed device{' that takes it' if refusers else ''}."
        if request.objective == "priority":
            return f"{refused}{home} is the first listed device that takes it."
        return refused + self._weighed(home, group, min(rivals, key=lambda quote: quote.cost_s or 0.0))

    def _weighed(self, home: str, group: Group, rival: Quote) -> str:
        if (saving_s := group.cost_s - (rival.cost_s or 0.0)) <= 0:
            return f"No listed device runs it faster than {home}."
        plan = self._plan
        alone = f"By itself it is modelled to take {words.duration(saving_s)} less on {rival.device}"
        if plan.request.objective == "throughput" and (load_s := plan.loads_s.get(rival.device)):
            share = load_s / plan.loads_s[plan.bottleneck]
            alone += f", which is already {share:.0%} busy"
        goal = "a shorter latency" if plan.request.objective == "latency" else "more frames/s"
        return f"{alone}. With conversions and launches counted, the search found no move that gives {goal}."

    def _quote(self, device: str, group: Group) -> Quote:
        plan, costs_s = self._plan, self._node_costs_s[device]
        whole_s = self._group_costs_s[device].get(group.nodes)
        for position, name in enumerate(group.names):
            refusal = plan.refusals.get(name, {}).get(device)
            if refusal or name not in costs_s:
                refusal = refusal or "it offers no way to run it"
                return Quote(device, refusal=f"{name}: {refusal}" if position else refusal)
        cost_s = sum(costs_s[name] for name in group.names) if whole_s is None else whole_s
        return Quote(device, cost_s, only_fused=group.names[0] in plan.offers[device].refusals)
