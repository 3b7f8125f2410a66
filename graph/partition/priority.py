"""Placement by priority: each node goes to the first device that accepts it."""

from collections.abc import Sequence

from partita.graph.partition.device import Device
from partita.graph.partition.options import Choice, Options, Placement


def place_by_priority(options: Options, devices: Sequence[Device]) -> Placement:
    """Fuses as much as it can, short of swallowing a node that an earlier device would take."""
    rank = {device: index for index, device in enumerate(devices)}
    best = [min((rank[item.device] for item in here), default=len(rank)) for here in options.choices]
    placement: list[Choice] = []
    position = 0
    while position < len(best):
        first = sorted((c for c in options.choices[position] if rank[c.device] == best[position]), key=len)
        fair = [item for item in first if min(best[position : position + len(item)]) == best[position]]
        placement.append(fair[-1] if fair else first[0])
        position += len(placement[-1])
    return placement
