import json
import logging
import subprocess
import sys
import weakref
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import partita
from partita.devices.cpu.device import HostExecutable
from partita.devices.registry import open_device
from partita.graph.partition.device import Device, Offer
from partita.graph.partition.segment import Group
from partita.graph.quantisation.int8 import Kernels, in_int8
from partita.runtime.accuracy.trials import SampleRun
from partita.support.errors import NodesRejected, PlanError
from tests.support.graphs import chain, weights
from tests.support.oracle import cosine, random_inputs, reference

CONV = ("Conv", weights(8, 8, 3, 3), {"pads": [1] * 4})
# One loud channel leaves the others a few int8 levels, and the next convolution ignores just that channel.
LOUD = ("Mul", np.array([100.0, *[1] * 7]).reshape(8, 1, 1))
DEAF = ("Conv", weights(8, 8, 1, 1) * np.array([0, *[1] * 7]).reshape(8, 1, 1))
MODEL = chain((1, 8, 12, 12), CONV, CONV, LOUD, DEAF, CONV, CONV)
SAMPLES = [random_inputs(MODEL, seed) for seed in range(8)]
UNSEEN = [random_inputs(MODEL, seed) for seed in range(100, 120)]


class Npu(Device):
    """A node costs what the table says for its precision. Only int8 rounds."""

    def __init__(self, name="npu", **costs_s):
        self.name, self.costs_s = name, {"fp32": 0.01, "int8": 0.002} | costs_s
        self.precisions = tuple(self.costs_s)[1:]

    def offer(self, graph):
        return self.offer_at(graph, "fp32", None)

    def offer_at(self, graph, precision, calibration):
        return Offer([Group((node,), self.costs_s[precision], precision) for node in graph.nodes])

    def compile(self, segment):
        narrow = [name for name, precision in segment.precisions.items() if precision == "int8"]
        return HostExecutable(in_int8(segment.graph, narrow, segment.calibration, Kernels(False, 63)))

    def stands_for(self, name):
        return name.startswith("npu")


def planned(devices, model=MODEL, **options):
    options = {"precision": "auto", "min_cosine": 0.99, "samples": SAMPLES} | options
    return partita.partition(partita.load(model), devices, **options)


def least_cosine(plan):
    with partita.Engine(plan) as engine:
        return min(cosine(engine.run(x)["n5"], reference(MODEL, x)["n5"]) for x in UNSEEN)


def nodes_in(plan, precision):
    return [name for name, its in plan.precisions.items() if its == precision]


@pytest.mark.parametrize(
    ("losses", "raised"),
    [([0.004] * 15 + [0.005], 1), ([0.005 / 8] * 15 + [0.005], 2 / 1.25), ([1e-9] * 15 + [0.005], 4 / 1.25)],
    ids=["even", "one far out", "the limit"],
)
def test_a_loss_that_lies_in_a_few_samples_needs_a_wider_margin(losses, raised):
    assert SampleRun(None, losses).tail_loss == pytest.approx(0.005 * raised)


def test_auto_widens_only_the_layer_at_fault_and_holds_on_unseen_frames():
    plan, forced = planned([Npu()]), planned([Npu()], precision="int8", min_cosine=None)
    assert nodes_in(plan, "fp32") == ["n3"] == list(plan.budget.widened)
    assert nodes_in(forced, "fp32") == []
    assert least_cosine(forced) < 0.9 < 0.99 < least_cosine(plan)
    budget = plan.budget
    assert budget.cosine_before < 0.99 < budget.cosine <= budget.held_out_cosine < 1
    assert (budget.held_out, budget.fps_fp32, budget.fps_before) == pytest.approx((4, 1 / 0.06, 1 / 0.012))
    assert plan.predicted_fps == pytest.approx(1 / 0.02)


@pytest.mark.parametrize("objective", ["throughput", "latency", "priority"])
def test_a_layer_that_cannot_be_int8_takes_the_fastest_float(objective):
    plan = planned([Npu(fp16=0.006, bf16=0.005)], objective=objective)
    assert (nodes_in(plan, "bf16"), len(nodes_in(plan, "int8"))) == (["n3"], 5)


def test_a_slower_precision_is_never_chosen_and_no_flag_changes_nothing():
    assert set(planned([Npu(int8=0.011)]).precisions.values()) == {"fp32"}
    assert set(planned([Npu()], min_cosine=1).precisions.values()) == {"fp32"}
    assert set(planned([Npu()], precision=None).precisions.values()) == {"fp32"}


