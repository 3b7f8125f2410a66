"""Whatever onnxruntime runs, we run with the same answer."""

import ml_dtypes
import numpy as np
import onnx
import onnx.inliner
import pytest
from onnx.numpy_helper import from_array

import partita
from tests.support.graphs import chain, norm, parse, weights
from tests.support.oracle import assert_matches, random_inputs, reference, run_and_compare

TOLERANCES = {"cpu": 1e-5, "fpga:sim": 0.03, "bm:emu": 2e-3}
on_each_device = pytest.mark.parametrize("first", TOLERANCES)
OURS = ', "ours": 1'


def function(signature, body, opset=17):
    return f'<domain: "ours", opset_import: ["": {opset}{OURS}]> {signature} {{ {body} }}'


def with_weights(model, **arrays):
    model.graph.initializer.extend(from_array(array, name) for name, array in arrays.items())
    return model


def sparse(indices):
    model = parse("g (float[2,3] x) => (y) { y = Add(x, w) }")
    parts = from_array(np.float32([5, 7]), "w"), from_array(np.int64(indices))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    return model


MODELS = {
    "outputs that are inputs and constants": parse(
        "g (float[1,2,2,2] x, float[3] z) => (w, y, x, k, z) <float[2] w = {1, 2}> { y = Relu(x) k = Neg(w) }"
    ),
    "no nodes": parse("g (float[2] x) => (x) {}"),
    "no inputs": parse("g () => (y) { a = Constant<value_floats = [1.0, -2.0]>() y = Abs(a) }"),
    "fp16": with_weights(
        parse("g (float16[1,3,8,8] x) => (y) { a = Conv(x, w) b = Relu(a) y = GlobalAveragePool(b) }"),
        w=weights(4, 3, 3, 3).astype(np.float16),
    ),
    "weights stored as bfloat16": with_weights(
        parse("g (float[1,3,8,8] x) => (y) { v = Cast<to = 1>(w) y = Conv(x, v) }"),
        w=weights(4, 3, 3, 3).astype(ml_dtypes.bfloat16),
    ),
    "weights stored as int4": with_weights(
        parse("g (float[1,3] x) => (y) <float s = {0.5}> { v = DequantizeLinear(w, s) y = Mul(x, v) }", 21),
        w=np.arange(-4, 5).reshape(3, 3).astype(ml_dtypes.int4),
    ),
    "sparse weights by position": sparse([1, 5]),
    "sparse weights by coordinates": sparse([[0, 1], [1, 2]]),
    "contrib ops": with_weights(
        parse(
            """g (float[1,3,8,8] x) => (y) { a = com.microsoft.FusedConv<activation = "Relu">(x, w)
            b = Add(a, a)  c = com.microsoft.QuickGelu(b)  y = Relu(c) }""",
            more=', "com.microsoft": 1',
        ),
        w=weights(4, 3, 3, 3).astype(np.float32),
    ),
    "an op that onnxruntime had before ONNX": parse(
        "g (float[2,4] x) => (y) <float[4] w = {1,2,3,4}> { a = LayerNormalization(x, w) y = Relu(a) }", 11
    ),
    "classical machine learning": parse(
        "g (float[2,2] x) => (y) { a = Relu(x) y = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(a) }",
        more=', "ai.onnx.ml": 1',
    ),
    "a pool whose size ONNX infers differently": chain(
        (1, 2, 9, 9),
        ("MaxPool", {"kernel_shape": [2, 2], "dilations": [2, 2], "auto_pad": "SAME_UPPER"}),
        "Relu",
    ),
    "a sequence across a cut": parse(
        """g (float[1,2,2,2] x) => (y) { s = SplitToSequence<axis = 1>(x)  a = Relu(x)
        t = SequenceInsert(s, a)  y = ConcatFromSequence<axis = 1>(t) }"""
    ),
    "a loop that reads outer values": parse(
        """g (float[1,2,2,2] x) => (y, all) <int64 n = {3}> { a = Relu(x)
        b, all = Loop(n, , x) <body = l (int64 i, bool go, float[1,2,2,2] s) => (on, t, u) {
            on = Identity(go)  t = Add(s, a)  u = Neg(t) }>
        y = Relu(b) }"""
    ),
    "a scan": parse(
        """g (float[2] s, float[3,2] x) => (t, y) { t, y = Scan(s, x) <num_scan_inputs = 1,
        body = l (float[2] a, float[2] b) => (float[2] c, float[2] d) { c = Add(a, b) d = Neg(c) }> }"""
    ),
    "a function's defaults": parse(
        "g (float[1,2,3,3] x) => (a, b) { a = ours.F(x) b = ours.F<slope = 0.25>(x) }"
        + function("F <slope: float = 0.5> (p) => (q)", "q = LeakyRelu<alpha: float = @slope>(p)"),
        more=OURS,
    ),
    "functions of an older opset that call each other": parse(
        "g (float[2,3] x) => (t) { a = ours.Outer<k = 0>(x) t = ours.Outer(a) }"
        + function("Outer <k> (x) => (a)", "t = ours.Inner<axis: int = @k>(x) a = Add(t, x)", 14)
        + function(
            "Inner <axis> (a, top) => (x)", "t = Clip(a, , top) x = Softmax<axis: int = @axis>(t)", 14
        ),
        more=OURS,
    ),
    "functions in and around a body": parse(
        "g (float[2] x) => (y) <bool c = {1}> { a = ours.Pick(c, x) y = ours.Pick(c, a) }"
        + function("Twice (p) => (q)", "q = Add(p, p)")
        + function(
            "Pick (c, p) => (q)",
            """q = If(c) <then_branch = t () => (float[2] u) { u = ours.Twice(p) },
                          else_branch = e () => (float[2] v) { v = Neg(p) }>""",
        ),
        more=OURS,
    ),
}


