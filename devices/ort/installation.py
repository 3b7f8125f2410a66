"""What a provider needs around onnxruntime, and the likely cause when one is missing or does not start."""

import contextlib
import io
import re
from functools import cache
from importlib.metadata import packages_distributions

from partita.graph.evaluate import installed_providers

NVIDIA = ("CUDA", "Tensorrt", "NvTensorRTRTX")
_PACKAGES = {
    "cuda": "onnxruntime-gpu[cuda,cudnn]",
    "tensorrt": "onnxruntime-gpu[cuda,cudnn]",
    "dml": "onnxruntime-directml",
    "qnn": "onnxruntime-qnn",
    "openvino": "onnxruntime-openvino",
}


@cache
def preload_nvidia_libraries() -> tuple[str, ...]:
    """Load CUDA and cuDNN, which onnxruntime does not look for among pip's packages. Gives those missing."""
    installed_providers()  # which imports onnxruntime with its telemetry off
    import onnxruntime

    with contextlib.redirect_stdout(io.StringIO()) as said:  # it prints its failures
        onnxruntime.preload_dlls()
    return tuple(dict.fromkeys(re.findall(r"Failed to load (\S+):", said.getvalue())))


def how_to_install(provider: str) -> str:
    """Every build of onnxruntime unpacks into one folder, so the last to be installed hides the others."""
    builds = sorted(set(packages_distributions().get("onnxruntime", ())))
    package = _PACKAGES.get(provider.lower())
    clash = f"The packages {' and '.join(builds)} overwrite each other. " if len(builds) > 1 else ""
    if package is None:
        return f"{clash}Install a build of onnxruntime that has it, in the place of this one."
    return f"{clash}Run: pip uninstall -y {' '.join(builds or ['onnxruntime'])} && pip install '{package}'"


def why_it_may_not_start(provider: str) -> str:
    if provider in NVIDIA and (missing := preload_nvidia_libraries()):
        return f"It cannot load {', '.join(missing)}. Run: pip install '{_PACKAGES['cuda']}'"
    if provider == "Tensorrt":
        return "Check NVIDIA's driver, and that TensorRT's libraries are on the system's library path."
    return "Check its driver, libraries and options, or leave the device out."
