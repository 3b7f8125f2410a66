"""What would an NPU that you don't have do for your model, and which missing op would cost you most?

python examples/what_if.py model.onnx
"""

import sys
from pathlib import Path

import partita

graph = partita.load(sys.argv[1])
npu = str(Path(__file__).with_name("npu.toml"))  # a profile's path stands for a device

for devices in (["cpu"], [npu, "cpu"]):
    plan = partita.partition(graph, devices)
    print(f"{' + '.join(plan.devices)}: {plan.predicted_fps:.0f} frames/s modelled, set by {plan.bottleneck}")

for fallback in partita.explain(plan).fallbacks:  # the dearest first
    print(f"{fallback.fps_without:.0f} frames/s if {fallback.device} took {', '.join(fallback.nodes)}")
