"""One model across the FPGA, the TPU and the CPU. The first two are simulated."""

import numpy as np

import partita

b = partita.GraphBuilder()
y = b.op("Relu", b.op("Conv", b.input("x", (1, 3, 32, 32)), np.full((8, 3, 3, 3), 0.1)))  # the FPGA's
y = b.op("Sin", b.op("Softmax", y, axis=1))  # the TPU has Softmax, and only the CPU has Sin
plan = partita.partition(b.build(y), ["fpga:sim", "bm:emu"], objective="priority")
print([(segment.device, [node.op for node in segment.nodes]) for segment in plan.segments])
with partita.Engine(plan) as engine:
    print(engine.run({"x": np.ones((1, 3, 32, 32), np.float32)})[y].mean())
