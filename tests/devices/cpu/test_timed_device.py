import threading

import pytest

import partita
from partita.devices.cpu import timed_device
from partita.devices.cpu.device import CpuDevice
from tests.support.graphs import chain, weights
from tests.support.oracle import random_inputs, run_and_compare
from tests.support.probe import PATIENCE_S

MODEL = chain((1, 32, 48, 48), ("Conv", weights(32, 32, 5, 5)), ("Mul", [2.0]), ("Add", [1.0]))


@pytest.fixture
def timings(monkeypatch):
    """Four cores, on which each setting takes the time that the test gives it."""
    table = {}
    monkeypatch.setattr(timed_device, "usable_cores", lambda: 4)
    monkeypatch.setattr(
        CpuDevice, "_timed_s", lambda self, _: table[self.lanes] * table[bool(self.rewrites), "x"]
    )
    monkeypatch.setattr(CpuDevice, "_rewrite_gain", lambda *_: table[False, "x"] / table[True, "x"])
    return table


@pytest.mark.parametrize(
    ("options", "factor", "setting"),
    [
        ({"objective": "throughput"}, 0.8, (2, True)),
        ({"objective": "throughput"}, 0.99, (2, False)),
        ({"objective": "latency"}, 1.2, (1, False)),
        ({"objective": "throughput", "max_latency_s": 0.012}, 1, (1, False)),
    ],
)
def test_lanes_and_rewrites_follow_the_measurements(timings, options, factor, setting):
    timings.update({1: 0.010, 2: 0.016, 4: 0.04, (False, "x"): 1, (True, "x"): factor})
    cpu = run_and_compare(MODEL, ["cpu"], **options).devices["cpu"]
    assert (cpu.lanes, cpu.rewrites) == setting


def test_a_batch_alone_gets_all_the_cores_and_a_stream_one_lane_each(timings):
    timings.update({1: 1, 2: 1, 4: 9, (False, "x"): 1, (True, "x"): 1})
    used, together, streaming = [], threading.Barrier(2), threading.Event()

    class Watched(CpuDevice):
        def load(self, graph, lanes):
            def run(inputs):
                used.append(lanes)
                if streaming.is_set():
                    together.wait(PATIENCE_S)
                return real(inputs)

            real = super().load(graph, lanes)()
            return lambda: run

    with partita.Engine(partita.partition(partita.load(MODEL), [Watched()])) as engine:
        engine.run(batch := random_inputs(MODEL))
        streaming.set()
        assert len(list(engine.map([batch] * 2))) == 2
    assert (used[0], max(used)) == (1, 2)


def test_a_saved_plan_keeps_its_bound_on_latency(timings, tmp_path):
    timings.update({1: 0.010, 2: 0.016, 4: 0.04, (False, "x"): 1, (True, "x"): 1})
    partita.save_plan(partita.partition(partita.load(MODEL), max_latency_s=0.012), tmp_path / "p")
    assert partita.load_plan(tmp_path / "p", partita.load(MODEL)).predicted_latency_s <= 0.012


def test_the_gain_of_a_rewrite_is_the_median_of_alternating_turns(monkeypatch):
    times_s = iter([2, 1, 2, 9, 4, 2, 4, 2, 9, 2])  # the machine slows down, and two turns are disturbed
    monkeypatch.setattr(timed_device, "time_lanes", lambda *_, **__: next(times_s))
    assert CpuDevice()._rewrite_gain(partita.load(chain((1, 2, 3, 3), ("Mul", 2.0), ("Add", 1.0))), 1) == 2
