import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import partita
from partita.devices.fpga import formats

CASES = json.loads(Path(__file__).with_name("filter_vectors.json").read_text())["cases"]
PACKERS = {
    "conv": lambda x, case: formats.pack_conv(x, case["groups"]),
    "fc": lambda x, case: formats.pack_fc(x, case["input_chw"]),
    "deconv": lambda x, case: formats.pack_deconv(x, case["stride"]),
    "depthwise": lambda x, case: formats.pack_depthwise(x),
    "bias_scale": lambda x, case: formats.pack_bias_scale(x[0], x[1], case["per_division"]),
    "image": lambda x, case: formats.pack_rows(x.transpose(1, 2, 0)),
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_bytes_equal_those_of_paddlepaddles_packer(case):
    i, rule, expected = np.arange(math.prod(case["shape"]), dtype=np.int64), case["input"], case["expected"]
    whole = (7 * i * i + 7919 * i + rule["salt"]) % rule["mod"] - (rule["mod"] - 1) // 2
    packed = PACKERS[case["kind"]](
        (whole.astype(np.float32) / np.float32(rule["div"])).reshape(case["shape"]), case
    )
    assert len(bytes(packed)) == expected["length"]
    assert hashlib.sha256(bytes(packed)).hexdigest() == expected["sha256"]
    if "scale_pair_hex" in expected:
        assert np.array(packed.scale_pair, "<f4").tobytes().hex() == expected["scale_pair_hex"]
    if isinstance(packed, formats.FilterImage) and "per_division" in expected:
        assert packed.per_division == expected["per_division"]


@given(st.integers(1, 3), st.integers(1, 70), st.integers(1, 20), st.integers(1, 3), st.integers(1, 3))
def test_unpacking_inverts_packing(groups, each, channels, height, width):
    levels = np.random.default_rng(each).integers(-127, 128, (groups * each, channels, height, width))
    levels.flat[0] = 127
    image = formats.pack_conv(levels, groups)
    unpacked = formats.unpack_filters(image.data, len(levels), image.per_division, levels[0].size)
    np.testing.assert_array_equal(unpacked, levels.transpose(0, 2, 3, 1).reshape(len(levels), -1))


@pytest.mark.parametrize("value", [0, 1e-44])
def test_vanishing_weights_pack_as_zeros(value):
    image = formats.pack_conv(np.full((2, 2, 1, 1), value))
    assert (any(image.data), image.scale_pair) == (False, (1, 1))


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        (lambda: formats.pack_conv(np.full((1, 1, 1, 1), np.nan)), "NaN"),
        (lambda: formats.pack_conv(np.ones((3, 1, 1, 1)), 2), "2 groups"),
        (lambda: formats.pack_conv(np.ones((1, 32769, 1, 1))), "32768"),
        (lambda: formats.pack_fc(np.ones((5, 2)), (2, 2, 2)), "5 rows"),
        (lambda: formats.pack_deconv(np.ones((1, 1, 3, 3)), 2), "multiple"),
        (lambda: formats.pack_depthwise(np.full((2, 1, 1, 1), 1e6)), "fp16"),
    ],
)
def test_what_cannot_be_packed(pack, cause):
    with pytest.raises(partita.PartitaError, match=cause):
        pack()


def small_numbers(*shape):
    return np.random.default_rng(shape).integers(-127, 128, shape).astype(np.float32)


@given(st.integers(1, 90), st.integers(1, 90))
def test_unpacking_inverts_packing_of_biases(count, per_division):
    bias, scale = small_numbers(2, count)
    unpacked = formats.unpack_bias_scale(
        bytes(formats.pack_bias_scale(bias, scale, per_division)), count, per_division
    )
    np.testing.assert_array_equal(unpacked, [bias, scale])


@given(st.integers(1, 5), st.integers(1, 9), st.integers(1, 20))
def test_unpacking_inverts_packing_of_images_and_depthwise_weights(height, width, channels):
    pixels = small_numbers(height, width, channels)
    np.testing.assert_array_equal(formats.unpack_rows(formats.pack_rows(pixels), pixels.shape), pixels)
    packed = formats.pack_depthwise(pixels.transpose(2, 0, 1)[:, None])
    unpacked = formats.unpack_rows(packed, (height * width, channels))
    np.testing.assert_array_equal(unpacked.reshape(pixels.shape), pixels)


@given(st.integers(1, 4), st.integers(1, 12), st.integers(1, 3), st.integers(1, 3))
def test_each_phase_of_a_transposed_convolution_holds_its_own_taps(inputs, outputs, stride, taps):
    side = stride * taps
    levels = small_numbers(inputs, outputs, side, side)
    levels.flat[0] = 127
    image, count = formats.pack_deconv(levels, stride), stride * outputs
    for i, data in enumerate(np.frombuffer(image.data, np.uint8).reshape(stride, -1)):
        found = formats.unpack_filters(data, count, image.per_division, inputs * taps * taps)
        j, o, a, b, c = np.indices((stride, outputs, taps, taps, inputs))
        right = levels[c, o, side - 1 - (a * stride + i), side - 1 - (b * stride + stride - 1 - j)]
        np.testing.assert_array_equal(found, right.reshape(count, -1))
