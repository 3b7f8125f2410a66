"""Changing a tensor's layout and precision on the host.

This goes through onnxruntime, whose Cast and Transpose are several times as fast as numpy's.
"""

from collections.abc import Callable
from functools import cache

import onnx

from partita.graph.builder import GraphBuilder
from partita.graph.evaluate import Session
from partita.graph.ir import Array
from partita.graph.partition.segment import Format
from partita.graph.passes.keep_channels_last import TO_NCHW, TO_NHWC

_ELEMENT_TYPES = {"fp32": onnx.TensorProto.FLOAT, "fp16": onnx.TensorProto.FLOAT16}
_PERMUTATION_TO = {"NHWC": TO_NHWC, "NCHW": TO_NCHW}


@cache
def converter(source: Format, target: Format) -> Callable[[Array], Array]:
    """A function that makes both changes in one call, for tensors of any shape."""
    b = GraphBuilder()
    x = result = b.input("x", None, onnx.helper.tensor_dtype_to_np_dtype(_ELEMENT_TYPES[source.precision]))
    if (source.precision, target.precision) == ("fp32", "fp16"):
        result = b.op("Cast", result, to=_ELEMENT_TYPES["fp16"])
    if source.layout != target.layout:
        result = b.op("Transpose", result, perm=_PERMUTATION_TO[target.layout])
    if (source.precision, target.precision) == ("fp16", "fp32"):
        result = b.op("Cast", result, to=_ELEMENT_TYPES["fp32"])
    session = Session(b.build(result), optimise=False)
    return lambda array: session.run({x: array})[result]