def test_device_and_precision_are_chosen_together():
    plan = planned([Npu("a", fp32=0.004, int8=0.005), Npu("b", fp32=0.05, int8=0.001)], objective="latency")
    assert (plan.placement["n3"], plan.placement["n5"], plan.precisions["n5"]) == ("a", "b", "int8")
    assert least_cosine(plan) > 0.99


def test_a_device_whose_usual_precision_misses_the_budget_loses_the_layer():
    plan = planned(["fpga:sim"], objective="priority")
    assert plan.budget.moved == ("n3",)
    assert least_cosine(plan) > 0.99


def test_samples_are_read_once_and_few_are_kept():
    alive, most = weakref.WeakSet(), 0

    class Counted(Npu):
        def compile(self, segment):
            nonlocal most
            most = max(most, len(alive))
            return super().compile(segment)

    def samples():
        for seed in range(200):
            yield random_inputs(MODEL, seed)

    sample = partita.runtime.accuracy.samples.Sample
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            partita.runtime.accuracy.samples, "Sample", lambda *x: alive.add(made := sample(*x)) or made
        )
        assert planned([Counted()], samples=samples()).budget.held_out == 24
    assert 24 < most <= 32


def test_constant_outputs_prove_nothing(caplog):
    blank = [{"x": np.zeros((1, 8, 12, 12), np.float32)}] * 4
    with pytest.raises(PlanError, match="constant on 4 of the 4 samples"):
        planned([Npu()], samples=blank)
    with caplog.at_level(logging.WARNING, "partita"):
        assert planned([Npu()], samples=blank, precision=None).budget.constant_samples == 4
    assert "constant on 4 of the 4 samples" in caplog.text
    mixed = [sample for pair in zip(SAMPLES, blank, strict=False) for sample in pair]
    with caplog.at_level(logging.WARNING, "partita"):
        plan = planned([Npu()], samples=mixed)
    assert (plan.budget.constant_samples, nodes_in(plan, "fp32")) == (4, ["n3"])
    assert "4 of the 8 samples" in caplog.text
    assert partita.check(plan, mixed).constant == {"n5": 4}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"precision": "in8"}, "int8"),
        ({"min_cosine": None}, "needs both"),
        ({"samples": SAMPLES[:1]}, "at least 2 samples"),
        ({"precision": "int8", "min_cosine": None, "samples": None}, "needs samples"),
    ],
)
def test_what_is_missing_is_named(options, words):
    with pytest.raises(PlanError, match=words):
        planned([Npu()], **options)


def test_a_node_that_is_rejected_in_int8_stays_on_its_device():
    class Picky(Npu):
        def compile(self, segment):
            if segment.precisions.get("n0") == "int8":
                raise NodesRejected(self.name, ["n0"], "no such kernel")
            return super().compile(segment)

    plan = planned([Picky()])
    assert (set(plan.placement.values()), nodes_in(plan, "fp32")) == ({"npu"}, ["n0", "n3"])


def test_a_saved_plan_runs_without_samples_on_a_device_that_stands_for_its_own(tmp_path):
    plan, path = planned([Npu("npu:emu")]), tmp_path / "plan.json"
    partita.save_plan(plan, path)
    loaded = partita.load_plan(path, partita.load(MODEL), [Npu("npu:0")])
    assert (loaded.precisions, set(loaded.placement.values())) == (plan.precisions, {"npu:0"})
    assert least_cosine(loaded) == least_cosine(plan)
    content = json.loads(path.read_text())
    assert content["version"] == 2
    path.write_text(json.dumps(content | {"ranges": {"x": [1, -1]}}))
    with pytest.raises(PlanError, match="damaged"):
        partita.load_plan(path, partita.load(MODEL), [Npu("npu:0")])


