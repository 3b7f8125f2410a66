"""A real device that another runtime drives. Its costs, its lanes and its rewrites are all measured."""

import copy
import math
import statistics
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Self, TypeAlias

from partita.devices.cpu.cores import usable_cores
from partita.devices.cpu.costs import modelled_s, rewritten, shared_out, timed_part
from partita.devices.cpu.timing import remembered, time_lanes, trial_inputs
from partita.graph.ir import Array, Graph, Value
from partita.graph.partition.device import Device, Executable, Offer
from partita.graph.partition.segment import Format, Group, Segment

Run: TypeAlias = Callable[[Mapping[str, Array]], Mapping[str, Array]]

_SHORTEST_TUNED_S = 1e-3  # below this the scheduler's own time decides, which more lanes do not shorten
_MOST_LANES = 8
_ACCELERATOR_LANES = 2  # one batch is copied while the other is computed
_MOST_WEIGHT_BYTES = 1 << 30  # over all lanes
# Assumed. A value at a cut crosses a bus, or at least leaves the runtime's blocked layout.
_TRANSFER_S, _LINK_BYTES_PER_S = 20e-6, 8e9
_FEWER_LANES_GAIN = 1.15  # a short trial flatters threads that wait for each other: nothing decodes beside it
_REWRITE_GAIN = 1.02  # less than this may be noise
_TURNS, _TURN_S = 5, 0.05
# What a segment costs when lanes fill the cores and the scheduler has to push in. Fitted on a two-core host.
_CROWDED_LAUNCH_S = 300e-6


class TimedDevice(Device):
    """If it shares the host, its lanes share the cores out evenly."""

    launch_s = 30e-6
    cost_basis = "modelled, from assumed figures"
    rewrites = False
    """Whether it gets graphs as `rewritten` gives them."""
    shares_as_rewritten = True
    """Whether its time is shared over the nodes as a rewritten graph's is. Rivals must agree on that."""
    version: str
    """That of the runtime and the hardware. Cached timings hold only as long as it does."""

    @abstractmethod
    def load(self, graph: Graph, lanes: int) -> Callable[[], Run]:
        """Load a graph for so many lanes. The result makes the function that one lane runs it with."""

    def modelled_offer(self, graph: Graph, refusals: Offer) -> Offer:
        """A group for each node that is not refused, at the cost that stands until it is measured."""
        nodes = (node for node in graph.nodes if node.name not in refusals.refusals)
        groups = [Group((node,), self.lanes * modelled_s(graph, node)) for node in nodes]
        return Offer(groups, refusals.refusals, refusals.undecided)

    def measure(self, graph: Graph, offer: Offer) -> Offer:
        part = timed_part(graph, [group.nodes[0] for group in offer.groups])
        total_s = self._timed_s(part)
        cost_s = shared_out(total_s, part, self.shares_as_rewritten) if total_s < math.inf else None
        if cost_s is None:
            return offer
        groups = [Group(group.nodes, cost_s(graph, group.nodes[0])) for group in offer.groups]
        return Offer(groups, offer.refusals, offer.undecided, measured=True)

    def tuned(self, graph: Graph) -> tuple[Self, Self]:
        """The device as it measures the most batches a second, and as it is done soonest with one."""
        part = timed_part(graph, [group.nodes[0] for group in self.offer(graph).groups])
        if sum(modelled_s(part, node) for node in part.nodes) < _SHORTEST_TUNED_S:
            return self, self
        weight_bytes, cores = sum(array.nbytes for array in graph.constants.values()), usable_cores()
        most = min(
            _MOST_LANES if self.shares_host else _ACCELERATOR_LANES, _MOST_WEIGHT_BYTES // (weight_bytes + 1)
        )
        counts = [1, *(n for n in range(2, most + 1) if not self.shares_host or cores % n == 0)]
        rewrites = rewritten(part) is not part and self._rewrite_gain(part, counts[-1]) > _REWRITE_GAIN
        times_s = {(each := self._set(lanes, rewrites)): each._timed_s(part) for lanes in counts}
        enough_s = _FEWER_LANES_GAIN * min(time_s / each.lanes for each, time_s in times_s.items())
        busiest = [each for each, time_s in times_s.items() if time_s / each.lanes <= enough_s][-1]
        return busiest, min(times_s, key=times_s.__getitem__)

    def port(self, value: Value) -> Format:
        return Format(memory=self.name)

    def transfer_s(self, nbytes: int) -> float:
        return _TRANSFER_S + nbytes / _LINK_BYTES_PER_S

    def compile(self, segment: Segment) -> Executable:
        with _loading:
            loaded = _loaded.setdefault((self, segment), _Loaded())
        with loaded.lock:
            if loaded.for_lane is None:
                graph = self._prepared(segment.graph)
                loaded.wide = self.load(graph, 1)() if self.shares_host and self.lanes > 1 else None
                loaded.for_lane = self.load(graph, self.lanes)
        run = loaded.for_lane()
        return _OneLane(run, loaded) if loaded.wide is None else _WideningLane(run, loaded)

    def _set(self, lanes: int, rewrites: bool) -> Self:
        changed = copy.copy(self)
        changed.lanes, changed.rewrites, changed.shares_as_rewritten = lanes, rewrites, True
        changed.launch_s = (
            lanes * _CROWDED_LAUNCH_S if self.shares_host and lanes > 1 else type(self).launch_s
        )
        return changed

    def _prepared(self, graph: Graph) -> Graph:
        return rewritten(graph) if self.rewrites else graph

    def _timed_s(self, graph: Graph) -> float:
        """One batch's time on one lane while all are at work, or infinity if the graph cannot be tried."""
        setting = self.name, self.version, self.lanes, self.rewrites
        figures = remembered(graph, setting, lambda: [self._trial(graph)()])
        return figures[0] if figures else math.inf

    def _rewrite_gain(self, graph: Graph, lanes: int) -> float:
        """The two take short turns, since a machine's speed can drift by more than the gain."""

        def measure() -> list[float]:
            plain, changed = (self._set(lanes, rewrites)._trial(graph) for rewrites in (False, True))
            return [plain(trial_s=_TURN_S) / changed(trial_s=_TURN_S) for _ in range(_TURNS)]

        return statistics.median(
            remembered(graph, (self.name, self.version, lanes, "gain"), measure) or [0.0]
        )

    def _trial(self, graph: Graph) -> Callable[..., float]:
        inputs, for_lane = trial_inputs(graph), self.load(self._prepared(graph), self.lanes)
        lanes = [partial(for_lane(), inputs) for _ in range(self.lanes)]
        return partial(
            time_lanes, lanes, single_threaded=self.shares_host and threads_a_lane(self.lanes) == 1
        )


