"""The real test models, as ONNX that onnxruntime runs uncut at the usual test shape."""

from functools import cache

import onnx

from examples import resnet18
from partita.graph.work import multiply_adds
from tests.support.downloads import fetch, unavailable

_FILES = {
    "centerface": ("centerface.onnx", (1, 3, 160, 192)),
    "ocr_det": ("ch_PP-OCRv4_det_infer.onnx", (1, 3, 320, 480)),
    "ocr_rec": ("ch_PP-OCRv4_rec_infer.onnx", (1, 3, 48, 320)),
    "ocr_cls": ("ch_ppocr_mobile_v2.0_cls_infer.onnx", (1, 3, 48, 192)),
}
NAMES = ("resnet18", *_FILES)


@cache
def real_model(name, shape=None):
    """Shared between tests, so leave it unchanged."""
    if name == "resnet18":
        try:
            return resnet18.build_resnet18()
        except OSError as error:
            return unavailable(f"cannot download ResNet-18: {error}")
    file, usual = _FILES[name]
    model = onnx.load(fetch(file))
    del model.graph.input[1:]  # CenterFace lists its weights there
    model.ir_version = max(model.ir_version, 4)
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape or usual, strict=True):
        dim.dim_value = size
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return model


def share_of_work(plan, device):
    """The share of the model's multiply-adds that a device has."""
    work = {node.name: multiply_adds(plan.graph, node) for node in plan.graph.nodes}
    return sum(count for name, count in work.items() if plan.placement[name] == device) / sum(work.values())
