"""Bridges that are wrong on purpose stand for a compiler that is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import partita
from partita.devices.bm import BmDevice, register_bridge
from partita.devices.hosted.verification import find_faults
from tests.devices.bm.processes import workers
from tests.support.graphs import chain, parse
from tests.support.oracle import run_and_compare

pytestmark = pytest.mark.usefixtures("own_bridges")

SIM = "bm:sim:bm1684x"
MODEL = chain((1, 2, 3, 4), "Abs", "Tanh", "Exp")


def bridge_as(op, layer):
    register_bridge(op)(lambda net, node: net.add_layer(node, layer, node.inputs[0]))


@pytest.mark.parametrize(
    ("layer", "reason"), [("NoSuchLayer", "compiler failed"), ("Sigmoid", "differs from the CPU")]
)
def test_only_the_node_at_fault_moves_and_the_verdict_is_kept(own_cache, calls, caplog, layer, reason):
    bridge_as("Tanh", layer)
    for _ in range(2):
        calls.clear()
        caplog.clear()
        plan = run_and_compare(MODEL, [SIM], 1e-4)
        assert plan.placement == {"n0": SIM, "n1": "cpu", "n2": SIM}
        assert reason in plan.refusals["n1"][SIM]
        assert f"{SIM} cannot run 'n1'" in caplog.text
        assert workers() == []
    assert calls == []


def test_a_wrong_bmodel_that_was_stored_unchecked_is_caught_later(own_cache):
    bridge_as("Tanh", "Sigmoid")
    model = chain((1, 4), "Tanh")
    with pytest.raises(AssertionError, match="Not equal"):
        run_and_compare(model, [BmDevice(SIM, check=False)])
    with pytest.raises(partita.PartitaError, match=r"'n0'.*pinned.*differs from the CPU"):
        run_and_compare(model, [SIM], pin={"n0": SIM})


def test_the_trial_input_lies_where_the_segment_is_defined(own_cache):
    """On normal noise every output here is NaN, which would hide any fault."""
    bridge_as("Log", "Sqrt")
    model = chain((1, 64), "Log", ("ReduceMax", {"axes": [0]}), ("ReduceMean", {"axes": [1]}))
    assert run_and_compare(model, [SIM], inputs={"x": np.full((1, 64), 3, "f")}).placement["n0"] == "cpu"


@given(
    st.integers(1, 200).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1)))
)
def test_the_search_finds_every_node_that_fails_alone(case):
    count, bad = case
    tries = []
    found = find_faults(count, "bad", lambda run: tries.append(run) or ("bad" if bad & set(run) else None))
    assert found == [(position, "bad") for position in sorted(bad)]
    assert len(tries) <= 2 * len(bad) * count.bit_length()


@given(st.sets(st.integers(0, 49), min_size=2, max_size=3))
def test_of_nodes_that_fail_only_together_the_last_is_blamed(bad):
    assert find_faults(50, "bad", lambda run: "bad" if bad <= set(run) else None) == [(max(bad), "bad")]


@pytest.mark.parametrize(("last", "levels"), [("Identity", [1, 40_000]), ("Sigmoid", [40_000])])
def test_an_overflow_moves_its_node_if_it_shows_or_comes_first(own_cache, last, levels):
    model = parse(f"g (float[1,2,1,1] x) => (y) {{ a = Relu(x) s = Add(a, a) y = {last}(s) }}")
    with partita.Engine(partita.partition(partita.load(model), [f"{SIM}:f16"])) as engine:
        for level in levels:
            assert engine.plan.placement["s"] != "cpu"
            y = engine.run({"x": np.full((1, 2, 1, 1), level, "f")})["y"]
    assert (engine.plan.placement["s"], y[0, 0, 0, 0]) == ("cpu", 80_000 if last == "Identity" else 1)
