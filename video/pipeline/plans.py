"""The plans of a pipeline's models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from partita.graph.partition.plan import Plan
from partita.video.pipeline.definition.steps import PLAIN


@dataclass(frozen=True)
class Plans:
    by_step: Mapping[str, Plan]
    rates: Mapping[str, float]
    """By step: the batches that it was expected to run for each frame."""

    @classmethod
    def of_one(cls, plan: Plan) -> "Plans":
        return cls({PLAIN: plan}, {PLAIN: 1.0})


def for_cluster(planner: Callable[[Any], Plans], job: object) -> Callable[[Any], Any]:
    """A planner that gives a job its plans, and a graph the job's one plan."""
    return partial(_plan, planner, job)


def _plan(planner: Callable[[Any], Plans], job: object, given: object) -> Plans | Plan:
    return planner(job) if isinstance(given, type(job)) else planner(job).by_step[PLAIN]
