"""Beam search for placements that load the devices evenly, or as little as can be.

The search walks the order of `Options` and keeps a few partial placements at each position. Each carries
its load on every device and on the host, with launches and conversions counted as the plan counts them.

Take any weights over those resources that sum to 1. The busiest resource's final load is at least the
weighted mean of the loads so far, plus the cheapest weighted cost of the nodes to come. Partial placements
are ranked by that bound, with weights tuned to make it tight. The search is a heuristic, and costs
O(nodes x choices x width), times the number of values alive at once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import mul

from partita.graph.partition.conversions import route
from partita.graph.partition.cut import port_of
from partita.graph.partition.device import Device
from partita.graph.partition.options import Choice, Options, Placement
from partita.graph.partition.segment import HOST, Format

_WORK = 40_000  # nodes x width, which bounds the time spent on a large graph
_WIDEST = 96
_TUNING_ROUNDS = 40
# Among equal bounds prefer less work in all, then fewer segments.
_TOTAL_WEIGHT, _SEGMENT_S = 1e-3, 1e-9


@dataclass(frozen=True, slots=True)
class _Live:
    """A value that a later node will read."""

    device: Device | None
    level: int
    source: Format
    converted: frozenset[Format] = frozenset()


@dataclass(frozen=True, slots=True)
class _State:
    loads: list[float]
    segments: int
    top_levels: dict[Device, int]
    live: dict[str, _Live]
    choice: Choice | None = None
    parent: "_State | None" = None


class BeamSearch:
    def __init__(self, options: Options) -> None:
        self._choices = options.choices
        self._graph = options.graph
        self._devices = {device.name: device for device in options.devices}
        self._width = max(len(options.devices), min(_WIDEST, _WORK // max(1, len(options.choices))))
        # What one second of a payer's time adds to each resource. The last resource is the host.
        host = len(options.devices)
        self._resources = host + 1
        self._shares = {HOST.memory: [(host, 1.0)]}
        for index, device in enumerate(options.devices):
            self._shares[device.name] = [(index, 1 / device.lanes)] + [(host, 1.0)] * device.shares_host
        self._last_read = {
            name: position
            for position, here in enumerate(options.choices)
            for choice in here[:1]
            for name in choice.group.nodes[0].reads
        }
        self._routes: dict[tuple[str, Format, Device | None], list[tuple[Format, str, float]]] = {}

    def balanced(self) -> list[Placement]:
        """Placements whose busiest resource has little to do."""
        return self._search(self._tuned_weights(), balance=True)

    def cheapest(self) -> list[Placement]:
        """Placements with little work in all, which is the latency of a model without branches."""
        weights = [0.0 if device.shares_host else device.lanes for device in self._devices.values()]
        return self._search([*weights, 1.0], balance=False)

    def _search(self, weights: Sequence[float], *, balance: bool) -> list[Placement]:
        to_come, _ = self._cheapest_rest(weights)
        inputs = {name: _Live(None, 0, HOST) for name in self._graph.inputs}
        beams = {0: [_State([0.0] * self._resources, 0, {}, inputs)]}

        def best_at(position: int) -> list[_State]:
            def rank(state: _State) -> float:
                total = sum(map(mul, weights, state.loads)) + to_come[position]
                bound = max(total, *state.loads) if balance else total
                return bound + _TOTAL_WEIGHT * total + _SEGMENT_S * state.segments

            return list(self._varied(sorted(beams.pop(position, ()), key=rank)))

        for position, here in enumerate(self._choices):
            for state in best_at(position):
                for choice in here:
                    beams.setdefault(position + len(choice), []).append(self._extend(state, choice, position))
        return [_placement(state) for state in best_at(len(self._choices))]

    def _varied(self, ranked: Sequence[_State]) -> Iterator[_State]:
        """Each last device gets a share of the beam, since the rank cannot see that a move will pay off."""
        room = dict.fromkeys((None, *self._devices.values()), self._width // len(self._devices))
        seen = set()
        for state in ranked:
            device = None if state.choice is None else state.choice.device
            twin = (*(round(load, 12) for load in state.loads), *(v.device for v in state.live.values()))
            if room[device] and twin not in seen:
                room[device] -= 1
                seen.add(twin)
                yield state

    def _extend(self, state: _State, choice: Choice, position: int) -> _State:
        device, nodes = choice.device, choice.group.nodes
        loads, live, level = state.loads.copy(), state.live.copy(), 0
        for name in self._graph.variables(nodes[0]):
            value = live[name]
            level = max(level, value.level + (value.device is not None and value.device is not device))
            live[name] = self._deliver(name, value, device, loads)
            if self._last_read[name] == position:
                del live[name]
        for name in nodes[-1].writes:
            value = _Live(device, level, port_of(device, self._graph.values[name]))
            if name in self._graph.outputs:
                value = self._deliver(name, value, None, loads)
            if name in self._last_read:
                live[name] = value
        opens = level > state.top_levels.get(device, -1)
        self._charge(loads, device.name, choice.group.cost_s + opens * device.launch_s)
        top_levels = state.top_levels | {device: level} if opens else state.top_levels
        return _State(loads, state.segments + opens, top_levels, live, choice, state)

    def _deliver(self, name: str, value: _Live, reader: Device | None, loads: list[float]) -> _Live:
        """Charge the conversions that a reader, or with None the caller, is the first to need."""
        key = (name, value.source, reader)
        if key not in self._routes:
            logical = self._graph.values[name]
            target = HOST if reader is None else port_of(reader, logical)
            steps = route(logical, value.source, target, self._devices)
            self._routes[key] = [(step.target, step.payer, step.cost_s) for step in steps]
        if not self._routes[key]:
            return value
        for target, payer, cost_s in self._routes[key]:
            if target not in value.converted:
                self._charge(loads, payer, cost_s)
        converted = value.converted.union(step[0] for step in self._routes[key])
        return _Live(value.device, value.level, value.source, converted)

    def _charge(self, loads: list[float], payer: str, cost_s: float) -> None:
        for resource, share in self._shares[payer]:
            loads[resource] += share * cost_s

    def _cheapest_rest(self, weights: Sequence[float]) -> tuple[list[float], list[float]]:
        """The least weighted cost from each position to the end, and the loads of the cheapest tiling."""
        price = {
            payer: sum(weights[r] * share for r, share in parts) for payer, parts in self._shares.items()
        }
        rest = [math.inf] * len(self._choices) + [0.0]
        best: dict[int, Choice] = {}
        for position in reversed(range(len(self._choices))):
            for choice in self._choices[position]:
                cost = price[choice.device.name] * choice.group.cost_s + rest[position + len(choice)]
                if cost < rest[position]:
                    rest[position], best[position] = cost, choice
        loads, position = [0.0] * self._resources, 0
        while position in best:
            self._charge(loads, best[position].device.name, best[position].group.cost_s)
            position += len(best[position])
        return rest, loads

    def _tuned_weights(self) -> list[float]:
        """Raise the weights of the resources that the cheapest tiling overloads, in shrinking steps."""
        weights = [1 / self._resources] * self._resources
        best_bound, best = -1.0, weights
        for turn in range(_TUNING_ROUNDS):
            rest, loads = self._cheapest_rest(weights)
            if rest[0] > best_bound:
                best_bound, best = rest[0], weights
            step = 2 / math.sqrt(turn + 1) / (max(loads) or 1.0)
            raised = [weight * math.exp(step * load) for weight, load in zip(weights, loads, strict=True)]
            weights = [weight / sum(raised) for weight in raised]
        return best


def _placement(state: _State) -> Placement:
    choices = []
    while state.choice is not None and state.parent is not None:
        choices.append(state.choice)
        state = state.parent
    return choices[::-1]