@pytest.mark.parametrize(
    ("name", "precision"), [("cpu", "int8"), ("openvino:CPU", "int8"), ("openvino:CPU", "bf16")]
)
def test_real_runtimes_mix_precisions_and_give_the_same_from_the_file(name, precision, tmp_path):
    if (name != "cpu" and not find_spec("openvino")) or precision not in open_device(name).precisions:
        pytest.skip(f"this machine's {name} has no {precision}")
    budget = 0.99 if precision == "int8" else 0.999985
    plan = planned([name], precision=precision, min_cosine=budget)
    assert set(plan.precisions.values()) == {"fp32", precision}
    partita.save_plan(plan, tmp_path / "plan.json")
    loaded = partita.load_plan(tmp_path / "plan.json", partita.load(MODEL))
    assert budget < least_cosine(loaded) == pytest.approx(least_cosine(plan), abs=1e-6)
    assert least_cosine(loaded) < 1 - 1e-7


def test_other_work_counts_in_the_search_and_in_the_loads():
    devices = [Npu("a"), Npu("b", fp32=0.02)]
    plan = partita.partition(partita.load(MODEL), devices, background_s={"a": 0.2})
    assert (set(plan.placement.values()), plan.loads_s["a"]) == ({"b"}, 0.2)


class Wrong(Npu):
    """It says fp32, and adds noise to its results on the inputs that `errs_on` picks."""

    def __init__(self, errs_on):
        super().__init__(fp32=1e-9)
        self.precisions, self.errs_on = (), errs_on

    def compile(self, segment):
        errs_on = self.errs_on

        class Noisy(HostExecutable):
            def dispatch(self, prepared):
                found = super().dispatch(prepared)
                if not any(map(errs_on, prepared.values())):
                    return found
                return {name: x + np.float32(weights(*x.shape) * 1e3) for name, x in found.items()}

        return Noisy(segment.graph)


@pytest.mark.parametrize("precision", [None, "auto"])
def test_something_that_appears_in_a_constant_output_misses_the_budget(precision):
    model = chain((1, 8, 12, 12), CONV)
    samples = [*SAMPLES[:4], {"x": np.zeros((1, 8, 12, 12), np.float32)}]
    plan = planned([Wrong(lambda x: not x.any())], model, samples=samples, precision=precision)
    assert (plan.placement["n0"], plan.budget.moved) == ("cpu", ("n0",))


@pytest.mark.parametrize("hard", [0, 1], ids=["calibrating", "held out"])
def test_auto_never_returns_a_plan_that_it_saw_miss_the_budget(hard):
    model, device = chain((1, 8, 12, 12), CONV), Wrong(lambda x: np.array_equal(x, SAMPLES[hard]["x"]))
    plan = planned([device], model)
    assert (plan.placement["n0"], plan.budget.cosine) == ("cpu", pytest.approx(1))
    with pytest.raises(PlanError, match="No plan meets"):
        planned([device], model, fallback=False)


def test_a_forced_precision_that_no_node_gets_says_why(caplog):
    with caplog.at_level(logging.WARNING, "partita"):
        planned([Npu()], chain((1, 8, 12, 12), CONV), precision="int8", min_cosine=1)
        planned(["bm:emu:bm1684x:f16"], precision="int8", min_cosine=None)
    assert "no layer holds the budget" in caplog.text
    assert "only 'cpu' has it, and no node is placed there" in caplog.text


def test_two_scores_must_stay_close_and_not_only_keep_their_order():
    head = ("Gemm", weights(2, 8 * 12 * 12), np.array([10.0, -10.0]), {"transB": 1})
    model = chain(
        (1, 8, 12, 12), ("Mul", np.array([1e4, *[9] * 7]).reshape(8, 1, 1)), DEAF, "Flatten", head, "Identity"
    )
    samples = [x for x in SAMPLES + UNSEEN if np.subtract(*reference(model, x)["n4"][0]) > 0]
    errors = []
    for min_cosine in (None, 0.999):
        plan = planned([Npu()], model, samples=samples, precision="int8", min_cosine=min_cosine)
        errors.append(partita.check(plan, samples).outputs["n4"])
    assert errors[0].cosine == errors[1].cosine == 1
    assert errors[1].error < 0.045 < errors[0].error


def test_a_saved_plan_says_where_it_runs_when_another_chip_is_asked_for(tmp_path):
    onnx.save(MODEL, model := tmp_path / "m.onnx")
    partita.save_plan(partita.partition(partita.load(model), ["bm:emu:bm1688"]), path := tmp_path / "p.json")
    command = [sys.executable, "-m", "partita", "plan", model, "--plan", path, "--devices", "bm:emu:bm1684x"]
    assert "It runs on bm:emu:bm1688" in subprocess.run(command, capture_output=True, text=True).stderr
