"""What it costs to carry values between devices, for whole populations.

An end of an edge is a slot: a device, and whether the node there takes either layout. A value's conversions
depend only on its type, its writer's slot and the set of its readers' slots. So each such case is routed
once, and remembered. An end that takes either layout is given the cheaper one.

In the plan, such a node is bound to NCHW if it is tied to one that cares. A `hopeful` estimate ignores that,
and so is a lower bound. The other takes it into account, and is closer but may be too high.
"""

from dataclasses import replace
from itertools import product

import numpy as np
from networkx.utils import UnionFind

from partita.graph.ir import Array, Value
from partita.graph.partition.conversions import route
from partita.graph.partition.cut import port_of
from partita.graph.partition.options import Options
from partita.graph.partition.segment import HOST, Format
from partita.graph.passes.keep_channels_last import layout_free_values

Slots = tuple[Array, Array]
"""The writer's and the reader's, by `[edge, column]`."""

_KEY_BITS = 63


class Crossings:
    """Costs are by payer: each device in turn, and then the host. The caller is one more device and node."""

    def __init__(self, options: Options) -> None:
        graph, self._devices = options.graph, options.devices
        self._payers = {name: i for i, name in enumerate((*(d.name for d in self._devices), HOST.memory))}
        caller, position = len(options.order), {node: i for i, node in enumerate(options.order)}
        free = {node: set(layout_free_values(graph, node)) for node in options.order}
        kinds: dict[tuple[object, ...], int] = {}
        self._examples: list[Value] = []
        edges: list[tuple[int, ...]] = []
        starts: list[int] = []
        for name in (*graph.inputs, *graph.producers):
            value, writer = graph.values[name], graph.producers.get(name)
            readers = [(position[node], name in free[node]) for node in graph.consumers[name]]
            readers += [(caller, False)] * (name in graph.outputs)
            kind = value.dtype, value.shape, *(port_of(device, value) for device in self._devices)
            if kinds.setdefault(kind, len(kinds)) == len(self._examples):
                self._examples.append(value)
            source = (position[writer], name in free[writer]) if writer else (caller, False)
            starts += [len(edges)] * bool(readers)
            edges += [(*source, *reader, kinds[kind], len(starts) - 1) for reader in readers]
        columns = np.array(edges, np.intp).reshape(-1, 6).T
        self.writer, self._writer_free, self.reader, self._reader_free, self._kind, self.value = columns
        """By edge. The edges of one value are neighbours."""
        self.starts = np.array(starts, np.intp)
        """Each value's first edge."""
        ties: UnionFind[int] = UnionFind()
        for edge in np.flatnonzero(self._writer_free & self._reader_free):
            ties.union(self.writer[edge], self.reader[edge])
        self._tie = np.array([ties[node] for node in range(caller + 1)])
        self._binding = np.flatnonzero(self._writer_free != self._reader_free)
        self._bound = self._tie[np.where(self._writer_free, self.writer, self.reader)[self._binding]]
        self._any_layout = np.array([*(device.any_layout for device in self._devices), False])
        self._slots = 2 * len(self._payers)
        is_short = self._slots + (len(kinds) * self._slots).bit_length() <= _KEY_BITS
        self._key_type: type = np.int64 if is_short else object
        self._known: dict[int, list[float]] = {}

    def slots(self, devices: Array, *, hopeful: bool) -> Slots:
        """From the device of each `[node, column]`."""
        writers, readers, is_free = devices[self.writer], devices[self.reader], self._any_layout[devices]
        if not hopeful:
            edges, columns = np.nonzero(writers[self._binding] == readers[self._binding])
            is_bound = np.zeros(devices.shape, bool)
            is_bound[self._bound[edges], columns] = True
            is_free &= ~is_bound[self._tie]
        return (
            2 * writers + (is_free[self.writer] & self._writer_free[:, None]),
            2 * readers + (is_free[self.reader] & self._reader_free[:, None]),
        )

    def shared_s(self, slots: Slots) -> Array:
        """`[payer, column]`. Readers share their conversions."""
        sources, targets = slots
        masks = np.bitwise_or.reduceat(1 << targets.astype(self._key_type), self.starts)
        sources = sources[self.starts]
        values, columns = np.nonzero(masks & ~(3 << (sources & ~1).astype(self._key_type)))
        costs = self._look_up(
            self._kind[self.starts[values]], sources[values, columns], masks[values, columns]
        )
        return np.stack([np.bincount(columns, payer, sources.shape[1]) for payer in costs.T])

    def delays_s(self, slots: Slots, edges: Array, columns: Array) -> Array:
        """How long a value takes along each of some edges."""
        sources, targets = (ends[edges, columns] for ends in slots)
        costs = self._look_up(self._kind[edges], sources, 1 << targets.astype(self._key_type))
        return np.asarray(costs.sum(axis=1))

    def between_s(self, source: int, target: int) -> Array:
        """`[value, payer]`, for each value alone from one device to another."""
        each = np.ones_like(self.starts)
        masks = each.astype(self._key_type) << 2 * target
        return self._look_up(self._kind[self.starts], each * 2 * source, masks)

    def _look_up(self, kinds: Array, sources: Array, masks: Array) -> Array:
        keys = (kinds * self._slots + sources).astype(self._key_type) << self._slots | masks
        distinct, which = np.unique(keys, return_inverse=True)
        rows = [self._known.get(key) or self._work_out(key) for key in distinct.tolist()]
        return np.asarray(np.array(rows).reshape(-1, len(self._payers))[which])

    def _work_out(self, key: int) -> list[float]:
        kind, source = divmod(key >> self._slots, self._slots)
        value, devices = self._examples[kind], {device.name: device for device in self._devices}
        ends = [source, *(slot for slot in range(self._slots) if key >> slot & 1)]
        cases = []
        for made, *wanted in product(*(self._formats(value, slot) for slot in ends)):
            costs = [0.0] * len(self._payers)
            for step in {step for target in wanted for step in route(value, made, target, devices)}:
                costs[self._payers[step.payer]] += step.cost_s
            cases.append(costs)
        self._known[key] = min(cases, key=sum)
        return self._known[key]

    def _formats(self, value: Value, slot: int) -> list[Format]:
        device, is_free = divmod(slot, 2)
        port = port_of(self._devices[device], value) if device < len(self._devices) else HOST
        return [port, replace(port, layout="NHWC")] if is_free else [port]
