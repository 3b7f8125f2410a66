import numpy as np
import pytest

import partita
from partita.video.preprocess import Normalisation, Preprocessor, fit_to_frame
from partita.video.tasks import make_task
from partita.video.tasks.task import TaskOptions
from tests.support.graphs import chain

ORANGE = np.full((100, 200, 3), (200, 100, 0), np.uint8)


def task_for(outputs, name=None, **options):
    b = partita.GraphBuilder()
    graph = b.build(*(b.input(key, array.shape) for key, array in outputs.items()))
    return make_task(name, graph, TaskOptions(**options))


@pytest.mark.parametrize("scores", [np.log([[1, 6, 3]]) - 5, np.array([[0.1, 0.6, 0.3]])])
def test_top_classes_from_logits_or_probabilities(scores):
    record = task_for({"y": scores}, labels=["a", "b"], top_k=2).decode({"y": scores}, 9, 9)
    assert record == {"classes": [{"class": 1, "label": "b", "score": 0.6}, {"class": 2, "score": 0.3}]}


@pytest.mark.parametrize("as_table", [False, True])
def test_boxes_from_a_heat_map_are_in_the_frames_pixels(as_table):
    heat, cells = np.zeros((1, 2, 10, 20)), np.zeros((1, 4, 10, 20))
    heat[0, 1, 4, 6:10] = (
        0.9,
        0.7,
        0.2,
        0.5,
    )  # a peak, its shoulder, a dip, and a weaker peak on the same object
    cells[0, :, 4, 6] = np.log(4), np.log(8), 0.25, -0.5
    cells[0, :, 4, 9] = np.log(4), np.log(8), 0, -3
    heat[0, 0, 0, 0] = 0.3  # under the threshold
    boxes = (
        {"b": cells.reshape(1, 4, -1).transpose(0, 2, 1)}
        if as_table
        else {"s": cells[:, :2], "o": cells[:, 2:]}
    )
    outputs = {"heat": heat, **boxes}
    record = task_for(outputs).decode(outputs, 400, 100)
    assert record == {"detections": [{"class": 1, "score": 0.9, "box": [40, 27.5, 200, 67.5]}]}
    assert task_for(outputs, threshold=0.95).decode(outputs, 400, 100) == {"detections": []}


def test_other_outputs_are_raw_and_a_task_that_does_not_fit_says_so():
    outputs = {"mask": np.ones((1, 1, 4, 4))}
    assert task_for(outputs).decode(outputs, 9, 9)["outputs"]["mask"]["shape"] == [1, 1, 4, 4]
    with pytest.raises(partita.PartitaError, match="the model gives 1x1x4x4"):
        task_for(outputs, "classify")


@pytest.mark.parametrize(("shape", "axis"), [((1, 3, 4, 6), 1), ((1, 4, 6, 3), 3)])
def test_frames_are_resized_reordered_and_normalised(shape, axis):
    preprocess = Preprocessor(partita.load(chain(shape, "Abs")), Normalisation((10, 0, 100), (10,)), bgr=True)
    x = preprocess(ORANGE)["x"]
    assert (x.shape, x.dtype) == (shape, np.float32)
    assert (np.moveaxis(x, axis, -1) == (-1, 10, 10)).all()


def test_open_sizes_follow_the_frame():
    graph = fit_to_frame(partita.load(chain(("N", 3, "H", "W"), "Abs")), ORANGE)
    assert graph.values["x"].shape == (1, 3, 96, 192)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((10, 3, 8, 8), "--shape x="),
        ((1, 5), "4 dimensions"),
        ((1, 3, 0, 8), "no pixel"),
        ((1, 7, 8, 8), "1 or 3 channels"),
    ],
)
def test_an_input_that_is_no_picture(shape, cause):
    with pytest.raises(partita.PartitaError, match=cause):
        fit_to_frame(partita.load(chain(shape, "Abs")), ORANGE)
