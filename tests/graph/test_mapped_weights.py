"""Weights that are taken out of a file's bytes before protobuf sees them, and large files that are mapped."""

import os

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import partita
from partita.graph.importing.wire import without_large_weights
from partita.support.files import cache_folder, write_whole
from partita.support.mapping import mapping_of
from tests.support.graphs import chain, weights
from tests.support.oracle import assert_matches, random_inputs, reference

MODEL = chain((2, 160), ("MatMul", weights(160, 170)), ("Add", weights(170)), ("MatMul", weights(170, 7000)))


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr("partita.support.mapping.SMALLEST_MAPPED_BYTES", 1)


def saved(path, **options):
    onnx.save(onnx.load_from_string(MODEL.SerializeToString()), path, **options)
    return path


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("mapped", [False, True])
def test_a_file_gives_the_weights_and_the_hash_of_its_proto(tmp_path, external, mapped, request):
    if mapped:
        request.getfixturevalue("everything_is_large")
    graph, inputs = (
        partita.load(saved(tmp_path / "m.onnx", save_as_external_data=external)),
        random_inputs(MODEL),
    )
    assert graph.digest == partita.load(MODEL).digest
    assert sum(mapping_of(array) is not None for array in graph.constants.values()) == 2 * mapped
    with partita.Engine(partita.partition(graph)) as engine:
        assert_matches(engine.run(inputs), reference(MODEL, inputs))


@pytest.mark.usefixtures("everything_is_large")
def test_a_loaded_model_outlives_its_file(tmp_path):
    graph = partita.load(saved(tmp_path / "m.onnx"))
    os.truncate(tmp_path / "m.onnx", 10)
    with partita.Engine(partita.partition(graph)) as engine:
        assert_matches(engine.run(inputs := random_inputs(MODEL)), reference(MODEL, inputs))


@settings(max_examples=60)
@given(st.lists(st.sampled_from([0, 3, 1 << 14, 1 << 15]), max_size=5), st.floats(0, 1))
def test_what_is_taken_out_and_what_is_left_make_the_model(sizes, cut):
    model = chain((1,), "Abs")
    for index, size in enumerate(sizes):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.arange(size, dtype="f") + index, f"w{index}")
        )
    data = model.SerializeToString()
    rest, apart = without_large_weights(memoryview(data))
    found = onnx.load_from_string(rest)
    assert sorted(apart) == [index for index, size in enumerate(sizes) if size >= 1 << 14]
    for position, raw in apart.items():
        found.graph.initializer[position].raw_data = bytes(raw)
    assert found == model
    start = data.index(model.graph.SerializeToString())
    with pytest.raises(ValueError, match="cut short"):
        without_large_weights(memoryview(data[: start + int(cut * (model.graph.ByteSize() - 1))]))


def test_a_cache_loses_its_oldest_files_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTITA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PARTITA_CACHE_MB", "1")
    for kind in ("bmodels", "tpu-mlir-1"):
        for age, name in enumerate("abcd"):
            write_whole(cache_folder(kind) / name, bytes(400_000))
            os.utime(cache_folder(kind) / name, (age, age))
    assert sorted(path.name for path in cache_folder("bmodels").iterdir()) == ["c", "d"]
    assert len(list(cache_folder("tpu-mlir-1").iterdir())) == 4
