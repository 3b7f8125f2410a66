"""Boxes from YOLO heads as Ultralytics exports them: centre and size in the input's pixels, then scores."""

from collections.abc import Mapping, Sequence

from partita.graph.ir import Array, Value
from partita.video.tasks.boxes import Detector
from partita.video.tasks.task import Record
from partita.video.transforms.view import View

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


class YoloV5(Detector):
    name = "yolov5"
    needs = "a first output of 1 x boxes x (5 + classes)"
    resize = "letterbox"

    @classmethod
    def fits(cls, outputs: Sequence[Value]) -> bool:
        return len(dims := outputs[0].dims) == 3 and dims[0] == 1 and dims[2] > 5

    @classmethod
    def is_plain(cls, outputs: Sequence[Value], input_size: tuple[int, int]) -> bool:
        return len(outputs) == 1 and outputs[0].dims[1] / 3 in _cell_counts(*input_size)  # 3 anchors a cell

    def decode(self, outputs: Mapping[str, Array], view: View) -> Record:
        rows = next(iter(outputs.values()))[0]
        rows = rows[rows[:, 4] >= self._threshold]  # objectness, which the class's score can only lower
        return self._detections(rows[:, :4], rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1), view)


class YoloV8(Detector):
    name = "yolov8"
    needs = "a first output of 1 x (4 + classes) x boxes"
    resize = "letterbox"

    @classmethod
    def fits(cls, outputs: Sequence[Value]) -> bool:
        return len(dims := outputs[0].dims) == 3 and dims[0] == 1 and dims[1] > 4

    @classmethod
    def is_plain(cls, outputs: Sequence[Value], input_size: tuple[int, int]) -> bool:
        return len(outputs) == 1 and outputs[0].dims[2] in _cell_counts(*input_size)

    def decode(self, outputs: Mapping[str, Array], view: View) -> Record:
        columns = next(iter(outputs.values()))[0]
        rows = columns[:, columns[4:].max(0) >= self._threshold].T
        return self._detections(rows[:, :4], rows[:, 4:].max(1), rows[:, 4:].argmax(1), view)


def _cell_counts(width: int, height: int) -> set[int]:
    return {sum((width // stride) * (height // stride) for stride in strides) for strides in _STRIDES}
