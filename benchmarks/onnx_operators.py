"""Count how many of ONNX's operator tests pass, of those on tensors that onnxruntime passes.

    python benchmarks/onnx_operators.py [--match REGEX] [DEVICE ...]

Each device comes first by priority, with the CPU behind it. Answers are compared with the test's own expected
outputs, and an error is a failure. The exit status is 1 if under 99% pass in any row.
"""

import argparse
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

import partita.backend

# The error allowed to a case that ran on the device, as a share of its largest expected output.
PRECISIONS = {"fpga": 0.03, "bm": 2e-3}


@dataclass
class Count:
    cases: int = 0
    on_device: int = 0
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> int:
        return self.cases - len(self.failures)


@cache
def all_cases() -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose
        return collect_testcases(None)


def usable_cases(pattern: str = "") -> list[TestCase]:
    return [case for case in all_cases() if re.search(pattern, case.name) and _onnxruntime_passes(case)]


def count(cases: Sequence[TestCase], device: str, *, constant_weights: bool = False) -> Count:
    """With `constant_weights`, every input but the first becomes a constant of the model."""
    result = Count(cases=len(cases))
    for case in cases:
        used = set()
        try:
            for inputs, expected in _data(case):
                fed = 1 if constant_weights else len(inputs)
                model = _with_constants(case.model, inputs, fed)
                with partita.backend.prepare(model, devices=[device], objective="priority") as prepared:
                    found = prepared.run(inputs[:fed])
                used |= {segment.device for segment in prepared.engine.plan.segments}
                precision = PRECISIONS.get(device.split(":")[0], 0) if device in used else 0
                _compare(case, found, expected, precision)
        except Exception as error:
            result.failures[case.name] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        result.on_device += device in used
    return result


def _data(case: TestCase) -> Iterator[tuple[list[np.ndarray], ...]]:
    def array(item: object) -> np.ndarray:
        return onnx.numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)

    return (tuple([array(item) for item in side] for side in pair) for pair in case.data_sets)


def _onnxruntime_passes(case: TestCase) -> bool:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    graph = case.model.graph
    if not all(item.type.HasField("tensor_type") for item in (*graph.input, *graph.output)):
        return False
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options, enable_fallback=False)
        for inputs, expected in _data(case):
            feed = {item.name: array for item, array in zip(graph.input, inputs, strict=True)}
            _compare(case, session.run(None, feed), expected, 0)
    except Exception:
        return False
    return True


def _with_constants(model: onnx.ModelProto, inputs: Sequence[np.ndarray], fed: int) -> onnx.ModelProto:
    model = deepcopy(model)
    for item, array in zip(model.graph.input[fed:], inputs[fed:], strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, item.name))
    del model.graph.input[fed:]
    return model


def _compare(
    case: TestCase, found: Sequence[np.ndarray], expected: Sequence[np.ndarray], precision: float
) -> None:
    for ours, right in zip(found, expected, strict=True):
        if right.dtype.kind in "OU":
            np.testing.assert_array_equal(ours.astype(str), right.astype(str))
        elif right.dtype.kind == "f":
            margin = precision * float(np.abs(right[np.isfinite(right)]).max(initial=0))
            np.testing.assert_allclose(ours, right, case.rtol, max(case.atol, margin), strict=True)
        else:
            np.testing.assert_array_equal(ours, right, strict=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("devices", nargs="*", default=["cpu", "fpga:sim", "bm:emu"])
    parser.add_argument("--match", default="", metavar="REGEX", help="run only the cases with such a name")
    arguments = parser.parse_args()
    logging.getLogger("partita").setLevel(logging.ERROR)
    if not (cases := usable_cases(arguments.match)):
        parser.error("no case matches")
    print(f"onnx {onnx.__version__} has {len(all_cases())} cases, of which {len(cases)} are run.\n")
    print("| First device | Weights | Passed | Ran on that device |\n|---|---|---|---|")
    status = 0
    for device in arguments.devices:
        for weights in ["inputs"] if device == "cpu" else ["inputs", "constants"]:
            result = count(cases, device, constant_weights=weights == "constants")
            print(
                f"| `{device}` | {weights} | {result.passed:,} of {result.cases:,} | {result.on_device:,} |"
            )
            for name, why in result.failures.items():
                print(f"{name}: {why}", file=sys.stderr)
            status |= result.passed < 0.99 * result.cases
    return status


if __name__ == "__main__":
    sys.exit(main())
