from types import SimpleNamespace

import pytest

import partita
from partita.graph.windows import window_of
from tests.support.graphs import chain


@pytest.mark.parametrize("name", ["kernel_shape", "strides", "dilations", "output_padding", "pads"])
def test_an_attribute_of_the_wrong_length_is_named(name):
    graph = partita.load(chain((1, 3, 8, 8), "Relu"))
    # Today's onnx refuses to load such a node.
    ends = {"inputs": graph.inputs, "outputs": graph.outputs}
    node = SimpleNamespace(name="a", op="MaxPool", attrs={"kernel_shape": (1, 1), name: (1,)}, **ends)
    with pytest.raises(partita.PartitaError, match=f"{name} needs . numbers, not 1"):
        window_of(graph, node)
