import os
import signal
from pathlib import Path

import pytest

import partita
from partita.devices.bm import bridges, toolchain
from tests.support.graphs import chain
from tests.support.oracle import assert_matches, random_inputs, reference, run_and_compare

pytestmark = pytest.mark.usefixtures("bm_toolchain")

QUICK_TO_LOAD = "bm:sim:bm1684x"
MODEL = chain((1, 2, 3, 4), "Relu", "Sin", "Tanh")


def workers():
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
            if parent == os.getpid() and "worker_main" in (process / "cmdline").read_text():
                found.append(int(process.name))
        except OSError:
            continue
    return found


def test_segments_share_one_worker_which_ends_with_the_engine():
    batches = [random_inputs(MODEL, seed) for seed in range(12)]
    with partita.Engine(partita.partition(partita.load(MODEL), [QUICK_TO_LOAD])) as engine:
        results = list(engine.map(batches))
        assert len(workers()) == 1
    assert workers() == []
    for inputs, outputs in zip(batches, results, strict=True):
        assert_matches(outputs, reference(MODEL, inputs), 1e-4)


def test_a_dead_worker_is_an_error_that_names_the_device():
    with partita.Engine(partita.partition(partita.load(MODEL), [QUICK_TO_LOAD])) as engine:
        os.kill(workers()[0], signal.SIGKILL)
        with pytest.raises(partita.PartitaError, match=f"{QUICK_TO_LOAD} failed.*status -9"):
            engine.run(random_inputs(MODEL))


@pytest.mark.parametrize(
    ("layer", "reason"), [("NoSuchLayer", "compiler failed"), ("Sigmoid", "differs from the CPU")]
)
def test_a_segment_that_is_rejected_or_wrong_moves_to_the_cpu(monkeypatch, caplog, layer, reason):
    monkeypatch.setitem(bridges.BRIDGES, "Tanh", lambda net, node: net.add_layer(node, layer, node.inputs[0]))
    plan = run_and_compare(MODEL, [QUICK_TO_LOAD])
    assert plan.placement == {"n0": QUICK_TO_LOAD, "n1": "cpu", "n2": "cpu"}
    assert reason in plan.refusals["n2"][QUICK_TO_LOAD]
    assert reason in caplog.text
    assert workers() == []


def test_a_wheel_with_another_hash_installs_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTITA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "other.whl").write_bytes(b"not the toolchain")
    with pytest.raises(partita.PartitaError, match="SHA-256"):
        toolchain.install(lambda *_: None, tmp_path / "other.whl")
    assert list((tmp_path / "cache").iterdir()) == []


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTITA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(partita.PartitaError, match=r"could not download.*--wheel"):
        toolchain.install(lambda *_: None)
    assert list(tmp_path.iterdir()) == []
