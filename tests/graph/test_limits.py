import gzip
import io
import os
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import partita
from tests.support.command import partita_command
from tests.support.graphs import chain, parse


def zipped(name, content=b""):
    with io.BytesIO() as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(name, content)
        return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        ("m.pdmodel", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("m.onnx", b"\n\n<!DOCTYPE html><title>404</title>", "HTML page"),
        ("m.onnx", b"<!-- a proxy --> <HTML lang=en>", "HTML page"),
        ("m.onnx", b'<?xml version="1.0"?><Error>AccessDenied</Error>', "XML document"),
        ("m.xml", b'<?xml version="1.0"?>\n<net name="m">', "OpenVINO"),
        ("m.onnx", b"\x1c\0\0\0TFL3\x14\0", "TFLite"),
        ("m.ort", b"\x14\0\0\0ORTM", "onnxruntime's own format"),
        ("m.onnx", zipped("archive/data.pkl"), "PyTorch checkpoint"),
        ("m.pth", pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch checkpoint"),
        ("m.pdparams", pickle.dumps({"w": 1}), "pickle"),
        ("m.h5", b"\x89HDF\r\n\x1a\n", "Keras"),
        ("m.safetensors", safetensors.numpy.save({"w": np.ones(1)}), "safetensors"),
        ("m.zip", zipped("m.onnx"), "zip archive"),
        ("m.tar", tarfile.TarInfo("inference.pdmodel").tobuf(), "tar archive"),
        ("m.gz", gzip.compress(b"x"), "compressed"),
        ("m.mp4", b"\0\0\0\x20ftypisom", "video"),
        ("m.pb", b"\n\x03\n\x01x", "TensorFlow"),
        ("config.json", b'{"layers": 3}', "not a Paddle 3 program"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_another_format_is_refused_by_name(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(partita.PartitaError, match=f"{name} is not .*{kind}"):
        partita.load(tmp_path / name)


@pytest.mark.parametrize("name", ["m.pt", "m.onnx", "m.pdmodel", "m.json"])
def test_nothing_is_unpickled(tmp_path, name):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    for content in (
        pickle.dumps(Marker()),
        pickle.dumps(Marker(), 0),
        zipped("data.pkl", pickle.dumps(Marker())),
    ):
        for file in (name, "m.pdiparams"):
            (tmp_path / file).write_bytes(content)
        with pytest.raises(partita.PartitaError):
            partita.load(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


def test_the_command_says_so_in_one_line(tmp_path):
    (tmp_path / "m.onnx").write_text("<html>")
    run = partita_command("plan", tmp_path / "m.onnx")
    assert (run.returncode, run.stderr.count("\n"), "HTML page" in run.stderr) == (1, 1, True)


def test_a_pipe_and_a_huge_file_are_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(partita.PartitaError, match="not a regular file"):
        partita.load(tmp_path / "pipe")
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(1 << 31)
    with pytest.raises(partita.PartitaError, match=r"over 2 GiB.*external data"):
        partita.load(tmp_path / "huge.onnx")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("g (float[1,3,1000000,1000000] x) => (y) { y = Abs(x) }", "'x' has the shape 1x3x1000000x1000000"),
        ("g (float[0,4611686018427387904] x) => (y) { y = Abs(x) }", "'x' has the shape"),
        (f"g (float[{','.join('1' * 33)}] x) => (y) {{ y = Abs(x) }}", "33 dimensions"),
        ("g () => (y) <int64[2] s = {999999, 999999}> { y = ConstantOfShape(s) }", "'y' has the shape"),
        ("g () => (w) <float[999999,999999] w = {1}> {}", "'w' has the shape"),
    ],
)
def test_an_absurd_shape(text, cause):
    with pytest.raises(partita.PartitaError, match=f"{cause}.*limit"):
        partita.load(parse(text))


def test_the_shapes_that_count_are_those_given():
    model = chain((1, 3, 10**6, 10**6), "Relu")
    assert partita.load(model, {"x": (32, 3, 4320, 7680)}).values["n0"].nbytes > 10**10
    with pytest.raises(partita.PartitaError, match="32 GiB"):
        partita.load(model, {"x": (1, 3, 10**30, 1)})


def nested_bodies(depth):
    model = parse("g (bool c) => (y0) {}")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        other, graph = (
            node.attribute.add(name=name, type="GRAPH").g for name in ("else_branch", "then_branch")
        )
        other.CopyFrom(parse(f"e () => (bool e{level}) {{ e{level} = Not(c) }}").graph)
        graph.name = "t"
        graph.output.add(name=f"y{level + 1}")
    graph.node.add(op_type="Identity", input=["c"], output=[f"y{depth}"])
    return model


def test_nesting_up_to_the_limit_runs():
    with partita.Engine(partita.partition(partita.load(nested_bodies(30)))) as engine:
        assert engine.run({"c": np.array(True)})["y0"]


@pytest.mark.parametrize("depth", [31, 200])
def test_deeper_nesting_is_refused(tmp_path, depth):
    (tmp_path / "m.onnx").write_bytes(nested_bodies(depth).SerializeToString())
    for model in (tmp_path / "m.onnx", nested_bodies(depth)):
        with pytest.raises(partita.PartitaError, match="more than 30 deep"):
            partita.load(model)


@pytest.mark.parametrize(
    ("count", "body", "cause"),
    [
        (1, "q = f.F0(p)", "'F0' calls itself"),
        (40, "q = f.F{next}(p)", "more than 30 deep"),
        (25, "t = f.F{next}(p) q = f.F{next}(t)", "limit is 1,000,000"),
    ],
)
def test_functions_that_never_end(count, body, cause):
    text = "g (float[1] x) => (y) { y = f.F0(x) }"
    for index in range(count):
        text += (
            f'<domain: "f", opset_import: ["f": 1]> F{index} (p) => (q) {{ {body.format(next=index + 1)} }}'
        )
    with pytest.raises(partita.PartitaError, match=cause):
        partita.load(parse(text, more=', "f": 1'))


def test_the_large_topologies_that_come_with_onnx_are_within_the_limits():
    path = Path(onnx.__file__).parent / "backend/test/data/light/light_densenet121.onnx"
    graph = partita.load(path)
    assert len(graph.nodes) > 500
    assert all(value.is_static for value in graph.values.values())
