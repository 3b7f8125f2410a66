"""Seeded problems of placing several models, and exact answers that share no code with the planner."""

import itertools

import numpy as np

import partita
from tests.support.problems import TableDevice


def joint_problem(seed, lengths):
    """Chains of so many nodes, three devices that each are good at other models and nodes, and rates."""
    rng, graphs, costs_s = np.random.default_rng(seed), {}, {name: {} for name in "abc"}
    for number, length in enumerate(lengths):
        b, speeds = partita.GraphBuilder(), rng.lognormal(0, 0.6, 3)
        value = b.input("x", (4,))
        for index in range(length):
            value = b.op("Sin", value, name=f"m{number}n{index}")
            each_s = 0.01 * rng.lognormal(0, 0.6) * speeds * rng.lognormal(0, 0.3, 3)
            for table, cost_s in zip(costs_s.values(), each_s, strict=True):
                table[value] = cost_s
        graphs[f"m{number}"] = b.build(value)
    devices = [TableDevice(name, table, *rng.uniform(0, 0.003, 2)) for name, table in costs_s.items()]
    return graphs, devices, {name: float(rng.choice([0.5, 1, 2, 5])) for name in graphs}


def best_joint_period_s(graphs, devices, rates):
    """The least load of the busiest device, over every placement of every chain."""
    sums = np.zeros((1, len(devices)))
    for name, graph in graphs.items():
        placements = itertools.product(devices, repeat=len(graph.nodes))
        loads = np.array([_loads_s(graph, homes, devices) for homes in placements])
        sums = (sums[:, None] + rates[name] * loads).reshape(-1, len(devices))
    return sums.max(axis=1).min()


def _loads_s(graph, homes, devices):
    loads = dict.fromkeys(devices, 0.0)
    for node, device in zip(graph.nodes, homes, strict=True):
        loads[device] += device.costs_s[node.name]
    for device, _ in itertools.groupby(homes):
        loads[device] += device.launch_s + 2 * device.link_s
    return list(loads.values())
