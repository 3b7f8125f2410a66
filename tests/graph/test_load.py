import networkx as nx
import numpy as np
import onnx
import pytest
from hypothesis import given

import partita
from tests.support.graphs import chain, diamond, parse, random_dags, weights
from tests.support.oracle import assert_matches, random_inputs, reference, run_and_compare


def ops(graph):
    return [node.op for node in graph.nodes]


def test_the_dag_has_a_node_for_each_op_and_an_edge_for_each_use():
    dag = partita.load(diamond()).dag
    assert isinstance(dag, nx.DiGraph)
    assert set(dag.edges) == {("root", "left"), ("root", "right"), ("left", "join"), ("right", "join")}
    assert dag.nodes["join"]["node"].inputs == ("left", "right")


def test_shapes_override_fixed_sizes_and_reach_every_value():
    model = chain((10, 3, 8, 8), ("Conv", weights(4, 3, 3, 3), {"strides": [2, 2]}), "Flatten")
    assert partita.load(model, shapes={"x": (1, 3, 16, 32)}).values["n1"].shape == (1, 4 * 7 * 15)
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 10


def test_open_sizes_stay_open():
    assert partita.load(chain(("N", 3, None), "Relu")).values["n0"].shape == ("N", 3, None)


SHAPE_ARITHMETIC = """g (float[N,3,4] x) => (y) {
    s = Shape<end = 1>(x)  rest = Constant<value_ints = [-1]>()
    target = Concat<axis = 0>(s, rest)  y = Reshape(x, target) }"""


def test_shape_arithmetic_folds_away_once_the_shape_is_fixed():
    fixed = partita.load(parse(SHAPE_ARITHMETIC), {"x": (2, 3, 4)})
    assert (ops(fixed), fixed.values["y"].shape) == (["Reshape"], (2, 12))
    assert ops(partita.load(parse(SHAPE_ARITHMETIC))) == ["Shape", "Concat", "Reshape"]


def test_folding_one_user_of_a_weight_leaves_the_others_alone():
    model = parse("g (float[2] x) => (a, b) <float[2] w = {1, 2}> { n = Neg(w) a = Add(x, n) b = Mul(x, w) }")
    assert ops(run_and_compare(model, ["cpu"]).graph) == ["Add", "Mul"]


def test_random_ops_are_not_folded():
    model = parse("g (float[2] x) => (y) { r = RandomNormal<shape = [2]>() y = Add(x, r) }")
    assert ops(partita.load(model)) == ["RandomNormal", "Add"]


def test_dead_nodes_and_their_weights_go_but_inputs_stay():
    graph = partita.load(
        parse("g (float[1] x, float[1] z) => (y) <float w = {1}> { d = Add(z, w) y = Abs(x) }")
    )
    assert (ops(graph), dict(graph.constants), graph.inputs) == (["Abs"], {}, ("x", "z"))


def test_weights_listed_among_the_inputs_are_constants():
    model = parse("g (float[1] x, float[1] w) => (y) <float[1] w = {3}> { y = Mul(x, w) }")
    assert partita.load(model).inputs == ("x",)


def test_nodes_are_sorted_and_each_gets_a_name_of_its_own():
    model = parse('g (float[1] x) => (c) { ["twin"] c = Abs(b) ["twin"] b = Neg(a) a = Sin(x) }')
    assert [node.name for node in partita.load(model).nodes] == ["a", "twin_2", "twin"]


def test_many_nodes_of_one_name_are_numbered_in_order():
    b = partita.GraphBuilder()
    x = b.input("x", (1,))
    assert [b.op("Abs", x) for _ in range(70)] == ["abs", *(f"abs_{number}" for number in range(2, 71))]


def test_layers_that_look_alike_keep_their_own_shapes_and_constants():
    model = parse(
        """g (float[1,1,2,6] x) => (a, b, c, d, e, f, g)
        <int64[2] wide = {1, 12}, int64[2] tall = {12, 1},
         float[4] up = {1,1,2,2}, float[4] more = {1,1,3,3}> {
        a = Reshape(x, wide)  b = Reshape(x, tall)  c = Resize(x, , up)  d = Resize(x, , more)
        e = Sub(up, more)  f = Sub(more, up)  g = Sub(up, up) }"""
    )
    graph, right = partita.load(model), reference(model, random_inputs(model))
    assert {name: graph.values[name].shape for name in right} == {k: v.shape for k, v in right.items()}
    assert_matches({name: graph.constants[name] for name in "efg"}, {name: right[name] for name in "efg"})


