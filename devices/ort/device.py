"""`ort:CUDA`, `ort:CUDA:1` and so on."""

from collections.abc import Callable

from partita.devices.hosted.acceptance import refusals_of
from partita.devices.hosted.timed_device import Run, TimedDevice, threads_a_lane
from partita.graph.builder import GraphBuilder
from partita.graph.evaluate import Provider, Session, installed_providers, runtime_version
from partita.graph.ir import Graph
from partita.graph.partition.device import Offer
from partita.support.errors import DeviceError, ModelError, suggestion

_SUFFIX = "ExecutionProvider"
_GPUS = ("CUDA", "ROCM", "MIGraphX", "Dml")
_ON_THE_HOST = ("CPU", "Dnnl", "Xnnpack", "ACL")
_OPTIONS = {"CUDA": {"use_tf32": "0"}}  # TF32 has the precision of fp16


def providers() -> list[str]:
    """The device names of those that are installed, but for the CPU's and for one that only calls a cloud."""
    names = (provider.removesuffix(_SUFFIX) for provider in installed_providers())
    return [f"ort:{name}" for name in names if name not in ("CPU", "Azure")]


def gpu_providers() -> list[str]:
    return [name for name in providers() if name.removeprefix("ort:") in _GPUS]


class OrtDevice(TimedDevice):
    """It takes only what the provider itself runs, and never lets onnxruntime move a node to the CPU."""

    def __init__(self, name: str) -> None:
        _, wanted, *index = name.split(":", 2)
        installed = {item.removesuffix(_SUFFIX).lower(): item for item in installed_providers()}
        if (found := installed.get(wanted.removesuffix(_SUFFIX).lower())) is None:
            known = [item.removesuffix(_SUFFIX) for item in installed.values()]
            raise DeviceError(
                f"{name}: this onnxruntime has no provider {wanted!r}, only {', '.join(known)}."
                + (
                    suggestion(wanted, known)
                    or " Install a build that has it, such as onnxruntime-gpu for CUDA."
                )
            )
        if index and not index[0].isdecimal():
            raise DeviceError(f"{name}: a provider is followed by a card's number, as in ort:CUDA:1.")
        short = found.removesuffix(_SUFFIX)
        options = _OPTIONS.get(short, {}) | ({"device_id": index[0]} if index else {})
        self.name, self.version, self._provider = name, runtime_version(), Provider(found, options)
        self.hardware_key = found, int(index[0]) if index else 0
        self.shares_host = short in _ON_THE_HOST
        b = GraphBuilder()
        trial = b.build(b.op("Conv", b.input("x", (1, 1, 4, 4)), [[[[1.0, 1.0], [1.0, 1.0]]]]))
        if problem := self._objection(trial):
            raise DeviceError(
                f"{name}: onnxruntime would silently run on the CPU instead, since {problem}. "
                "Check its driver and libraries, or leave the device out."
            )

    def offer(self, graph: Graph) -> Offer:
        return self.modelled_offer(graph, refusals_of(graph, self._objection))

    def load(self, graph: Graph, lanes: int) -> Callable[[], Run]:
        threads = threads_a_lane(lanes) if self.shares_host else 1
        return lambda: Session(graph, threads=threads, provider=self._provider).run

    def _objection(self, graph: Graph) -> str | None:
        try:
            Session(graph, provider=self._provider)
        except ModelError as error:
            if "fallback to CPU EP" in str(error):
                return f"{self._provider.name} has no kernel for this {graph.nodes[0].op}"
            return str(error)
        return None
