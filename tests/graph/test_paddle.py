import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageDraw

import partita
from partita.graph.importing.paddle_converters import CONVERTERS
from tests.support.command import partita_command
from tests.support.downloads import download_folder, fetch, unavailable
from tests.support.models import real_model
from tests.support.oracle import random_inputs, reference

FOLDERS = {
    "ocr_det": "ch_PP-OCRv4_det_infer",
    "ocr_rec": "ch_PP-OCRv4_rec_infer",
    "ocr_cls": "ch_ppocr_mobile_v2_cls_infer",
}
EXPORT = """
import numpy as np, paddle
from paddle import nn

paddle.seed(0)
net = nn.Sequential(nn.Conv2D(3, 8, 3, padding=1), nn.BatchNorm2D(8), nn.ReLU(), nn.MaxPool2D(2),
    nn.Conv2D(8, 8, 3, groups=8), nn.Hardswish(), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(8, 5))
x = paddle.randn([2, 3, 16, 16])
net(3 * x + 1)  # gives batch norm some statistics

class Rows(nn.Layer):  # an LSTM has a parameter that is never saved
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(16, 4)

    def forward(self, x):
        return self.lstm(x[:, 0])[0]

for name, layer in (("net", net), ("rows", Rows()), ("no_weights", nn.Sigmoid())):
    layer.eval()
    np.savez(name, x=x.numpy(), y=layer(x).numpy())
    paddle.jit.save(layer, f"{name}/inference", [paddle.static.InputSpec([None, 3, 16, 16], "float32", "x")])
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTITA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


def install(program_format):
    """Set the converter up among the tests' downloads, and link it into this test's cache."""
    home = CONVERTERS[program_format].home
    if not (download_folder() / home.name / "bin/python").exists():
        environment = os.environ | {"PARTITA_CACHE_DIR": str(download_folder())}
        run = partita_command("setup", "paddle", "--format", program_format, env=environment)
        if run.returncode:
            unavailable(run.stderr)
    home.symlink_to(download_folder() / home.name)
    return home


@pytest.fixture
def folder(tmp_path):
    """A copy of the smallest model, to rename and damage."""
    return shutil.copytree(fetch(f"{FOLDERS['ocr_cls']}/inference.pdmodel").parent, tmp_path / "方向 cls")


def run(path, x, devices=("cpu",)):
    with partita.Engine(partita.partition(partita.load(path), devices)) as engine:
        return next(iter(engine.run({"x": x}).values()))


@pytest.mark.parametrize("name", FOLDERS)
def test_pp_ocr_matches_its_onnx_twin(name):
    install("pdmodel")
    height, width = random_inputs(real_model(name))["x"].shape[2:]
    page = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(page).text((8, 4), "Partita 42\nreads this", "black", font_size=32)
    inputs = {"x": np.float32(page).transpose(2, 0, 1)[None] / 127.5 - 1}
    (right,) = reference(real_model(name), inputs).values()
    assert np.ptp(right) > 0.5
    found = run(fetch(f"{FOLDERS[name]}/inference.pdmodel").parent, inputs["x"])
    np.testing.assert_allclose(found, right, rtol=0, atol=1e-4, strict=True)


def test_a_model_is_given_by_its_folder_or_either_file(folder):
    install("pdmodel")
    (folder / "config.json").write_text("{}")
    graphs = [partita.load(folder / name) for name in ("", "inference.pdmodel", "inference.pdiparams")]
    assert {path.suffix for path in graphs[0].files} == {".pdmodel", ".pdiparams"}
    (folder / "inference.pdmodel").rename(folder / "__model__")
    (folder / "inference.pdiparams").rename(folder / "__params__")
    assert len({repr(graph) for graph in (*graphs, partita.load(folder))}) == 1
    assert graphs[0].name == "方向 cls"


def test_a_command_converts_once(folder):
    install("pdmodel")
    first, second = (partita_command("plan", folder, "--shape", "x=1x3x48x192") for _ in range(2))
    assert (first.returncode, second.returncode, first.stdout) == (0, 0, second.stdout)
    assert ("Converting" in first.stderr, "Converting" in second.stderr) == (True, False)


def test_the_cache_needs_no_converter_and_follows_the_contents(folder, cache):
    home, x = install("pdmodel"), np.zeros((1, 3, 48, 192), np.float32)
    before = run(folder, x)
    (entry,) = (cache / "paddle-models").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    np.testing.assert_array_equal(run(folder, x), before)
    home.unlink()
    np.testing.assert_array_equal(run(folder, x), before)
    weights = folder / "inference.pdiparams"
    weights.write_bytes(weights.read_bytes()[:-4] + np.float32(9).tobytes())
    with pytest.raises(partita.PartitaError, match=r"partita setup paddle --format pdmodel.*9 MB"):
        partita.load(folder)
    install("pdmodel")
    assert not np.array_equal(run(folder, x), before)


def test_a_cache_that_cannot_be_written_does_not_stop_the_load(folder, cache, caplog):
    install("pdmodel")
    (cache / "paddle-models").touch()
    assert partita.load(folder).inputs == ("x",)
    assert "not cached" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        ("pdiparams", None, "no inference.pdiparams beside it"),
        ("pdiparams", lambda data: data[:-4], "cut short"),
        ("pdiparams", lambda data: data + data, r"has \d+ weights, but .* holds"),
        ("pdiparams", lambda data: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("pdmodel", None, "has no Paddle program"),
        ("pdmodel", lambda data: data[:5000], "corrupt"),
        (
            "pdmodel",
            lambda data: data.replace(b"hard_sigmoid", b"hard_mystery"),
            "cannot convert.*hard_mystery",
        ),
    ],
)
def test_a_damaged_model_gets_a_clear_error_and_is_not_cached(folder, cache, suffix, damage, cause):
    install("pdmodel")
    path = folder / f"inference.{suffix}"
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(partita.PartitaError, match=cause):
        partita.load(folder)
    assert not list(cache.glob("paddle-models/*"))


def test_a_folder_with_several_models_or_with_onnx(folder, tmp_path):
    shutil.copy(folder / "inference.pdmodel", folder / "other.pdmodel")
    with pytest.raises(partita.PartitaError, match=r"several.*'other\.pdmodel'"):
        partita.load(folder)
    (tmp_path / "net.onnx").touch()
    with pytest.raises(partita.PartitaError, match=r"give the file: 'net\.onnx'"):
        partita.load(tmp_path)


def test_a_setup_that_fails_says_why_and_leaves_nothing(cache):
    offline = os.environ | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(cache)}
    failed = partita_command("setup", "paddle", env=offline)
    assert (failed.returncode, "Cannot install paddle2onnx" in failed.stderr) == (1, True)
    failed = partita_command("setup", "paddle", "--python", shutil.which("true"))
    assert (failed.returncode, "Python 3.10 to 3.12" in failed.stderr) == (1, True)
    assert not [path for path in cache.iterdir() if path.is_dir()]


@pytest.mark.slow
def test_a_paddle_3_export_matches_paddles_own_output(tmp_path):
    (tmp_path / "export.py").write_text(EXPORT)
    command = [install("json") / "bin/python", "-I", "export.py"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)}, check=True)
    for name in ("net", "rows", "no_weights"):
        with np.load(tmp_path / f"{name}.npz") as right:
            for path in (tmp_path / name, tmp_path / name / "inference.json"):
                np.testing.assert_allclose(run(path, right["x"]), right["y"], rtol=0, atol=1e-5, strict=True)
    program = tmp_path / "net/inference.json"
    program.write_text(program.read_text().replace("1.hardswish", "1.mystery"))
    with pytest.raises(partita.PartitaError, match=r"cannot convert.*unsupported operators"):
        partita.load(program)
    (tmp_path / "net/inference.pdiparams").unlink()
    with pytest.raises(partita.PartitaError, match=r"weights .* are missing"):
        partita.load(tmp_path / "net")