def test_an_op_that_only_onnxruntime_knows_gets_its_type():
    model = parse(
        "g (float[2,3] x) => (y) { a = com.microsoft.Gelu(x) y = Abs(a) }", more=', "com.microsoft": 1'
    )
    value = partita.load(model).values["a"]
    assert (value.dtype, value.shape) == (np.float32, (2, 3))


def test_a_ceil_mode_pool_gets_the_shape_that_really_comes_out():
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    model = chain((1, 1, 3, 3), ("MaxPool", window))
    assert partita.load(model).values["n0"].shape == reference(model, random_inputs(model))["n0"].shape


@given(random_dags())
def test_an_exported_graph_is_valid_and_computes_the_same(model):
    exported, inputs = partita.load(model).to_onnx(), random_inputs(model)
    onnx.checker.check_model(exported, full_check=True)
    assert_matches(reference(exported, inputs), reference(model, inputs))


WHOLE = chain((1, 8), ("MatMul", weights(8, 8))).SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"", "empty"), (b"no model", "not an ONNX"), (WHOLE[:150], "corrupt")],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "net.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(partita.PartitaError, match=rf"net\.onnx.*{cause}"):
        partita.load(path)


def test_random_damage_either_loads_or_gives_our_own_error(tmp_path):
    rng, path, refused = np.random.default_rng(0), tmp_path / "net.onnx", 0
    whole = chain(
        (1, 2, 4, 4), ("Conv", weights(1, 2, 1, 1), {"strides": [2, 2]}), "Relu"
    ).SerializeToString()
    for _ in range(500):
        data = bytearray(whole)
        data[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(data)
        try:
            partita.partition(partita.load(path), ["fpga:sim", "bm:emu"])
        except partita.PartitaError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y) y = Abs(a)", "cycle"),
        ("y = Add(x, ghost)", "reads 'ghost'"),
        ("z = Abs(x)", "output 'y'"),
        ("y = Abs(x) y = Neg(x)", "already has"),
        ("y = Frobnicate(x)", "Frobnicate"),
        ("y = MatMul(x, x)", r"'y' \(MatMul\) does not fit its inputs \(2x3\)"),
    ],
)
def test_a_model_that_does_not_hold_together(body, cause):
    with pytest.raises(partita.PartitaError, match=cause):
        partita.load(parse(f"g (float[2,3] x) => (y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"xx": (1, 2)}, "Did you mean 'x'"),
        ({"x": (1,)}, "has 2 dimensions"),
        ((1, 2), "by input name"),
        ({"x": (1, -2)}, "list of sizes"),
    ],
)
def test_bad_shapes(shapes, cause):
    with pytest.raises(partita.PartitaError, match=cause):
        partita.load(chain((1, 2), "Abs"), shapes)


def test_a_shape_with_the_wrong_channels_is_refused_at_once():
    with pytest.raises(partita.PartitaError, match="not for 4 channels"):
        partita.load(chain((1, 3, 8, 8), ("Conv", weights(2, 3, 1, 1))), {"x": (1, 4, 8, 8)})


def test_a_shape_that_a_fixed_reshape_cannot_take_is_refused_at_once():
    with pytest.raises(partita.PartitaError, match="do not fill the shape 1x48"):
        partita.load(chain((1, 3, 4, 4), ("Reshape", [1, 48])), {"x": (1, 3, 8, 8)})


def test_an_override_reaches_into_control_flow():
    model = parse(
        """g (float[1,2] x, bool c) => (z) {
        y = If(c) <then_branch = t () => (float[1,2] u) { u = Abs(x) },
                   else_branch = e () => (float[1,2] v) { v = Neg(x) }>
        z = Shape(y) }"""
    )
    with partita.Engine(partita.partition(partita.load(model, {"x": (1, 5)}))) as engine:
        assert engine.run({"x": np.ones((1, 5), "f"), "c": np.array(True)})["z"].tolist() == [1, 5]
