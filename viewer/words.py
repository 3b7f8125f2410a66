"""Names and figures as the pictures show them."""

from collections import Counter
from collections.abc import Iterable

from partita.graph.ir import Node, Value, format_shape
from partita.graph.partition.cost import stored_bytes
from partita.graph.partition.plan import Plan
from partita.graph.partition.segment import Format, Segment

_OPS_SHOWN = 3


def clipped(text: str, most: int) -> str:
    """One printable line. A long name loses its middle, since its two ends tell it from its neighbours."""
    if len(text) > most:
        text = f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else "\N{REPLACEMENT CHARACTER}" for letter in text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def runs(rate: float) -> str:
    return f"{rate:.3g} run{'' if rate == 1 else 's'} a frame"


def precision_counts(plan: Plan, nodes: Iterable[Node]) -> dict[str, int]:
    """How many of the nodes compute in each precision, the commonest first."""
    return dict(Counter(plan.precisions[node.name] for node in nodes).most_common())


def precision(plan: Plan, nodes: Iterable[Node]) -> str:
    """Such as "int8", or "int8+fp32" for a mix."""
    return "+".join(precision_counts(plan, nodes))


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{float(f'{seconds * 1e3:.3g}'):g} ms"


def basis(plan: Plan, device: str) -> str:
    return "measured" if plan.cost_basis(device).startswith("measured") else "modelled"


def shape(value: Value) -> str:
    sizes = ["?" if size is None else str(size) for size in value.shape or ()]
    return "\N{MULTIPLICATION SIGN}".join(sizes) or format_shape(value.shape)


def storage(value: Value, port: Format) -> str:
    """Such as "fp16 NHWC". Only a 4-D float has a layout."""
    if not value.is_float32:
        return "untyped" if not value.is_typed else str(value.dtype or "container")
    return f"{port.precision} {port.layout}" if len(value.dims) == 4 else port.precision


def tensor(value: Value, port: Format) -> str:
    """Its shape, its format and, unless a size is open, its bytes."""
    size = [_bytes(stored_bytes(value, port))] if value.is_static else []
    return " · ".join([shape(value), storage(value, port), *size])


def rate_unit(plan: Plan) -> str:
    """A plan's rate counts batches, which are frames unless an input holds several pictures."""
    shapes = (plan.graph.values[name].dims for name in plan.graph.inputs)
    return "batches/s" if any(len(dims) == 4 and dims[0] > 1 for dims in shapes) else "frames/s"


def homes(segment: Segment) -> str:
    lanes = Counter(segment.replicas)
    return ", ".join(name + (f" \N{MULTIPLICATION SIGN}{n}" if n > 1 else "") for name, n in lanes.items())


def ops(segment: Segment) -> str:
    counts = Counter(node.op for node in segment.nodes).most_common()
    shown = [f"{number} {op}" for op, number in counts[:_OPS_SHOWN]]
    while len(shown) > 1 and len(", ".join(shown)) > 32:
        shown.pop()
    rest = sum(number for _, number in counts[len(shown) :])
    return ", ".join(shown) + (f", {rest} more" if rest else "")


def _bytes(nbytes: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= 0.9995 * size:
            return f"{float(f'{nbytes / size:.3g}'):g} {unit}"
    return f"{nbytes} B"
