"""Tasks turn a model's outputs into the fields of a frame's record."""

from partita.graph.errors import VideoError
from partita.graph.ir import Graph, format_shape
from partita.video.tasks.classify import Classify
from partita.video.tasks.heatmap import Heatmap
from partita.video.tasks.raw import Raw
from partita.video.tasks.task import Task, TaskOptions

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Heatmap, Raw)}


def infer_task(graph: Graph) -> type[Task]:
    """The first task that the outputs' shapes fit. `raw` fits all."""
    return next(task for task in TASKS.values() if task.fits(graph))


def make_task(name: str | None, graph: Graph, options: TaskOptions) -> Task:
    if name is None:
        return infer_task(graph)(options)
    if not TASKS[name].fits(graph):
        shapes = ", ".join(format_shape(graph.values[output].shape) for output in graph.outputs)
        raise VideoError(
            f"The task {name} needs {TASKS[name].needs}, and the model gives {shapes}. Use --task raw."
        )
    return TASKS[name](options)
