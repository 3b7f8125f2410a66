"""Computing a graph on the host. This is the one place that talks to onnxruntime."""

import os
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import onnx

from partita.graph.errors import ModelError, brief
from partita.graph.export import with_shapes_hidden, with_weights_apart
from partita.graph.ir import Array, Graph, Value

_FATAL_ONLY = 4  # onnxruntime logs each error that it also raises


class Session:
    """A graph loaded into onnxruntime. Calls release the GIL and may come from any thread."""

    def __init__(self, graph: Graph, *, threads: int = 1, optimise: bool = True) -> None:
        self._outputs = list(graph.outputs)
        try:
            self._open(graph, threads, optimise)
        except ModelError as error:
            if "InferenceError" not in str(error.__cause__):
                raise
            self._open(with_shapes_hidden(graph), threads, optimise)

    def _open(self, graph: Graph, threads: int, optimise: bool) -> None:
        ort = _onnxruntime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        # Spinning workers would take the cores that the other lanes need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            model, weights = with_weights_apart(graph)
            self._weights = [ort.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
            options.add_external_initializers(list(weights), self._weights)
            self._session = ort.InferenceSession(
                model.SerializeToString(),
                options,
                providers=["CPUExecutionProvider"],
                enable_fallback=False,  # its retry prints to stdout
            )
        except Exception as error:  # onnxruntime's errors share no base class
            raise ModelError(f"onnxruntime cannot load the model: {_cause(error)}") from error

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))
        except Exception as error:
            raise ModelError(f"onnxruntime cannot run the model: {_cause(error)}") from error

    def output_values(self) -> list[Value]:
        """The outputs' types as onnxruntime infers them. It knows ops that ONNX itself does not."""
        return [_value(output) for output in self._session.get_outputs()]


def _onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    module: ModuleType = onnxruntime
    return module


def _cause(error: Exception) -> str:
    """The message without its status code and C++ source positions."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return brief(re.sub(r"/\S+\.(?:cc|h):\d+ .*?\)(?: const)? ", "", text) or error)


def _value(output: Any) -> Value:
    tensor = re.fullmatch(r"tensor\((\w+)\)", output.type)
    if tensor is None:
        return Value(output.name)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(tensor[1].upper()))
    # A scalar and an unknown rank both come back as [].
    return Value(output.name, dtype, tuple(output.shape) or None)
