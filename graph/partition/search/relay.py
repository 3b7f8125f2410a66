"""Placement as a relay: each device in turn takes one stretch of the model.

That is the plan with the fewest segments, which pricing misses on a long model. The length of the
stretches comes from bisecting on the load at which a device hands over, so it costs O(nodes) a round.
Conversions are left to the estimator's judgement of the result.
"""

from collections.abc import Sequence

from partita.graph.partition.device import Device
from partita.graph.partition.placing.options import Choice, Options, Placement

_ROUNDS = 12


def place_as_relay(options: Options, devices: Sequence[Device]) -> Placement:
    # At each position, what each device would take: its longest group, or else another device's cheapest.
    taken = [
        [
            max((item for item in here if item.device is device), key=len, default=None)
            or min(here, key=lambda item: item.group.cost_s / len(item))
            for device in (devices if here else ())
        ]
        for here in options.choices
    ]

    def walk(limit_s: float) -> tuple[Placement, float]:
        loads_s = dict.fromkeys(options.devices, 0.0)
        placement: list[Choice] = []
        position = turn = 0
        while position < len(taken):
            choice = taken[position][turn]
            load_s = loads_s[choice.device] + choice.group.cost_s / choice.device.lanes
            if load_s > limit_s and choice.device is devices[turn] and turn + 1 < len(devices):
                turn += 1
            else:
                loads_s[choice.device] = load_s
                placement.append(choice)
                position += len(choice)
        return placement, max(loads_s.values())

    best, high_s = walk(0.0)
    low_s = 0.0
    for _ in range(_ROUNDS):
        limit_s = (low_s + high_s) / 2
        placement, busiest_s = walk(limit_s)
        if busiest_s <= limit_s:
            best, high_s = placement, busiest_s
        else:
            low_s = limit_s
    return best
