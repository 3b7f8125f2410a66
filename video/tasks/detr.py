"""Boxes from DETR: a query has class logits, the last for "no object", and a box in shares of the input."""

from collections.abc import Mapping, Sequence

from partita.graph.ir import Array, Value
from partita.video.tasks.boxes import Detector
from partita.video.tasks.task import Record, softmax
from partita.video.transforms.preprocess import IMAGENET
from partita.video.transforms.view import View

_USUAL_QUERIES = 100


class Detr(Detector):
    name = "detr"
    needs = "logits of 1 x queries x (classes + 1), and boxes of 1 x queries x 4"
    normalisation = IMAGENET
    threshold = 0.7
    iou = 1.0  # it is trained to give one box an object

    @classmethod
    def fits(cls, outputs: Sequence[Value]) -> bool:
        shapes = [value.dims for value in outputs[:2]]
        return (
            list(map(len, shapes)) == [3, 3]
            and shapes[0][:2] == shapes[1][:2]
            and 4 in (shapes[0][2], shapes[1][2])
            and min(shapes[0][2], shapes[1][2]) > 1
        )

    @classmethod
    def is_plain(cls, outputs: Sequence[Value], input_size: tuple[int, int]) -> bool:
        """Its descendants have more queries, and score them with a sigmoid."""
        return outputs[0].dims[1] == _USUAL_QUERIES

    def decode(self, outputs: Mapping[str, Array], view: View) -> Record:
        logits, boxes = (array[0].astype(float) for array in list(outputs.values())[:2])
        if boxes.shape[1] != 4:
            logits, boxes = boxes, logits
        scores = softmax(logits)[:, :-1]
        return self._detections(boxes * (view.input_size * 2), scores.max(1), scores.argmax(1), view)
