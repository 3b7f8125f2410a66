"""Write ops.md from the devices' own tables. A test fails when that page is out of date.

python docs/make_ops_table.py
"""

from pathlib import Path

from partita.devices.bm import bridged_ops
from partita.devices.fpga.layers import ops

PAGE = Path(__file__).with_name("ops.md")
HEAD = """# Ops by device

`docs/make_ops_table.py` writes this page from the code.

`cpu` takes every op that onnxruntime has. `openvino:` and `ort:` devices are asked about each node.
The [FPGA](fpga.md) and [BM](bm.md) take these ops on float32 values of fixed shape, within the limits on
the FPGA's page and below. `partita plan` gives the reason for each node that is refused.

| Op | FPGA | BM |
|---|---|---|
"""
TAIL = """
## Limits on BM

Values have up to 4 dimensions. Weights, axes, bounds and pads must be constant.

| Ops | Limits |
|---|---|
| `Conv`, pools | 2-D. A pool has no dilation, and not `ceil_mode` with counted padding |
| `ConvTranspose` | 2-D, padded by less than the kernel. BM1684: one group or depthwise, no dilation across |
| `Gemm`, `MatMul` | The left side is computed. The right is one matrix, or has the left's batch dimensions |
| `Pow` | By 0.5, 1, 2, 3 or 4 |
| `PRelu` | One slope, or one for each channel |
| `Erf` | Not on the BM1684 |
| `Softmax`, `LogSoftmax` | Over more than one element |
| `Concat`, `Split`, `Slice`, reshapes | Up to 6-D. Positive steps |
| `Transpose` | 4-D to 6-D |
| `Pad` | Constant, or reflect and edge on the last two axes. No negative pads |
| `Resize`, `Upsample` | Height and width, nearest or linear. No antialias, crop or aspect ratio policy |

## Adding an op to BM

A bridge is a function of `(net, node)` that adds a node's layers, as `TopOps.td` in Sophgo's wheel defines
them. `@partita.devices.bm.register_bridge("Op", highest_rank=4)` registers it for every BM device:
see [examples/bm_bridge.py](../examples/bm_bridge.py). Name another domain's op as in `"com.microsoft.Gelu"`.

| In a bridge | Does |
|---|---|
| `net.add_layer(node, "Layer", *operands, **attributes)` | Adds the layer that gives the node's output |
| `net.layer("Layer", dims, *operands, **attributes)` | Adds an inner layer, and returns it as an operand |
| `net.view(operand, dims)` | The same elements in another shape |
| `net.define(name, operand)` | Lets an operand be one of the node's outputs |
| `net.dims(operand)`, `net.graph`, `net.target` | A shape, the model, and the chip and precision |
| `raise partita.devices.Refusal("why")` | Leaves the node to another device |

An operand is a value's name, an array of weights, an earlier layer, or `None`. Integer attributes are i64:
wrap one that is si32 in `partita.devices.bm.Si32`.
"""


def page() -> str:
    fpga, bm = ops(), bridged_ops()
    rows = (f"| `{op}` | {fpga.get(op, '')} | {'yes' * (op in bm)} |\n" for op in sorted({*fpga, *bm}))
    return HEAD + "".join(rows) + TAIL


if __name__ == "__main__":
    PAGE.write_text(page())
