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
from functools import cache
from operator import mul
from typing import NamedTuple

from partita.graph.partition.conversions import route
from partita.graph.partition.cut import port_of
from partita.graph.partition.device import Device
from partita.graph.partition.options import Choice, Options, Placement
from partita.graph.partition.segment import HOST, Format

_WORK = 20_000  # nodes x width, which bounds the time spent on a large graph
_WIDEST = 48
_PROPOSED = 4
_TUNING_ROUNDS = 40
_TOTAL_WEIGHT = 1e-3  # among equal bounds, prefer less work in all
# What a segment adds to the rank, as a share of the bound. The bound cannot see that a placement which has
# left a device will pay to come back, so one search is told to be wary of moving.
_BOLD, _WARY = 1e-7, 0.03


class _Live(NamedTuple):
    """A value that a later node will read."""

    device: Device | None  # None for a model's input
    level: int
    formats: int = 0  # a bit for each format that it has been converted to


class _State(NamedTuple):
    loads: list[float]
    segments: int
    top_levels: dict[Device, int]
    live: dict[str, _Live]
    trail: "_Trail"


_Trail = tuple[Choice, "_Trail"] | None
"""The choices so far, latest first."""


class BeamSearch:
    def __init__(self, options: Options) -> None:
        self._choices, self._graph = options.choices, options.graph
        self._devices = {device.name: device for device in options.devices}
        self._room = max(1, min(_WIDEST, _WORK // max(1, len(options.choices))) // len(options.devices))
        # What one second of a payer's time adds to each resource. The last resource is the host.
        host = len(options.devices)
        self._resources = host + 1
        self._shares = {HOST.memory: [(host, 1.0)]}
        for index, device in enumerate(options.devices):
            self._shares[device.name] = [(index, 1 / device.lanes)] + [(host, 1.0)] * device.shares_host
        self._reads = [
            self._graph.variables(here[0].group.nodes[0]) if here else [] for here in self._choices
        ]
        self._last_read = {name: position for position, names in enumerate(self._reads) for name in names}
        self._bits: dict[Format, int] = {}
        self._route = cache(self._find_route)

    def balanced(self) -> list[Placement]:
        """Placements whose busiest resource has little to do."""
        weights = self._tuned_weights()
        return [*self._search(weights, _BOLD, balance=True), *self._search(weights, _WARY, balance=True)]

    def cheapest(self) -> list[Placement]:
        """Placements with little work in all, which is the latency of a model without branches."""
        weights = [0.0 if device.shares_host else device.lanes for device in self._devices.values()]
        return self._search([*weights, 1.0], _BOLD, balance=False)

    def _search(self, weights: Sequence[float], caution: float, *, balance: bool) -> list[Placement]:
        to_come, _ = self._cheapest_rest(weights)
        inputs = {name: _Live(None, 0) for name in self._graph.inputs}
        beams = {0: [_State([0.0] * self._resources, 0, {}, inputs, None)]}

        def best_at(position: int) -> list[_State]:
            def rank(state: _State) -> float:
                total = sum(map(mul, weights, state.loads)) + to_come[position]
                bound = max(total, *state.loads) if balance else total
                return bound + _TOTAL_WEIGHT * total + caution * to_come[0] * state.segments

            return list(self._varied(sorted(beams.pop(position, ()), key=rank)))

        for position, here in enumerate(self._choices):
            for state in best_at(position):
                for choice in here:
                    beams.setdefault(position + len(choice), []).append(self._extend(state, choice, position))
        return [_unwind(state.trail) for state in best_at(len(self._choices))[:_PROPOSED]]

    def _varied(self, ranked: Sequence[_State]) -> Iterator[_State]:
        """Each last device gets a share of the beam, since the rank cannot see that a move will pay off."""
        kept: dict[Device | None, set[tuple[object, ...]]] = {}
        for state in ranked:
            alike = kept.setdefault(state.trail[0].device if state.trail else None, set())
            if len(alike) < self._room:
                twin = (
                    *[int(load * 1e12 + 0.5) for load in state.loads],
                    *[v[0] for v in state.live.values()],
                )
                if twin not in alike:
                    alike.add(twin)
                    yield state

    def _extend(self, state: _State, choice: Choice, position: int) -> _State:
        device, loads, live, level = choice.device, state.loads.copy(), state.live.copy(), 0
        for name in self._reads[position]:
            value = live[name]
            if value.device is not device:
                live[name] = self._deliver(name, value, device, loads)
            level = max(level, value.level + (value.device not in (None, device)))
            if self._last_read[name] == position:
                del live[name]
        for name in choice.group.nodes[-1].writes:
            value = _Live(device, level)
            if name in self._graph.outputs:
                value = self._deliver(name, value, None, loads)
            if name in self._last_read:
                live[name] = value
        opens = level > state.top_levels.get(device, -1)
        self._charge(loads, device.name, choice.group.cost_s + opens * device.launch_s)
        top_levels = state.top_levels | {device: level} if opens else state.top_levels
        return _State(loads, state.segments + opens, top_levels, live, (choice, state.trail))

    def _deliver(self, name: str, value: _Live, reader: Device | None, loads: list[float]) -> _Live:
        """Charge the conversions that a reader, or with None the caller, is the first to need."""
        formats = value.formats
        for bit, payer, cost_s in self._route(name, value.device, reader):
            if not formats & bit:
                formats |= bit
                self._charge(loads, payer, cost_s)
        return _Live(value.device, value.level, formats)

    def _find_route(
        self, name: str, writer: Device | None, reader: Device | None
    ) -> list[tuple[int, str, float]]:
        value = self._graph.values[name]
        source, target = (HOST if device is None else port_of(device, value) for device in (writer, reader))
        return [
            (self._bits.setdefault(step.target, 1 << len(self._bits)), step.payer, step.cost_s)
            for step in route(value, source, target, self._devices)
        ]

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


def _unwind(trail: _Trail) -> Placement:
    choices = []
    while trail is not None:
        choice, trail = trail
        choices.append(choice)
    return choices[::-1]
