"""Each test can finish only if the work that it names really runs at the same time, or in that order."""

import itertools
import threading

import numpy as np
import pytest

import partita
from partita.devices import Executable, PacedDevice
from tests.support.graphs import diamond
from tests.support.probe import PATIENCE_S, Events, Probe, batch, number_of, through


def numbers(plan, count, **options):
    with partita.Engine(plan, **options) as engine:
        return [number_of(outputs) for outputs in engine.map(map(batch, range(count)))]


def meeting(barrier, *where):
    return lambda *here: here in where and barrier.wait(PATIENCE_S)


def test_prepare_of_the_next_batch_overlaps_dispatch():
    hook = meeting(threading.Barrier(2), ("dispatch", 0), ("prepare", 1))
    assert numbers(through(Probe("a", hook)), 3) == [0, 1, 2]


def test_three_devices_work_on_three_batches_at_once():
    barrier = threading.Barrier(3)
    devices = [Probe(name, meeting(barrier, ("dispatch", 2 - index))) for index, name in enumerate("abc")]
    assert numbers(through(*devices), 5) == [0, 1, 2, 3, 4]


def test_independent_branches_of_one_batch_run_side_by_side():
    hook = meeting(threading.Barrier(2), ("dispatch", 0))
    devices = [Probe("a", hook, ops={"Sin"}), Probe("b", hook, ops={"Cos"})]
    with partita.Engine(partita.partition(partita.load(diamond()), devices)) as engine:
        assert (engine.run({"x": np.zeros((1, 2, 3, 3), "f")})["join"] == 1).all()


def test_results_keep_their_order_when_a_replica_overtakes():
    events = Events()

    def hook(phase, number):
        events[phase, number].set()
        if (phase, number) == ("dispatch", 0):
            events.wait(("collect", 1))

    assert numbers(through(Probe("a", hook, lanes=2)), 6) == list(range(6))


def test_a_replica_that_runs_dry_takes_over_the_batches_behind_a_slow_one():
    events = Events()

    class OnePhase(PacedDevice):
        def compile(self, segment):
            return Held()

    class Held(Executable):
        def dispatch(self, prepared):
            events[number := number_of(prepared)].set()
            events.wait("all are dealt")
            for later in range(1, 6) if number == 0 else ():
                events.wait(later)
            return {"n0": prepared["x"]}

    def source():
        yield from map(batch, range(6))
        events["all are dealt"].set()

    with partita.Engine(through(OnePhase("a", lanes=2)), max_in_flight=7) as engine:
        assert list(map(number_of, engine.map(source()))) == list(range(6))


def test_a_lane_takes_the_oldest_batch_first():
    events, order, prepared = Events(), [], []

    def hook(phase, number):
        if phase == "prepare":
            prepared.append(number)
            events[number, prepared.count(number)].set()
        elif phase == "dispatch":
            order.append(number)
            if order == [0, 1]:
                events.wait((3, 1))  # then batches 0 and 2 are both queued for this lane

    def source():
        yield from map(batch, range(3))
        events.wait((0, 2))
        yield batch(3)

    def hold_until_batch_2_is_ahead(phase, number):
        if (phase, number) == ("dispatch", 0):
            events.wait((2, 1))

    a = Probe("a", hook)
    with partita.Engine(through(a, Probe("b", hold_until_batch_2_is_ahead), a)) as engine:
        assert len(list(engine.map(source()))) == 4
    assert order[:3] == [0, 1, 0]


@pytest.mark.parametrize("bound", [1, 3])
def test_batches_in_flight_are_bounded(bound):
    events, taken = Events(), []

    def endless():
        for number in itertools.count():
            assert number < len(taken) + bound
            events[number].set()
            yield batch(number)

    with partita.Engine(through(Probe("a")), max_in_flight=bound) as engine:
        for outputs in itertools.islice(engine.map(endless()), 20):
            events.wait(len(taken) + bound - 1)
            taken.append(number_of(outputs))
    assert taken == list(range(20))


def test_a_waiting_source_does_not_hold_back_a_result():
    events = Events()

    def lockstep():
        for number in range(3):
            yield batch(number)
            events.wait(number)

    with partita.Engine(through(Probe("a"))) as engine:
        for outputs in engine.map(lockstep()):
            events[number_of(outputs)].set()
    assert engine.statistics.batches == 3


def test_a_device_is_compiled_dispatched_and_closed_on_one_thread():
    threads = {}

    def hook(phase, number):
        threads.setdefault(phase, set()).add(threading.current_thread())

    numbers(through(Probe("a", hook)), 10)
    assert len(threads["compile"] | threads["dispatch"] | threads["close"]) == 1
    assert threads["prepare"] == threads["collect"] != threads["dispatch"]


def test_the_trace_and_the_statistics_agree():
    spans = []
    with partita.Engine(through(Probe("a", node_s=0.002), Probe("b")), trace=spans.append) as engine:
        list(engine.map(map(batch, range(5))))
    phases = [(span.device, span.phase) for span in spans if span.batch == 4]
    assert phases == list(itertools.product("ab", ["prepare", "dispatch", "collect"]))
    statistics = engine.statistics
    busy_s = sum(
        span.end_s - span.start_s for span in spans if (span.device, span.phase) == ("a", "dispatch")
    )
    assert statistics.busy["a"] == pytest.approx(busy_s / statistics.elapsed_s)
    assert (statistics.batches, list(statistics.latency_s)) == (5, [50, 95, 99])


def test_lanes_that_stay_idle_count_against_the_busy_share():
    with partita.Engine(through(Probe("a", node_s=0.002, lanes=4))) as engine:
        engine.run(batch(0))
    assert 0 < engine.statistics.busy["a"] <= 0.25