def threads_a_lane(lanes: int) -> int:
    return max(1, usable_cores() // lanes)


class _Waiting:
    def __init__(self, inputs: Mapping[str, Array]) -> None:
        self.inputs = inputs


class _Loaded:
    """What the lanes of a segment share, so that its weights lie in memory and in the cache only once."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.for_lane: Callable[[], Run] | None = None
        self.wide: Run | None = None
        self.waiting: weakref.WeakSet[_Waiting] = (
            weakref.WeakSet()
        )  # a batch that is dropped leaves by itself


_loading = threading.Lock()
_loaded: weakref.WeakValueDictionary[tuple[Device, Segment], _Loaded] = weakref.WeakValueDictionary()


class _OneLane(Executable):
    def __init__(self, run: Run, loaded: _Loaded) -> None:
        self._run, self._loaded = run, loaded

    def dispatch(self, prepared: Mapping[str, Array]) -> Mapping[str, Array]:
        return self._run(prepared)


class _WideningLane(Executable):
    """A batch that has the segment to itself gets all the cores, as from `Engine.run` or a slow camera."""

    def __init__(self, run: Run, loaded: _Loaded) -> None:
        self._run, self._loaded = run, loaded

    def prepare(self, inputs: Mapping[str, Array]) -> _Waiting:
        self._loaded.waiting.add(batch := _Waiting(inputs))
        return batch

    def dispatch(self, prepared: _Waiting) -> Mapping[str, Array]:
        waiting, wide = self._loaded.waiting, self._loaded.wide
        try:
            return (wide if wide and len(waiting) == 1 else self._run)(prepared.inputs)
        finally:
            waiting.discard(prepared)
