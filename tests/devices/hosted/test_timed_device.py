import itertools
from functools import partial
from types import SimpleNamespace

import pytest

import partita
from partita.devices.cpu.device import CpuDevice
from partita.devices.hosted import costs, executable, timed_device, timing
from partita.devices.hosted.rewrites import rewritten
from partita.devices.hosted.timing import Stopwatch
from tests.support.graphs import chain, weights
from tests.support.oracle import run_and_compare

MODEL = chain((1, 32, 48, 48), ("Conv", weights(32, 32, 5, 5)), ("Mul", [2.0]), ("Add", [1.0]))


@pytest.fixture
def timings(monkeypatch):
    """Four cores, on which each setting takes the time that the test gives it."""
    table = {}
    monkeypatch.setattr(timed_device, "usable_cores", lambda: 4)
    monkeypatch.setattr(CpuDevice, "_timed_s", lambda self, _: table[self.lanes])
    monkeypatch.setattr(CpuDevice, "_gainful_rewrites", lambda *_: ("fold_scales",))
    return table


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PARTITA_CACHE_DIR", str(tmp_path))


def timed_as(time_s, called="cpu"):
    """A CPU whose trials take what `time_s` gives for the graph, each time that it is asked."""

    class Scripted(Stopwatch):
        def __init__(self, graph):
            self._time_s = lambda *_: time_s(graph)

    class Device(CpuDevice):
        name = called

        def _trial(self, graph):
            return Scripted(rewritten(graph, self.rewrites))

    return Device()


@pytest.mark.parametrize(
    ("options", "lanes"),
    [
        ({"objective": "throughput"}, 2),
        ({"objective": "latency"}, 1),
        ({"objective": "throughput", "max_latency_s": 0.012}, 1),
    ],
)
def test_lanes_follow_the_measurements(timings, options, lanes):
    timings.update({1: 0.010, 2: 0.016, 4: 0.04})
    assert run_and_compare(MODEL, ["cpu"], **options).devices["cpu"].lanes == lanes


@pytest.mark.parametrize(
    ("tiled_s", "kept"),
    [(0.5, ("fold_scales", "convolve_in_tiles")), (0.995, ("fold_scales",)), (None, ("fold_scales",))],
    ids=["faster", "within the noise", "refused"],
)
def test_each_rewrite_is_kept_only_if_it_gains(own_cache, tiled_s, kept):
    def time_s(graph):
        ops = [node.op for node in graph.nodes]
        if "Gemm" in ops and tiled_s is None:
            raise partita.PartitaError("no kernel")
        return (2 if "Mul" in ops else 1) * (tiled_s if "Gemm" in ops else 1)

    model = chain((1, 64, 40, 40), ("Conv", weights(64, 64, 3, 3), {"pads": [1] * 4}), ("Mul", [2.0]))
    assert run_and_compare(model, [timed_as(time_s)]).devices["cpu"].rewrites == kept


def test_of_two_runtimes_the_faster_wins_although_the_machine_slows_down(own_cache, monkeypatch):
    monkeypatch.setattr(CpuDevice, "_gainful_rewrites", lambda *_: ())
    slowness = itertools.chain([1], itertools.repeat(3))  # only the first trial finds the machine quiet
    devices = timed_as(lambda _: next(slowness)), timed_as(lambda _: 0.8 * next(slowness), "other")
    assert list(partita.partition(partita.load(MODEL), devices, objective="latency").devices) == ["other"]


def test_the_better_lanes_win_although_the_machine_slows_down(own_cache, monkeypatch):
    monkeypatch.setattr(timed_device, "usable_cores", lambda: 2)
    slowness = itertools.chain([1], itertools.repeat(3))

    class Device(CpuDevice):
        def _trial(self, graph):
            time_s = {1: 1, 2: 1.5}[self.lanes]
            return timed_as(lambda _: time_s * next(slowness))._trial(graph)

    assert Device().tuned(partita.load(MODEL), soonest=False, rewrite=False).lanes == 2


def test_the_fallback_takes_no_more_cores_a_batch_than_the_lanes_beside_it(timings, tmp_path):
    timings.update({1: 1, 2: 1, 4: 1})
    other = type("Other", (CpuDevice,), {"name": "other"})()
    plan = partita.partition(partita.load(MODEL), [other], pin={"n2": "cpu"})
    partita.save_plan(plan, tmp_path / "p")
    for each in (plan, partita.load_plan(tmp_path / "p", partita.load(MODEL), [other])):
        assert [len(segment.replicas) for segment in each.segments] == [4, 4]


@pytest.mark.parametrize(("took_s", "taken"), [(1e-5, 1), (1e-2, 3)])
def test_only_a_brief_segment_runs_without_queueing_for_a_core(took_s, taken, monkeypatch):
    now_s, asked = [0], []
    clock = SimpleNamespace(perf_counter=lambda: now_s[0], process_time=lambda: 0)
    monkeypatch.setattr(executable, "time", clock)
    monkeypatch.setattr(executable, "CORES", SimpleNamespace(take=asked.append, give_back=lambda: None))
    lane = executable.HostedExecutable(lambda _: now_s.append(now_s.pop() + took_s), 1, None, None)
    for _ in range(3):
        lane.dispatch({})
    assert len(asked) == taken


