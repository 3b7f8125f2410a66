"""ONNX's standard backend interface. The module itself is a backend, as `onnx.backend.test` expects."""

from partita.runtime.backend import Backend, PreparedModel

__all__ = [
    "Backend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
    "using",
]

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
using = Backend.using
