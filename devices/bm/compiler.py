"""Running Sophgo's compiler, `tpuc-opt`, on a segment."""

import os
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from partita.devices.bm import toolchain
from partita.devices.bm.bridges import bridge
from partita.devices.bm.subgraph import WEIGHTS_FILE, Subgraph
from partita.devices.bm.targets import Target
from partita.graph.errors import DeviceError, NodesRejected, brief
from partita.graph.partition.segment import Segment

_BMODEL = "net.bmodel"
_LOADER_FAILED = 127


def compile_bmodel(segment: Segment, target: Target, network: str, folder: Path) -> Path:
    """Build a bmodel in `folder`, which also gets the compiler's many side files."""
    net = Subgraph(segment.model, segment.inputs)
    for node in segment.nodes:
        bridge(net, node)
    (folder / "top.mlir").write_text(net.to_mlir(network, segment.outputs))
    weights: dict[str, Any] = {name: np.ascontiguousarray(w, np.float32) for name, w in net.weights.items()}
    np.savez(folder / WEIGHTS_FILE, **weights)
    root = toolchain.home()
    for arguments in _steps(target):
        run = subprocess.run(
            [root / "bin/tpuc-opt", *arguments],
            cwd=folder,
            env=os.environ | {"TPUC_ROOT": str(root)},  # code generation aborts without it
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if run.returncode == _LOADER_FAILED:
            raise DeviceError(f"Sophgo's compiler cannot start on this system: {_complaint(run)}")
        if run.returncode in (-signal.SIGINT, -signal.SIGTERM):
            raise DeviceError("Sophgo's compiler was interrupted.")
        if run.returncode:
            reason = f"Sophgo's compiler failed ({_complaint(run)})"
            raise NodesRejected(segment.device, (node.name for node in segment.nodes), reason)
    return folder / _BMODEL


def _steps(target: Target) -> list[list[str]]:
    assign = f"chip={target.chip} mode={target.precision.upper()} num_device=1 num_core=1 addr_mode=auto"
    lower = "--processor-top-optimize --convert-top-to-tpu --canonicalize --weight-fold"
    # Keep opt=2: with opt=1 MobileNet-v1 for bm1688 compiles cleanly and gives wrong numbers.
    place = (
        "--mlir-disable-threading --strip-io-quant --processor-tpu-optimize --dev-parallel --weight-reorder "
        "--subnet-divide --op-reorder --topo-sort --layer-group=opt=2 --core-parallel "
        "--after-layergroup-weight-reorder --address-assign"
    )
    return [
        ["top.mlir", "--shape-infer", "--canonicalize", "--extra-optimize", "-o", "opt.mlir"],
        ["opt.mlir", f"--processor-assign={assign}", *lower.split(), "-o", "tpu.mlir"],
        ["tpu.mlir", *place.split(), "-o", "final.mlir"],
        ["final.mlir", f"--codegen=model_file={_BMODEL}", "-o", os.devnull],
    ]


def _complaint(run: subprocess.CompletedProcess[str]) -> str:
    """The line that says what went wrong. The rest is chatter and a stack dump."""
    telling = re.search(r"(?i)(error\b|assert|not implemented).*", run.stdout)
    return brief(telling[0], 200) if telling else f"status {run.returncode}"