@pytest.mark.parametrize(("beside", "lanes_used"), [(0, [2, 2, 1]), (1, [2, 2, 2])])
def test_batches_get_all_the_cores_only_once_they_are_seen_to_come_alone(beside, lanes_used, monkeypatch):
    class Clock:
        now_s = 0
        perf_counter = classmethod(lambda cls: cls.now_s)
        process_time = classmethod(lambda cls: cls.now_s * (1 + beside))

    def run(lanes, inputs):
        Clock.now_s += 0.01
        return lanes

    monkeypatch.setattr(executable, "time", Clock)
    loads = []
    widening = executable.Widening(lambda: loads.append(1) or partial(run, 1))
    lane, used = executable.HostedExecutable(partial(run, 2), 1, widening, None), []
    for _ in range(3):
        used.append(lane.dispatch({}))
        widening.wait()
    assert (used, len(loads)) == (lanes_used, 1 - beside)


def test_a_trial_on_a_busy_machine_is_taken_again_on_a_quiet_one(own_cache, monkeypatch):
    monkeypatch.delenv("PARTITA_RETIME")
    graph, figures, found = partita.load(MODEL), itertools.count(1), []
    for busy in (True, True, False, False, True):
        monkeypatch.setattr(timing, "is_busy", lambda busy=busy: busy)
        timing._recent.clear()  # as in a new process
        found += timing.remembered(graph, "a setting", lambda: [next(figures)])
    assert found == [1, 1, 2, 2, 2]


def test_a_later_plan_of_the_same_process_drops_the_times_of_a_busy_machine(own_cache, monkeypatch):
    monkeypatch.delenv("PARTITA_RETIME")
    monkeypatch.setattr(timing, "_recent", {})
    graph, found = partita.load(chain((1, 8), "Relu")), []
    for busy, time_s in ((True, 0.5), (True, 0.4), (False, 0.1), (False, 0.2)):
        monkeypatch.setattr(timing, "is_busy", lambda busy=busy: busy)
        monkeypatch.setattr(Stopwatch, "time_s", lambda _, time_s=time_s: time_s)
        found.append(partita.partition(graph).predicted_latency_s)
    assert found == pytest.approx([0.5, 0.5, 0.1, 0.1], rel=0.01)


def test_only_a_light_part_of_a_large_model_is_timed(monkeypatch):
    monkeypatch.setattr(costs, "_LARGE_BYTES", 0)
    monkeypatch.setattr(costs, "_TIMED_BYTES", 4 * 4 * 64)
    graph = partita.load(chain((1, 8), *[("MatMul", weights(8, 8)), "Relu"] * 16))
    timed = [int(node.name[1:]) for node in costs.timed_part(graph, graph.nodes).nodes]
    assert timed == [0, 1, 8, 9, 16, 17, 24, 25]


def test_a_saved_plan_keeps_its_bound_on_latency(timings, tmp_path):
    timings.update({1: 0.010, 2: 0.016, 4: 0.04})
    partita.save_plan(partita.partition(partita.load(MODEL), max_latency_s=0.012), tmp_path / "p")
    assert partita.load_plan(tmp_path / "p", partita.load(MODEL)).predicted_latency_s <= 0.012


def test_a_ratio_is_the_median_of_alternating_turns():
    calls, disturbed = [], {3, 8}

    def time_s(graph):
        calls.append(len(graph.nodes))
        return len(graph.nodes) * (1 + (len(calls) > 12)) * (9 if len(calls) in disturbed else 1)

    long, short = (timed_as(time_s)._trial(partita.load(chain((1,), *["Abs"] * n))) for n in (2, 1))
    assert (long.time_over(short), calls[:4]) == (2, [2, 1, 1, 2])


@pytest.mark.parametrize(("times_s", "turns"), [([2], 15), ([0.9, 1.1], 45)], ids=["clear", "close"])
def test_a_close_race_goes_on_for_longer(times_s, turns):
    calls, graph = [], partita.load(MODEL)
    ours = timed_as(lambda _: calls.append(1) or times_s[len(calls) % len(times_s)])._trial(graph)
    ours.time_over(timed_as(lambda _: 1)._trial(graph))
    assert len(calls) == turns


def test_rewrites_can_be_switched_off_also_for_a_saved_plan(timings, tmp_path):
    timings.update({1: 1, 2: 1, 4: 1})
    plan = partita.partition(partita.load(MODEL), rewrites=False)
    partita.save_plan(plan, tmp_path / "p")
    saved = [partita.load_plan(tmp_path / "p", partita.load(MODEL), rewrites=x) for x in (False, True)]
    assert [each.devices["cpu"].rewrites for each in (plan, *saved)] == [(), (), ("fold_scales",)]