@on_each_device
@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_onnxruntimes_answer(name, first):
    run_and_compare(MODELS[name], [first], TOLERANCES[first])


@on_each_device
def test_every_opset_that_onnxruntime_runs(first):
    steps = [("Conv", weights(4, 3, 3, 3)), ("BatchNormalization", *norm(4)), "Relu"]
    steps += [("MaxPool", {"kernel_shape": [2, 2]}), "Softmax", "Flatten"]
    ran = []
    for opset in range(7, onnx.defs.onnx_opset_version() + 1):
        model = chain((1, 3, 6, 6), *steps, opset=opset)
        try:
            reference(model, random_inputs(model))
        except Exception:  # newer than onnxruntime
            with pytest.raises(partita.PartitaError, match=r"(?i)opset|IR version"):
                partita.Engine(partita.partition(partita.load(model))).__enter__()
        else:
            ran.append(run_and_compare(model, [first], TOLERANCES[first]))
    assert len(ran) >= 16


def test_the_nodes_of_a_function_have_the_names_that_onnx_gives_them():
    text = 'g (float[2] x) => (y) { ["block"] a = ours.F(x) b = ours.G(a) y = ours.F(b) }'
    text += function("F (p) => (q)", '["inner"] t = Abs(p) u = Sin(t) q = Neg(u)')
    model = parse(text + function("G (p) => (q)", 't = ours.F(p) ["last"] q = Cos(t)'), more=OURS)
    before = model.SerializeToString()
    names = [node.name or node.output[0] for node in onnx.inliner.inline_local_functions(model).graph.node]
    assert [node.name for node in partita.load(model).nodes] == names
    assert model.SerializeToString() == before


def squeezing(condition):
    """As PyTorch exports `squeeze`. The first branch fits only some shapes."""
    return parse(
        f"""g (float[1,2,H,W] x, bool given) => (y) <int64[1] last = {{3}}, int64[1] one = {{1}}> {{
        width = Shape<start = 3>(x)  thin = Equal(width, one)
        a = If({condition}) <then_branch = t () => (float[] u) {{ u = Squeeze(x, last) }},
                             else_branch = e () => (float[] v) {{ v = Identity(x) }}>
        y = Relu(a) }}"""
    )


@on_each_device
@pytest.mark.parametrize("condition", ["thin", "given"])
def test_a_branch_that_does_not_run_need_not_fit_the_shapes(condition, first):
    for width in (1, 4):
        inputs = {"x": weights(1, 2, 3, width).astype(np.float32), "given": np.array(width == 1)}
        run_and_compare(squeezing(condition), [first], TOLERANCES[first], inputs)


