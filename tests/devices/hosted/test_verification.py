"""A runtime that is wrong on purpose, and one that is known to be."""

from dataclasses import replace

import numpy as np
import pytest

import partita
from partita.devices import NodesRejected
from partita.devices.hosted.verification import verify
from partita.graph.evaluate import Session
from tests.support.graphs import chain, weights

GRAPH = partita.load(chain((1, 2, 6, 6), ("Conv", weights(2, 2, 3, 3)), "Tanh", "Abs", "Exp"))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTITA_CACHE_DIR", str(tmp_path))


def with_tanh_as(op):
    def load(graph):
        nodes = tuple(replace(node, op=op) if node.op == "Tanh" else node for node in graph.nodes)
        return Session(replace(graph, nodes=nodes)).run

    return load


def never(_):
    raise AssertionError("the verdict was not kept")


def test_the_node_at_fault_is_named_and_the_verdict_is_kept():
    load = with_tanh_as("Sigmoid")
    for runtime in ((load(GRAPH), load), (never, never)):
        with pytest.raises(NodesRejected, match=r"gpu cannot run 'n1': .*differs from the CPU"):
            verify("gpu", GRAPH, *runtime, setting="1.0")
    verify("gpu", GRAPH, Session(GRAPH).run, never, setting="1.1")
    verify("gpu", GRAPH, never, never, setting="1.1")


def test_other_weights_and_a_damaged_verdict_are_tried_again(tmp_path):
    other = replace(GRAPH, constants={name: 2 * array for name, array in GRAPH.constants.items()})
    verify("gpu", GRAPH, Session(GRAPH).run, never, setting="")
    with pytest.raises(AssertionError, match="not kept"):
        verify("gpu", other, never, never, setting="")
    next((tmp_path / "verdicts").iterdir()).write_text("[[")
    with pytest.raises(AssertionError, match="not kept"):
        verify("gpu", GRAPH, never, never, setting="")


@pytest.mark.parametrize(
    ("change", "precision", "passes"),
    [
        (lambda y: y * 1.01, "fp32", False),
        (lambda y: y * 1.01, "fp16", True),
        (lambda y: y * 1.15, "fp16", False),
        (lambda y: y * 1.15, "bf16", True),
        (lambda y: y * 1.5, "bf16", False),
        (lambda y: y * 1.15, "int8", True),
        (lambda y: y * 0, "int8", False),
        (lambda y: y * np.nan, "int8", False),
        (lambda y: y * np.nan, "fp16", False),
        (lambda y: y[..., 1:], "bf16", False),
    ],
)
def test_the_tolerance_follows_the_precision(change, precision, passes):
    def load(graph):
        return lambda inputs: {name: change(y) for name, y in Session(graph).run(inputs).items()}

    if passes:
        verify("gpu", GRAPH, load(GRAPH), load, setting="", precision=precision)
    else:
        with pytest.raises(NodesRejected):
            verify("gpu", GRAPH, load(GRAPH), load, setting="", precision=precision)
