"""The Python twins of `partita run`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from partita.graph.ir import Graph
from partita.graph.partition.device import Device
from partita.graph.partition.plan import Plan
from partita.graph.partition.planner import make_plan
from partita.graph.partition.request import Objective
from partita.runtime.planning import partition
from partita.scheduler.statistics import Trace
from partita.support.declared import check_keys
from partita.support.errors import PlanError, VideoError
from partita.video.pipeline.flow import Flow
from partita.video.pipeline.job import Job
from partita.video.pipeline.local import LocalRun
from partita.video.pipeline.results import Results
from partita.video.settings import Settings
from partita.video.sinks.outputs import destinations
from partita.video.sinks.summary import write_results
from partita.video.sources import Source
from partita.video.sources.video import Video


def stream(
    plan: Plan,
    inputs: Sequence[Source],
    settings: Settings | None = None,
    *,
    trace: Trace | None = None,
    **flow: Any,
) -> Results:
    """Stream a list of inputs through one engine. Use the results in `with` or `async with`.

    The other keywords are `frames`, `batch`, `batch_wait_s`, `max_age_s`, `source_timeout_s`, `retries`,
    `on_device_failure`, `device_timeout_s`, `on_stream_failure` and `keep_open`.
    """
    if not isinstance(plan, Plan):
        raise PlanError(f"stream takes the plan that partita.partition returns, not {type(plan).__name__}.")
    job = _job(plan.request.graph, inputs, settings, flow)
    if job.graph.input_shapes != plan.graph.input_shapes:
        plan = make_plan(replace(plan.request, graph=job.graph), job.graph)
    return LocalRun.of(job, plan, trace)


def spread(
    graph: Graph,
    inputs: Sequence[Source],
    settings: Settings | None = None,
    *,
    address: str = "auto",
    devices: Iterable[str | Device] = ("cpu",),
    fallback: bool = True,
    objective: Objective = "throughput",
    pin: Mapping[str, str | Device] | None = None,
    **flow: Any,
) -> Results:
    """`stream`, over the Ray cluster at `address`. Each worker plans `graph` for its own `devices`."""
    from partita.video.cluster.driver import ClusterRun

    if not isinstance(graph, Graph):
        raise PlanError(f"spread takes the graph that partita.load returns, not {type(graph).__name__}.")
    listed = [devices] if isinstance(devices, str | Device) else list(devices)
    planner = partial(partition, devices=listed, fallback=fallback, objective=objective, pin=pin)
    job = _job(graph, inputs, settings, flow)
    return ClusterRun(job, planner, [x.name if isinstance(x, Device) else x for x in listed], address)


def write(results: Results, *paths: str | os.PathLike[str]) -> list[Path]:
    """Run to the end, into .jsonl, .mp4 and .npz files as `partita run --out` does. Gives their paths."""
    places = destinations(list(map(Path, paths)), len(results.job.sources), results.job.files)
    summary = write_results(results, places, lambda _: None)
    if summary.interrupted:
        raise KeyboardInterrupt
    return list(summary.files)


def _job(graph: Graph, inputs: object, settings: object, flow: Mapping[str, Any]) -> Job:
    if not isinstance(settings, Settings | None):
        raise VideoError(
            f"The settings are a partita.video.Settings, not {type(settings).__name__}. "
            "Settings.load reads a file."
        )
    check_keys(flow, (item.name for item in fields(Flow)), "The call")
    return Job(graph, _listed(inputs), settings or Settings(), Flow(**flow))


def _listed(inputs: object) -> Sequence[Source]:
    if isinstance(inputs, str | os.PathLike | Video):
        return [inputs]
    if not isinstance(inputs, list | tuple) or any(getattr(item, "ndim", 4) < 4 for item in inputs):
        raise VideoError(
            "The inputs are a list with one item a stream. For one stream of frames, give [frames]."
        )
    return inputs
