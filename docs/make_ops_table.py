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
their pages. `partita plan` gives the reason for each node that is refused.

| Op | FPGA | BM |
|---|---|---|
"""


def page() -> str:
    fpga, bm = ops(), bridged_ops()
    rows = (f"| `{op}` | {fpga.get(op, '')} | {'yes' * (op in bm)} |\n" for op in sorted({*fpga, *bm}))
    return HEAD + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page())
