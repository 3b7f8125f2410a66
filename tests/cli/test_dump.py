import numpy as np
import onnx

from partita.devices.fpga import formats
from tests.support.command import partita_command
from tests.support.graphs import chain, weights


def test_dump_writes_the_images_and_a_launch_list(tmp_path):
    filters = weights(5, 3, 3, 2)
    model = chain((1, 3, 8, 8), ("Conv", filters, weights(5), {"pads": [0, 0, 1, 0]}), "Relu", "Sin")
    model.graph.node[0].name = "../stem/conv\n"
    onnx.save(model, tmp_path / "m.onnx")
    run = partita_command("plan", "m.onnx", "--devices", "fpga:sim:per-tensor", "--dump", "out", cwd=tmp_path)
    assert (run.returncode, run.stderr) == (0, "Wrote 4 files under out\n")
    files = {path.suffixes[-2]: path.read_bytes() for path in (tmp_path / "out/s0").glob("*.bin")}
    assert files[".filters"] == bytes(formats.pack_conv(filters))
    assert files[".bias_scale"] == bytes(formats.pack_bias_scale(weights(5), np.ones(5), 5))
    listing = (tmp_path / "out/s0/launches.txt").read_text()
    assert "Pad (ARM core): 8x8x3 at ports+0x0 -> 9x8x3 at arena+0x0" in listing
    assert "kernel 3x2, stride 1x1, padding 0x0, groups 1, filters at weights+0x0" in listing


def test_dump_says_when_there_is_nothing_to_write(tmp_path):
    onnx.save(chain((1,), "Sin"), tmp_path / "m.onnx")
    (tmp_path / "out/s0").mkdir(parents=True)
    (tmp_path / "out/s0/launches.txt").touch()
    said = partita_command("plan", "m.onnx", "--dump", "out", cwd=tmp_path).stderr
    assert "nothing to dump" in said
    assert "also holds 1 file from before" in said
