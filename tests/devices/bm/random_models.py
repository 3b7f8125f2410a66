"""Seeded models of bridged ops with random shapes and attributes, many branches to a model."""

import numpy as np
import onnx

import partita
from tests.support.oracle import random_inputs, reference

OPSET = 20
PLAIN = "Relu Sigmoid Tanh HardSwish HardSigmoid Softplus Abs Erf Elu LeakyRelu Gelu Neg Identity"


class Steps:
    """Each `draw_` method gives a step for an input of shape `s`: an op, its operands and its attributes.

    An operand is "x" for that input, a tuple for a new input of that shape, or a constant.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *items):
        return items[self.rng.integers(len(items))]

    def ints(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def weights(self, *shape):
        return self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))

    def window(self, kernel):
        pads = [self.ints(0, side - 1) for side in kernel * 2]
        padding = self.pick({"pads": pads}, {"pads": pads[:2] * 2}, {})
        return {"kernel_shape": kernel, "strides": self.ints(1, 3, 2), **padding}

    def groups(self, s):
        return self.pick(1, *(size for size in range(1, s[1] + 1) if s[1] % size == 0))

    def draw_conv(self, s):
        groups, kernel = self.groups(s), self.ints(1, 3, 2)
        filters = self.weights(groups * self.ints(1, 3), s[1] // groups, *kernel)
        more = self.pick({}, {"dilations": self.ints(1, 2, 2)}, {"pads": self.ints(0, 3, 4)})
        bias = self.pick([], [self.weights(len(filters))])
        return "Conv", ["x", filters, *bias], {**self.window(kernel), "group": groups, **more}

    def draw_deconv(self, s):
        groups, kernel, each = self.groups(s), self.ints(1, 4, 2), self.ints(1, 3)
        window = self.window(kernel)
        extra = [self.ints(0, stride - 1) for stride in window["strides"]]
        more = self.pick({}, {"dilations": self.ints(1, 2, 2)}, {"output_padding": extra})
        operands = ["x", self.weights(s[1], each, *kernel), *self.pick([], [self.weights(groups * each)])]
        return "ConvTranspose", operands, {**window, "group": groups, **more}

    def draw_pool(self, s):
        window = {**self.window(self.ints(1, 3, 2)), "ceil_mode": self.ints(0, 1)}
        return self.pick(
            ("MaxPool", ["x"], window),
            *(("AveragePool", ["x"], {**window, "count_include_pad": flag}) for flag in (0, 1)),
            (self.pick("GlobalMaxPool", "GlobalAveragePool"), ["x"], {}),
        )

    def draw_activation(self, s):
        return self.pick(
            *((op, ["x"], {}) for op in PLAIN.split()),
            ("Clip", ["x", *self.pick([0.0, 6.0], [-0.5, 0.5], [0.1], ["", 0.3])], {}),
            ("PRelu", ["x", self.weights(s[1], *[1] * (len(s) - 2))], {}),
            ("Pow", ["x", self.pick(2.0, 3.0)], {}),
        )

    def draw_arithmetic(self, s):
        shape = tuple(self.pick(size, 1) if size > 1 else self.pick(1, 1, 3) for size in s)
        shape = self.pick(s, shape, shape[self.ints(0, len(s)) :])
        data = self.pick(self.rng.uniform(0.5, 2, shape), self.pick(1.0, -2.0))
        operands = self.pick(["x", data], [data, "x"], ["x", shape], [shape, "x"], ["x", "x"])
        return self.pick(
            *((op, operands, {}) for op in ("Add", "Sub", "Mul", "Max", "Min")), ("Div", ["x", data], {})
        )

    def draw_product(self, s):
        size, batch = self.ints(1, 9), self.pick((), s[:-2])
        right = self.pick((*batch, s[-1], size), self.weights(*batch, s[-1], size), self.weights(s[-1]))
        if len(s) != 2 or self.ints(0, 1):
            return "MatMul", ["x", right], {}
        left, turned = self.ints(0, 1), self.ints(0, 1)
        shape = (size, s[1 - left]) if turned else (s[1 - left], size)
        bias = self.pick("", self.weights(size), self.weights(s[left], 1), (size,))
        attributes = {
            "transA": left,
            "transB": turned,
            "alpha": self.pick(1.0, 0.5),
            "beta": self.pick(1.0, 2.0),
        }
        return "Gemm", ["x", self.pick(shape, self.weights(*shape)), bias], attributes

    def draw_reduction(self, s):
        op = self.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
        return op, ["x", sorted(set(self.ints(0, len(s) - 1, 2)))], {"keepdims": self.ints(0, 1)}

    def draw_norm(self, s):
        axis, statistics = self.ints(0, len(s) - 1), self.rng.uniform(0.5, 2, (4, s[1]))
        scales = [self.rng.uniform(0.5, 2, s[axis:]) for _ in range(self.ints(1, 2))]
        return self.pick(
            (self.pick("Softmax", "LogSoftmax"), ["x"], {"axis": axis}),
            ("BatchNormalization", ["x", *statistics], {}),
            ("LayerNormalization", ["x", *scales], {"axis": axis, "epsilon": 0.01}),
        )

    def draw_move(self, s):
        axis = self.ints(0, len(s) - 1)
        other = (*s[:axis], self.ints(1, 3), *s[axis + 1 :])
        parts = self.pick(["x", other], [self.weights(*other), "x"], ["x", "x"])
        return self.pick(
            ("Concat", parts, {"axis": axis}),
            ("Transpose", ["x"], {"perm": self.rng.permutation(len(s)).tolist()}),
            ("Reshape", ["x", self.pick([s[0], -1], [s[0], -1, s[-1]], [-1], [1, *s])], {}),
            ("Slice", ["x", [self.ints(-3, 2)], [self.pick(-1, 3, 99)], [axis], [self.ints(1, 3)]], {}),
        )

    def draw_pad(self, s):
        mode = self.pick("constant", "reflect", "edge")
        pads = [
            self.pick(0, 1, 2) * (mode == "constant" or axis >= len(s) - 2) for axis in [*range(len(s))] * 2
        ]
        return "Pad", ["x", pads, self.pick(0.0, 1.5)], {"mode": mode}

    def draw_resize(self, s):
        sizes = [
            *s[:2],
            *(self.pick(size * 2, size * 3, max(1, size // 2), self.ints(1, 15)) for size in s[2:]),
        ]
        coordinates = self.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
        rounding = self.pick("floor", "round_prefer_floor", "round_prefer_ceil")
        attributes = {"mode": self.pick("nearest", "linear"), "nearest_mode": rounding}
        return "Resize", ["x", "", "", sizes], {**attributes, "coordinate_transformation_mode": coordinates}


KINDS = [name for name in vars(Steps) if name.startswith("draw_")]


def add_step(b, x, op, operands, attributes):
    named = [
        b.input("in", item) if isinstance(item, tuple) else x if isinstance(item, str) and item else item
        for item in operands
    ]
    return b.op(op, *named, **attributes)


def result_shape(shape, step):
    """None if the step makes no sense for this shape, or ONNX and onnxruntime disagree on it."""
    b = partita.GraphBuilder(opset=OPSET)
    y = add_step(b, b.input("x", shape), *step)
    try:
        onnx.shape_inference.infer_shapes(model := b.to_onnx(y), strict_mode=True)
        result, inferred = reference(model, random_inputs(model))[y], b.build(y).values[y].shape
    except Exception:
        return None
    return (
        inferred
        if result.shape == inferred and 0 < result.size < 4000 and np.abs(result).max() < 1e4
        else None
    )


def random_model(seed, branches, depth, kinds=KINDS):
    steps, b, outputs = Steps(seed), partita.GraphBuilder(opset=OPSET), []
    while len(outputs) < branches:
        shape = (steps.ints(1, 2), steps.ints(1, 8), *steps.ints(1, 10, steps.pick(0, 1, 2, 2, 2, 2)))
        y = None
        for _ in range(depth):
            if len(shape) > 1 and (
                after := result_shape(shape, step := getattr(steps, steps.pick(*kinds))(shape))
            ):
                y, shape = add_step(b, y or b.input("x", shape), *step), after
        outputs += [y] if y else []
    return b.to_onnx(*outputs)
