import numpy as np
import onnx
import pytest

import partita
from tests.support.graphs import chain, parse, weights
from tests.support.oracle import assert_matches, random_inputs, reference

MATRIX = weights(64, 64).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/net.onnx"
    onnx.save(chain((1, 64), ("MatMul", MATRIX)), path, save_as_external_data=True, location="weights.bin")
    return path


def rewrite_record(path, **entries):
    model = onnx.load(path, load_external_data=False)
    record = model.graph.initializer[0].external_data
    del record[:]
    for key, value in entries.items():
        record.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())


def assert_loads(path):
    np.testing.assert_array_equal(partita.load(path).constants["n0.1"], MATRIX)


def test_weights_beside_the_model(path):
    assert_loads(path)


def test_weights_in_a_subfolder_at_an_offset_with_no_length(path):
    (path.parent / "data").mkdir()
    (path.parent / "data/all").write_bytes(b"pad" + MATRIX.tobytes() + b"more")
    rewrite_record(path, location="data/all", offset=3)
    assert_loads(path)


def test_a_model_made_of_links_as_in_a_hub_cache(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate(list(path.parent.iterdir())):
        (tmp_path / "snapshot" / file.name).symlink_to(file.rename(file.with_name(f"blob{number}")))
    assert_loads(tmp_path / "snapshot/net.onnx")


def test_weights_of_constants_and_bodies(tmp_path):
    model = parse(
        """g (float[2] x, bool c) => (y) { k = Constant<value = float[2] {1, 2}>()
        y = If(c) <then_branch = t () => (u) <float[2] w = {3, 4}> { u = Sum(x, w, k) },
                   else_branch = e () => (v) { v = Neg(x) }> }"""
    )
    for tensor in (model.graph.node[0].attribute[0].t, model.graph.node[1].attribute[0].g.initializer[0]):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    inputs = random_inputs(model) | {"c": np.array(True)}
    right = reference(model, inputs)
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True
    )
    with partita.Engine(partita.partition(partita.load(tmp_path / "m.onnx"))) as engine:
        assert_matches(engine.run(inputs), right)


@pytest.mark.parametrize("location", ["../elsewhere.bin", "{folder}/elsewhere.bin", "link.bin"])
def test_weights_outside_the_folder_are_refused(path, tmp_path, location):
    (path.parent / "link.bin").symlink_to((path.parent / "weights.bin").rename(tmp_path / "elsewhere.bin"))
    rewrite_record(path, location=location.format(folder=tmp_path))
    with pytest.raises(partita.PartitaError, match=r"\.bin', which is outside its folder"):
        partita.load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "missing"), (b"1234", "too short"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS")],
)
def test_a_bad_weights_file_is_named(path, content, cause):
    (path.parent / "weights.bin").unlink()
    if content:
        (path.parent / "weights.bin").write_bytes(content)
    with pytest.raises(partita.PartitaError, match=rf"weights\.bin.*{cause}"):
        partita.load(path)


@pytest.mark.parametrize("entries", [{"offset": -8}, {"length": 10**15}, {"offset": "x"}, {"length": 8}])
def test_a_bad_record_is_refused(path, entries):
    rewrite_record(path, location="weights.bin", **entries)
    with pytest.raises(partita.PartitaError, match=r"too short|corrupt"):
        partita.load(path)


def test_a_proto_whose_weights_were_not_read_does_not_look_in_the_current_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with pytest.raises(partita.PartitaError, match="Give the model's path"):
        partita.load(onnx.load(path, load_external_data=False))


@pytest.mark.slow
def test_a_model_over_two_gigabytes(tmp_path):
    model, rows = parse("g (int64[1] i) => (y) { a = Gather(v, i) b = Gather(w, i) y = Add(a, b) }"), 300_000
    for name, last in (("v", 1), ("w", 2)):
        table = np.memmap(tmp_path / name, np.float32, "w+", shape=(rows, 1024))
        table[-1] = last
        table.flush()
        tensor = model.graph.initializer.add(
            name=name, dims=table.shape, data_type=1, data_location="EXTERNAL"
        )
        tensor.external_data.add(key="location", value=name)
    (tmp_path / "big.onnx").write_bytes(model.SerializeToString())
    with partita.Engine(partita.partition(partita.load(tmp_path / "big.onnx"), ["fpga:sim"])) as engine:
        np.testing.assert_array_equal(engine.run({"i": np.int64([rows - 1])})["y"], np.full((1, 1024), 3))
