import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

import partita
from partita.devices.bm import BmDevice, toolchain
from partita.devices.bm.running.process import Process
from partita.devices.bm.running.worker import Worker
from tests.devices.bm.processes import children, eventually, is_running, workers
from tests.support.graphs import chain, weights
from tests.support.oracle import assert_matches, random_inputs, reference, run_and_compare

pytestmark = pytest.mark.usefixtures("own_cache")

SIM = "bm:sim:bm1684x"  # the quickest to load
MODEL = chain((1, 2, 3, 4), "Relu", "Sin", "Tanh")
ONE_SEGMENT = chain((1, 2, 3, 4), "Tanh")


def engine_for(model, device=SIM):
    return partita.Engine(partita.partition(partita.load(model), [device]))


def shared_memory():
    return [line for line in Path("/proc/self/maps").read_text().splitlines() if "memfd:partita" in line]


@pytest.fixture
def endless_compiler(own_cache):
    """The toolchain, but for a compiler that never ends."""
    link = toolchain.home()
    real = link.resolve()
    link.unlink()
    (link / "bin").mkdir(parents=True)
    for name in ("lib", "bin/model_tool"):
        (link / name).symlink_to(real / name)
    (link / "bin/tpuc-opt").write_text("#!/bin/sh\nexec sleep 600\n")
    (link / "bin/tpuc-opt").chmod(0o755)


def test_segments_share_one_silent_worker_which_ends_with_the_engine(capfd):
    batches, before = [random_inputs(MODEL, seed) for seed in range(12)], shared_memory()
    with engine_for(MODEL) as engine:
        results = list(engine.map(batches))
        assert len(workers()) == 1
        assert set(shared_memory()) - set(before)
    assert (workers(), set(shared_memory()) - set(before), capfd.readouterr()) == ([], set(), ("", ""))
    for inputs, outputs in zip(batches, results, strict=True):
        assert_matches(outputs, reference(MODEL, inputs), 1e-4)


def test_the_next_batch_is_staged_while_one_runs(monkeypatch):
    first, second = (random_inputs(ONE_SEGMENT, seed) for seed in (1, 2))
    (segment,) = partita.partition(partita.load(ONE_SEGMENT), [device := BmDevice(SIM)]).segments
    executable, running, run = device.compile(segment), threading.Event(), Worker._call
    monkeypatch.setattr(Worker, "_call", lambda *arguments, **more: running.set() or run(*arguments, **more))
    (worker,) = workers()
    with ThreadPoolExecutor(1) as lane:
        os.kill(worker, signal.SIGSTOP)
        launch = lane.submit(executable.dispatch, executable.prepare(first))
        running.wait()
        staged = executable.prepare(second)
        assert not launch.done()
        os.kill(worker, signal.SIGCONT)
    assert_matches(executable.collect(executable.dispatch(staged)), reference(ONE_SEGMENT, second), 1e-4)
    assert_matches(executable.collect(launch.result()), reference(ONE_SEGMENT, first), 1e-4)
    executable.close()


def test_a_dead_worker_is_an_error_with_its_log_and_the_next_batch_gets_a_new_one():
    inputs = random_inputs(MODEL)
    with engine_for(MODEL) as engine:
        os.kill(workers()[0], signal.SIGKILL)
        with pytest.raises(partita.PartitaError, match=rf"{SIM} failed.*status -9. Its log ends: .*\w"):
            engine.run(inputs)
        assert_matches(engine.run(inputs), reference(MODEL, inputs), 1e-4)


def test_a_hung_worker_is_an_error_and_is_stopped():
    with engine_for(ONE_SEGMENT, device := BmDevice(SIM, timeout_s=100)) as engine:
        device._builder.worker._timeout_s = 0.2  # only now, as starting can be slow
        os.kill(workers()[0], signal.SIGSTOP)
        with pytest.raises(partita.PartitaError, match=rf"{SIM} failed.*no answer in 0.2 s.*log ends: .*\w"):
            engine.run(random_inputs(ONE_SEGMENT))
        assert workers() == []


def test_the_engine_ends_a_launch_that_passes_its_own_timeout():
    plan = partita.partition(partita.load(ONE_SEGMENT), [SIM])
    with partita.Engine(plan, device_timeout_s=0.3) as engine:
        os.kill(workers()[0], signal.SIGSTOP)
        with pytest.raises(partita.PartitaError, match=SIM):
            engine.run(random_inputs(ONE_SEGMENT))
    assert workers() == []


@pytest.mark.usefixtures("endless_compiler")
def test_an_interrupted_compile_ends_and_leaves_no_verdict(own_cache):
    (segment,) = partita.partition(partita.load(ONE_SEGMENT), [device := BmDevice(SIM)]).segments
    with ThreadPoolExecutor(1) as lane:
        compiling = lane.submit(device.compile, segment)
        (compiler,) = eventually(lambda: children("sleep"))
        device.interrupt()
    assert "interrupted" in str(compiling.exception())
    assert not is_running(compiler)
    assert list(own_cache.glob("[!.]*")) == []


@pytest.mark.parametrize("child", ["worker_main", "sleep"])
def test_nothing_outlives_a_killed_parent(child, tmp_path, request):
    if child == "sleep":
        request.getfixturevalue("endless_compiler")
    onnx.save(ONE_SEGMENT, tmp_path / "m.onnx")
    (scratch := tmp_path / "scratch").mkdir()
    code = f"import partita as p\nwith p.Engine(p.partition(p.load('m.onnx'), ['{SIM}'])): input()"
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, stdin=subprocess.PIPE
    ) as parent:
        (pid,) = eventually(lambda: children(child, parent.pid))
        parent.kill()
    eventually(lambda: not is_running(pid))
    assert child == "sleep" or list(scratch.glob("partita*")) == []


def test_bmodels_that_nobody_uses_do_not_pile_up(monkeypatch):
    monkeypatch.setattr("partita.devices.bm.running.worker._MOST_UNUSED", 0)
    inputs, device = random_inputs(ONE_SEGMENT), BmDevice(SIM)
    with engine_for(ONE_SEGMENT, device) as engine:
        with engine_for(chain((1, 2), "Relu"), device):
            before = workers()
        assert_matches(engine.run(inputs), reference(ONE_SEGMENT, inputs), 1e-4)
        assert len({*before, *workers()}) == 2


def test_the_two_cores_of_a_bm1688_each_have_a_launch_under_way_at_once(monkeypatch):
    model = chain((1, 3, 8, 8), ("Conv", weights(4, 3, 3, 3)), "Relu", ("Conv", weights(4, 4, 3, 3)))
    batches, channels, both = [random_inputs(model, seed) for seed in range(8)], set(), threading.Barrier(2)
    ask = Process._ask

    def in_pairs(process, channel, *arguments):
        channels.add(process._channels.index(channel))
        both.wait(60)
        return ask(process, channel, *arguments)

    (segment,) = partita.partition(partita.load(model), [device := BmDevice("bm:sim:bm1688")]).segments
    executable = device.compile(segment)
    monkeypatch.setattr(Process, "_ask", in_pairs)
    with ThreadPoolExecutor(2) as lanes:
        finished = list(lanes.map(executable.dispatch, map(executable.prepare, batches)))
    for inputs, batch in zip(batches, finished, strict=True):
        assert_matches(executable.collect(batch), reference(model, inputs), 1e-4)
    assert (len(segment.replicas), channels, len(workers())) == (2, {0, 1}, 1)
    executable.close()


def test_shared_memory_needs_no_memfd_create_in_python(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    run_and_compare(ONE_SEGMENT, [SIM], 1e-4, fallback=False)