def test_a_branch_chosen_by_shape_fixes_the_shapes_after_it():
    shapes = [partita.load(squeezing("thin"), {"x": (1, 2, 3, n)}).values["y"].shape for n in (1, 4)]
    assert shapes == [(1, 2, 3), (1, 2, 3, 4)]


@on_each_device
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_scale_that_onnx_rounds_differently_from_onnxruntime(mode, first):
    model = parse(
        f"""g (float[1,2,H,W] x) => (y, size) <float[4] scales = {{1, 1, 0.7, 0.7}}> {{
        a = Resize<mode = "{mode}">(x, , scales)  b = Relu(a)  size = Shape(b)
        ones = ConstantOfShape<value = float[1] {{1}}>(size)  y = Add(b, ones) }}"""
    )
    run_and_compare(model, [first], TOLERANCES[first], {"x": weights(1, 2, 10, 10).astype(np.float32)})


def quantised():
    b = partita.GraphBuilder()

    def rounded(value, step):
        zero = np.uint8(128)
        return b.op("DequantizeLinear", b.op("QuantizeLinear", value, step, zero), step, zero)

    x = rounded(b.input("x", (1, 8, 16, 16)), 0.031)
    w = b.op("DequantizeLinear", (weights(8, 8, 3, 3) * 100).astype(np.int8), 0.01, np.int8(0))
    y = rounded(b.op("Relu", b.op("Conv", x, w, pads=[1] * 4)), 0.029)
    y = rounded(b.op("Add", x, y), 0.047)
    for _ in range(3):  # a stretch that the quantiser left in float
        y = b.op("Conv", y, weights(8, 8, 1, 1))
    return b.to_onnx(rounded(b.op("AveragePool", y, kernel_shape=[3, 3]), 0.013))


@pytest.mark.parametrize("first", [*TOLERANCES, "bm:emu:bm1684x:f16"])
def test_without_rewrites_a_quantised_model_is_exact_whatever_comes_first(first):
    plan = run_and_compare(quantised(), [first], tolerance=0, rewrites=False)
    assert first == "cpu" or "quantised" in plan.refusals["add"][first]


def test_the_float_tail_of_a_quantised_model_may_leave_the_cpu_and_so_may_a_pinned_node():
    model = quantised()
    for name, source in (("tail", model.graph.output[0].name), ("end", "tail")):
        model.graph.node.append(onnx.helper.make_node("Add", [source, source], [name]))
    model.graph.output[0].name = "end"
    placement = run_and_compare(model, ["bm:emu"], 0.03, pin={"add": "bm:emu"}, rewrites=False).placement
    assert {node for node, device in placement.items() if device != "cpu"} == {"add", "end"}


def test_text_goes_in_and_maps_come_out():
    model = parse(
        """g (string[2] words) => (y) {
        a = ai.onnx.ml.LabelEncoder<keys_strings = ["cat", "dog"], values_floats = [0.25, 0.75]>(words)
        y = ai.onnx.ml.ZipMap<classlabels_strings = ["first", "second"]>(a) }""",
        more=', "ai.onnx.ml": 2',
    )
    with partita.Engine(partita.partition(partita.load(model), ["bm:emu"])) as engine:
        assert engine.run({"words": np.array(["dog", "cat"])})["y"] == [{"first": 0.75, "second": 0.25}]


@on_each_device
def test_open_sizes_are_bound_by_each_batch(first):
    model = chain(("N", 3, "H", None), ("Conv", weights(4, 3, 3, 3)), "Relu", "Flatten")
    with partita.Engine(partita.partition(partita.load(model), [first], objective="priority")) as engine:
        for shape in [(1 + size % 2, 3, size, 5) for size in (*range(3, 14), 3)]:
            inputs = {"x": weights(*shape).astype(np.float32)}
            assert_matches(engine.run(inputs), reference(model, inputs), TOLERANCES[first])
            assert first in engine.plan.placement.values()


def test_a_function_may_hand_an_input_back():
    text = "g (float[2] x) => (y, z) { y, z = ours.F(x) }" + function("F (p) => (q, p)", "q = Neg(p)")
    with partita.Engine(partita.partition(partita.load(parse(text, more=OURS)))) as engine:
        outputs = engine.run({"x": np.float32([1, 2])})
    assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([-1, -2], [1, 2])
