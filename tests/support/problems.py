"""Seeded placement problems, and exact answers to them that share no code with the planner."""

import itertools

import numpy as np

import partita
from partita.devices import Format, Group, Offer, PacedDevice


class TableDevice(PacedDevice):
    """It has its own memory, and a cost for each node that it takes."""

    def __init__(self, name, costs_s, launch_s, link_s):
        super().__init__(name)
        self.costs_s, self.launch_s, self.link_s = costs_s, launch_s, link_s

    def offer(self, graph):
        groups = [Group((n,), self.costs_s[n.name]) for n in graph.nodes if n.name in self.costs_s]
        return Offer(groups, {n.name: "by chance" for n in graph.nodes if n.name not in self.costs_s})

    def port(self, value):
        return Format(memory=self.name)

    def transfer_s(self, nbytes):
        return self.link_s


def problem(seed, nodes, *, launches=True):
    """A graph with skips and branches, and three devices that each are good at other nodes."""
    rng, b = np.random.default_rng(seed), partita.GraphBuilder()
    names, unread = [b.input("x", (4,))], set()
    for index in range(nodes):
        reads = [names[-min(len(names), rng.geometric(p))] for p in (0.7, 0.3)[: 1 + (rng.random() < 0.4)]]
        names.append(b.op("Add" if len(reads) == 2 else "Sin", *reads, name=f"n{index}"))
        unread = unread - set(reads) | {names[-1]}
    work_s, devices = 0.01 * rng.lognormal(0, 0.8, nodes), []
    for name in "abc":
        costs_s = work_s * rng.uniform(0.5, 2) * rng.lognormal(0, 0.5, nodes)
        taken = {
            node: x for node, x in zip(names[1:], costs_s, strict=True) if name == "c" or rng.random() > 0.15
        }
        devices.append(TableDevice(name, taken, launches * rng.uniform(0, 0.005), rng.uniform(0, 0.006)))
    return b.build(*sorted(unread)), devices


def enumerated_period_s(graph, devices):
    """The least load of the busiest device, over every placement."""
    names, best = [node.name for node in graph.nodes], np.inf
    readers = {name: [node.name for node in graph.nodes if name in node.inputs] for name in ["x", *names]}
    for homes in itertools.product(*([d for d in devices if name in d.costs_s] for name in names)):
        home, level, loads = dict(zip(names, homes, strict=True)), {}, dict.fromkeys(devices, 0.0)
        for node, device in zip(graph.nodes, homes, strict=True):
            level[node.name] = max(
                [0, *(level[x] + (home[x] is not device) for x in node.inputs if x != "x")]
            )
            loads[device] += device.costs_s[node.name]
        for _, device in {(level[name], home[name]) for name in names}:
            loads[device] += device.launch_s
        for value, users in readers.items():
            others = {(level[x], home[x]) for x in users} - {(level.get(value), home.get(value))}
            leaves = value in home and (others or value in graph.outputs)
            for device in (*(device for _, device in others), *([home[value]] if leaves else [])):
                loads[device] += device.link_s
        best = min(best, max(loads.values()))
    return best
