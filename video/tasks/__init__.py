"""Tasks turn a model's outputs into the fields of a frame's record."""

from collections.abc import Sequence

from partita.graph.ir import Value, format_shape
from partita.support.errors import VideoError, suggestion
from partita.video.settings import Settings
from partita.video.tasks.classify import Classify
from partita.video.tasks.custom import Custom
from partita.video.tasks.detr import Detr
from partita.video.tasks.heatmap import Heatmap
from partita.video.tasks.mask import Mask
from partita.video.tasks.raw import Raw
from partita.video.tasks.task import Task
from partita.video.tasks.yolo import YoloV5, YoloV8

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classify, Heatmap, YoloV5, YoloV8, Detr, Mask, Raw)
}


def task_named(name: str) -> type[Task]:
    if ":" in name:
        return Custom
    if name not in TASKS:
        raise VideoError(
            f"The task {name!r} is not one of {', '.join(TASKS)}, nor module:function."
            + suggestion(name, TASKS)
        )
    return TASKS[name]


def infer_task(outputs: Sequence[Value], input_size: tuple[int, int]) -> type[Task]:
    """The first task that the outputs' shapes plainly call for. `raw` takes all."""
    return next(task for task in TASKS.values() if task.fits(outputs) and task.is_plain(outputs, input_size))


def make_task(settings: Settings, outputs: Sequence[Value], input_size: tuple[int, int]) -> Task:
    task = infer_task(outputs, input_size) if settings.task is None else task_named(settings.task)
    if not task.fits(outputs):
        shapes = ", ".join(format_shape(value.shape) for value in outputs)
        raise VideoError(
            f"The task {task.name} needs {task.needs}, and the model gives {shapes}. Use --task raw."
        )
    return task(settings)
