"""The page's graph: each box with its size and place, and with what a click on it shows."""

import unicodedata
from collections.abc import Mapping
from functools import cache
from typing import Any

import onnx

from partita.graph.ir import Node, Value
from partita.graph.partition.plan import Plan
from partita.graph.partition.segment import HOST, Format, Group, Segment
from partita.viewer import words
from partita.viewer.diagram import Box, Diagram, Kind, interior, overview, with_labels
from partita.viewer.layout import Arranger
from partita.viewer.reasons import Reasons

Json = dict[str, Any]

# By kind: the least width, the height, the pixels of a title's letter, and the room beside the title.
_SIZES: Mapping[Kind, tuple[int, int, float, int]] = {
    "input": (64, 26, 7.4, 28),
    "output": (64, 26, 7.4, 28),
    "segment": (290, 56, 8.6, 190),
    "conversion": (120, 36, 7.4, 34),
    "transfer": (80, 22, 6.2, 24),
    "group": (150, 40, 7.6, 34),
    "port": (40, 18, 6.0, 18),
    "label": (20, 14, 5.8, 8),
}
_NOTE_LETTER = 6.2
_LETTERS_SHOWN = 44
_ITEMS_SHOWN = 16


class Drawing:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._arranger, self._reasons = plan, Arranger(), Reasons(plan)
        self._value = cache(self._describe)

    def content(self) -> Json:
        return self._laid_out(with_labels(overview(self._plan)), None)

    def _laid_out(self, diagram: Diagram, segment: Segment | None) -> Json:
        boxes = [_sized(box) for box in diagram.boxes]
        links = list(dict.fromkeys((link.source, link.target) for link in diagram.links))
        layout = self._arranger.arrange([box["w"] for box in boxes], links)
        for made, box, row, x in zip(boxes, diagram.boxes, layout.rows, layout.xs, strict=True):
            made.update(self._details(box, segment), row=row, x=x)
        return {"boxes": boxes, "links": [(*x, route) for x, route in zip(links, layout.routes, strict=True)]}

    def _details(self, box: Box, segment: Segment | None) -> Json:
        match subject := box.subject:
            case Segment():
                return {
                    "name": subject.name,
                    "device": subject.device,
                    "homes": subject.homes,
                    "cost_s": subject.cost_s,
                    "inputs": [self._value(*port) for port in subject.inputs.items()],
                    "outputs": [self._value(*port) for port in subject.outputs.items()],
                    "inside": self._laid_out(interior(subject), subject),
                }
            case Group() if segment:
                return self._group(segment, subject)
            case Value():
                return {"value": self._value(subject.name, HOST)}
            case list():
                first = subject[0]
                return {
                    "value": self._value(first.value, first.source),
                    "stage": box.stage,
                    "steps": [(step.kind, step.change, step.payer, step.cost_s) for step in subject],
                }
        return {}

    def _group(self, segment: Segment, group: Group) -> Json:
        quotes, made = self._reasons.quotes(segment, group), group.nodes[-1].writes
        mark, why = self._reasons.why(segment, group, quotes)
        return {
            "mark": mark,
            "why": why,
            "cost_s": group.cost_s,
            "quotes": [(quote.device, quote.cost_s, quote.refusal) for quote in quotes],
            "shape": words.clipped(words.shape(self._plan.graph.values[made[0]]), 30) if made else "",
            "nodes": [self._node(node) for node in group.nodes],
        }

    def _node(self, node: Node) -> Json:
        return {
            "name": node.name,
            "op": node.op,
            "attributes": [(name, _attribute(value)) for name, value in node.attrs.items()],
            "inputs": [self._value(name) for name in node.reads],
            "outputs": [self._value(name) for name in node.writes],
        }

    def _describe(self, name: str, port: Format | None = None) -> tuple[str, str]:
        """Inside a segment a value has no port, and only the model's own type is known."""
        graph = self._plan.graph
        value, constant = graph.values[name], graph.constants.get(name)
        if constant is None:
            logical = f"{words.shape(value)} · {value.dtype or 'no tensor'}"
            return name, words.tensor(value, port) if port else logical
        if constant.size <= 4:
            return name, f"constant {_attribute(constant.tolist())}"
        return name, f"constant {words.shape(value)} · {constant.dtype}"


def _sized(box: Box) -> Json:
    least, height, letter, room = _SIZES[box.kind]
    title = words.clipped(box.title, _LETTERS_SHOWN + 20 * (box.kind == "label"))
    note = words.clipped(box.note, _LETTERS_SHOWN)
    width = max(least, _letters(title) * letter + room, _letters(note) * _NOTE_LETTER + 28)
    return {"kind": box.kind, "title": title, "note": note, "w": round(width), "h": height}


def _letters(text: str) -> int:
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide


def _attribute(value: object) -> str:
    match value:
        case onnx.TensorProto():
            return f"a tensor of {list(value.dims)}"
        case onnx.GraphProto():
            return f"a graph of {', '.join(dict.fromkeys(node.op_type for node in value.node)) or 'no nodes'}"
        case list():
            return (
                f"[{', '.join(map(_attribute, value[:_ITEMS_SHOWN]))}{', …' * (len(value) > _ITEMS_SHOWN)}]"
            )
        case float():
            return f"{value:.6g}"
        case bytes():
            value = value.decode(errors="replace")
    return words.clipped(str(value), 200)
