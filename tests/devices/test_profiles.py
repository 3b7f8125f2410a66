import numpy as np
import pytest

import partita
from partita.devices.fpga.device import USUAL_PROFILE
from partita.devices.registry import open_device
from tests.support.graphs import chain, weights
from tests.support.oracle import run_and_compare

MODEL = chain((1, 10, 10, 10), ("Conv", weights(10, 10, 1, 1)), "Tanh")
NPU = """version = 1
multiply_adds_per_s = 1e6
memory_bytes_per_s = 1e9
segment_s = 0.002
transfer_s = 0.001
link_bytes_per_s = 2e6
ops = ["Conv"]
layout = "NHWC"
precision = "fp16"
"""


@pytest.fixture
def write(tmp_path):
    def written(content, name="npu.toml", **options):
        (tmp_path / name).write_text(content, **options)
        return str(tmp_path / name)

    return written


def test_a_profile_is_planned_by_its_figures_and_runs(write):
    plan = run_and_compare(MODEL, [write(NPU)], 5e-3)
    assert plan.placement == {"n0": "npu", "n1": "cpu"}
    assert plan.loads_s["npu"] == pytest.approx(0.01 + 0.002 + 2 * (0.001 + 0.001))
    assert {step.kind for step in plan.conversions} == {"layout", "precision", "transfer"}
    assert plan.cost_basis("npu") == "modelled, from assumed figures"


def test_its_fp16_ports_pass_on_no_overflow(write):
    inputs = {"x": np.full((1, 10, 10, 10), 1e6, np.float32)}
    assert run_and_compare(MODEL, [write(NPU)], inputs=inputs).placement["n0"] == "cpu"


def test_two_files_of_one_kind_share_a_segment(write):
    plan = run_and_compare(MODEL, [write(NPU, "a.toml"), write(NPU, "b.toml")], 5e-3, objective="throughput")
    assert plan.segments[0].replicas == ("a", "b")


def test_a_profile_named_cpu_stands_for_the_host(write):
    arm = write('name = "cpu"\nmultiply_adds_per_s = 1e6\nmemory_bytes_per_s = 8e5\nshares_host = true')
    plan = partita.partition(partita.load(MODEL), [arm])
    assert (plan.request.fallback, plan.loads_s["cpu"]) == (None, pytest.approx(0.0205))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_opens_as_people_save_it(write, encoding):
    content = NPU.replace("layout", "Layout").replace("NHWC", "nhwc").replace("segment_s", "SEGMENT-S")
    found = open_device(write(content, "Mein Gerät.TOML", encoding=encoding, newline="\r\n"))
    assert (found.name, found.twin_key) == ("Mein Gerät", open_device(write(NPU)).twin_key)


def test_an_edited_board_changes_the_costs_and_says_what_is_still_assumed(write):
    usual = USUAL_PROFILE.read_text()
    edited = usual.replace("launch_s = 30e-6", "launch_s = 1.00003").replace("[]", '["launch_s"]')
    before, after = (run_and_compare(MODEL, [write(content)], 0.05) for content in (usual, edited))
    assert before.loads_s["npu"] == run_and_compare(MODEL, ["fpga:sim"], 0.05).loads_s["fpga:sim"]
    assert after.loads_s["npu"] - before.loads_s["npu"] == pytest.approx(1)
    assert "assumed multiply_adds_per_s" in after.cost_basis("npu")
    assert "launch_s" not in after.cost_basis("npu")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "lacks 'multiply_adds_per_s'"),
        ("version = 2", "Upgrade Partita"),
        ("lanes = ", "not valid TOML"),
        (NPU + "lane = 2", "Did you mean 'lanes'"),
        (NPU + "lanes = 0", "from 1 to"),
        (NPU + "LAYOUT = 1", "'layout' twice"),
        (NPU + "node_s = nan", "number of seconds"),
        (NPU + 'measured = ["Node"]', "Did you mean 'node_s'"),
        (NPU.replace("1e6", "0"), "1 or more"),
        (NPU.replace("fp16", "int8"), "one of fp32, fp16"),
        (NPU.replace('["Conv"]', '"Conv"'), "a list of names"),
        ('kind = "tpu"', "one of roofline, fpga"),
        ('kind = "fpga"\nscale_each_filter = "no"', "true or false"),
    ],
)
def test_a_bad_profile_names_the_file_and_the_key(write, content, cause):
    with pytest.raises(partita.PartitaError, match=cause) as raised:
        open_device(write(content))
    assert "npu.toml" in str(raised.value)


def test_figures_are_marked_as_measured_in_any_letter_case(write):
    basis = open_device(write(NPU + 'measured = ["Segment-S"]')).cost_basis
    assert ("from measured figures" in basis, "segment_s" in basis) == (True, False)
