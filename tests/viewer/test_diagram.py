from itertools import pairwise

import pytest
from hypothesis import given, settings

import partita
from partita.devices import PacedDevice
from partita.graph.partition.segment import Segment
from partita.viewer.page.drawing import Drawing
from partita.viewer.page.reasons import Reasons
from partita.viewer.pictures.diagram import overview
from tests.support.graphs import chain, random_dags
from tests.viewer.plans import LARGE_SHAPES, large_plan


def assert_tidy(diagram):
    """Links go down, through each row between their ends, and no two boxes of a row touch."""
    boxes = diagram["boxes"]
    for source, target, route in diagram["links"]:
        assert (passed := boxes[target]["row"] - boxes[source]["row"] - 1) >= 0
        assert route is None or len(route) == passed
    for left, right in pairwise(sorted(boxes, key=lambda box: (box["row"], box["x"]))):
        assert left["row"] != right["row"] or right["x"] - left["x"] > (left["w"] + right["w"]) / 2
    for box in boxes:
        if "inside" in box:
            assert_tidy(box["inside"])


@settings(max_examples=30)
@given(random_dags())
def test_every_conversion_is_drawn_once_and_every_segment_gets_its_formats(model):
    plan = partita.partition(partita.load(model), ["fpga:sim", PacedDevice("rest")], objective="priority")
    diagram = overview(plan)
    steps = [step for box in diagram.boxes if isinstance(box.subject, list) for step in box.subject]
    assert sorted(steps, key=str) == sorted(plan.conversions, key=str)
    for index, box in enumerate(diagram.boxes):
        if isinstance(box.subject, Segment):
            assert {x.value.name: x.port for x in diagram.links if x.target == index} == box.subject.inputs
            assert {x.value.name: x.port for x in diagram.links if x.source == index} == box.subject.outputs
    assert_tidy(Drawing(plan).content())


@pytest.mark.parametrize("shape", LARGE_SHAPES)
def test_large_graphs_are_tidy(shape):
    assert_tidy(Drawing(large_plan(shape, 700, cuts=0.02)).content())


@pytest.mark.parametrize(
    ("paces", "options", "expected"),
    [
        ({"a": 1}, {}, {"a is the only listed device."}),
        ({"a": 2, "b": 1}, {"objective": "priority"}, {"a is the first listed"}),
        ({"a": 2, "b": 1}, {"pin": {"*": "a"}}, {"pinned to a"}),
        ({"a": 3, "b": 2}, {}, {"faster than b", "1 ms less on b, which is already 67% busy"}),
    ],
)
def test_why_a_node_is_where_it_is(paces, options, expected):
    devices = [PacedDevice(name, pace / 1000) for name, pace in paces.items()]
    plan = partita.partition(partita.load(chain((2,), "Sin", "Cos")), devices, **options)
    reasons = Reasons(plan)
    said = " ".join(reasons.why(s, x, reasons.quotes(s, x))[1] for s in plan.segments for x in s.groups)
    assert {words for words in expected if words in said} == expected
