import json
import os
import signal
import subprocess
import sys

import onnx
import pytest

from partita.cli.demo.scene import Scene
from partita.cli.demo.show import MODEL, count_found
from tests.support.clips import damage_packet, grey_ramp, read_clip, write_clip
from tests.support.command import COMMAND, partita_command
from tests.support.graphs import parse


@pytest.fixture
def folder(tmp_path):
    write_clip(tmp_path / "clip.mp4", grey_ramp(10))
    (tmp_path / "empty").touch()
    return tmp_path


def test_run_prints_records_to_stdout_and_figures_to_stderr(folder):
    run = partita_command("run", MODEL, "clip.mp4", "--frames", 4, "--devices", "fpga:sim", cwd=folder)
    assert run.returncode == 0
    assert [json.loads(line)["frame"] for line in run.stdout.splitlines()] == [0, 1, 2, 3]
    for words in (
        "Frame 4 of 4",
        "Measured",
        "frames/s",
        "p95",
        "busy     fpga:sim",
        "nothing of the hardware",
    ):
        assert words in run.stderr


def test_damaged_input_finishes_with_status_3(folder):
    damage_packet(folder / "clip.mp4", 5)
    run = partita_command("run", MODEL, "clip.mp4", cwd=folder)
    assert (run.returncode, len(run.stdout.splitlines())) == (3, 9)
    assert "Damaged input" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone.onnx", "clip.mp4"], "gone.onnx: No such file"),
        (["clip.mp4", "clip.mp4"], "not an ONNX model"),
        ([MODEL, "clip.mp4", "empty"], "empty is an empty file"),
        ([MODEL, "clip.mp4", "--devices", "tpu"], "Unknown device 'tpu'"),
        ([MODEL, "clip.mp4", "--pin", "nothing*=cpu"], "matches no node"),
        ([MODEL, "clip.mp4", "--devices", "fpga:sim", "--pin", "op:Transpose=fpga:sim"], "3-D transpose"),
        ([MODEL, "clip.mp4", "--shape", "img=1x3x96x160"], "inputs are 'image'"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_file(folder, arguments, cause):
    run = partita_command("run", *arguments, "--out", "out.mp4", "--out", "out.jsonl", cwd=folder)
    assert (run.returncode, run.stdout, len(run.stderr.splitlines())) == (1, "", 1)
    assert cause in run.stderr
    assert sorted(path.name for path in folder.iterdir()) == ["clip.mp4", "empty"]


@pytest.mark.parametrize("option", [["--shape", "x=1xbig"], ["--pin", "cpu"], ["--objective", "best"]])
def test_wrong_usage_has_status_2(option):
    run = partita_command("plan", MODEL, *option)
    assert run.returncode == 2
    assert option[0] in run.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_playable_video(folder, stop):
    arguments = [*COMMAND, "run", MODEL, "-o", "-", "-o", "out.jsonl", "-o", "out.mp4", "clip.mp4"]
    write_clip(
        folder / "clip.mp4", grey_ramp(100) * 30
    )  # more records than a pipe holds, so it cannot finish
    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        for _ in range(3):
            process.stdout.readline()
        process.send_signal(stop)
        process.communicate()
    assert process.returncode == 130
    records = [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]
    assert 2 <= len(records) == len(read_clip(folder / "out.mp4")) < 3000


def test_plan_shows_segments_conversions_and_reasons_with_names_as_they_are(tmp_path):
    model = parse('g (float[1,2,2,2] x) => (y) { ["[bold]a"] a = Relu(x) [":smile:"] y = Sin(a) }')
    onnx.save(model, tmp_path / "m.onnx")
    text = partita_command("plan", tmp_path / "m.onnx", "--devices", "fpga:sim").stdout
    for words in (
        "[bold]a",
        ":smile:",
        "layout NCHW to NHWC",
        "no engine computes Sin",
        "Modelled, not measured",
    ):
        assert words in text


def test_a_pin_that_is_given_again_counts_as_the_last():
    pins = ["--pin", "stem.*=cpu", "--pin", "*=cpu", "--pin", "stem.*=bm:emu"]
    lines = partita_command("plan", MODEL, "--devices", "bm:emu", *pins).stdout.splitlines()
    assert next(line for line in lines if "stem.0.conv" in line).split()[1] == "bm:emu"


def test_devices_says_why_one_is_unusable(tmp_path):
    lines = partita_command(
        "devices", env=os.environ | {"PARTITA_CACHE_DIR": str(tmp_path)}
    ).stdout.splitlines()
    rows = {words[0]: " ".join(words[1:]) for line in lines if (words := line.split())}
    assert rows["fpga:sim"].startswith("yes simulated")
    assert rows["bm:sim"].startswith("no Sophgo's toolchain")


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, partita.cli.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"numpy", "onnx", "av", "networkx"}.isdisjoint(loaded)


@pytest.mark.parametrize("bm", ["bm:emu", "bm:sim"])
def test_demo(tmp_path, request, bm):
    if bm == "bm:sim":
        request.getfixturevalue("bm_toolchain")
    env = os.environ | ({"PARTITA_CACHE_DIR": str(tmp_path)} if bm == "bm:emu" else {})
    run = partita_command("demo", "--out", tmp_path / "demo", env=env)
    summary = json.loads((tmp_path / "demo/summary.json").read_text())
    assert summary["recall"] >= 0.9
    assert summary["precision"] >= 0.9
    assert summary["devices"] == ["fpga:sim", bm, "cpu"]
    assert f"BM runs as {bm}" in run.stderr
    assert f"Recall {summary['recall']:.1%}" in run.stdout
    assert len(read_clip(tmp_path / "demo/annotated.mp4")) == summary["frames"]
    assert f'"name":"{bm} #0"' in (tmp_path / "demo/run.html").read_text(encoding="utf-8")
    assert MODEL.stat().st_size < 500_000


def test_the_demos_recall_needs_the_right_place_and_class():
    scene = Scene(0)
    first, second, third, _ = scene.shapes
    detections = [
        {"class": first.label, "box": first.box(0)},
        {"class": first.label, "box": first.box(0)},
        {"class": second.label + 1, "box": second.box(0)},
        {"class": third.label, "box": [edge + third.size / 2 for edge in third.box(0)]},
    ]
    assert count_found(scene, {"frame": 0, "detections": detections}) == 1
