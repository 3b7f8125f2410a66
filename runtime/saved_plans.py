"""Saving a plan, and running it later with no search."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from partita.devices.profile import Profile
from partita.devices.registry import device_of_profile
from partita.graph.ir import Graph
from partita.graph.partition.device import Device
from partita.graph.partition.plan import Plan
from partita.graph.partition.plan_file import plan_text, read_plan
from partita.graph.passes.bind_shapes import bind_shapes
from partita.runtime.planning import open_request, tuned_plan
from partita.support.errors import PlanError, listing
from partita.support.files import refuse_overwriting, write_whole

_log = logging.getLogger("partita")


def save_plan(plan: Plan, path: str | os.PathLike[str]) -> None:
    """Write where each node runs. The file includes the profile of each device that has one."""
    if not isinstance(plan, Plan):
        raise PlanError(
            f"save_plan takes the plan that partita.partition returns, not {type(plan).__name__}."
        )
    refuse_overwriting(Path(path), plan.graph.files)
    profiles = {
        device.name: {key: value for key, value in profile.table.items() if key != "name"}
        for device in plan.request.devices
        if isinstance(profile := getattr(device, "profile", None), Profile)
    }
    write_whole(Path(path), plan_text(plan, profiles))


def load_plan(
    path: str | os.PathLike[str], graph: Graph, devices: Iterable[str | Device] = (), *, rewrites: bool = True
) -> Plan:
    """The saved plan, if it was made for this model. Its nodes count as pinned, and its shapes as fixed.

    The file knows devices by name. `devices` stand for those of the same name, as a `PacedDevice` must.
    `rewrites` is as for `partition`.
    """
    if not isinstance(graph, Graph):
        raise PlanError(f"load_plan takes the graph that partita.load returns, not {type(graph).__name__}.")
    saved, given = read_plan(Path(path)), {d.name: d for d in devices if isinstance(d, Device)}
    saved.check_model(graph)
    graph = graph if graph.input_shapes else bind_shapes(graph, saved.shapes)
    wanted = [
        given.get(name)
        or (device_of_profile(Profile({**table, "name": name}, Path(path))) if table else name)
        for name, table in saved.devices.items()
    ]
    request = open_request(graph, wanted, saved.fallback, saved.objective)
    named = {name for homes in saved.kept.homes.values() for name in homes}
    if unknown := named - {device.name for device in request.all_devices}:
        raise PlanError(f"The plan {path} uses {listing(sorted(unknown))}, which its list of devices lacks.")
    pins = {node: homes[0] for names, homes in saved.kept.homes.items() for node in names}
    request = replace(
        request,
        pins=pins,
        exclusions=saved.exclusions,
        kept=saved.kept,
        max_latency_s=saved.max_latency_s,
        rewrites=rewrites,
    )
    names = {node.name for node in graph.nodes}
    if missing := sorted(names - pins.keys()):
        raise PlanError(f"The plan {path} has no place for {listing(missing)}. Make it again.")
    if extra := sorted(pins.keys() - names):
        raise PlanError(f"The plan {path} names {listing(extra)}, which the model lacks. Make it again.")
    plan = tuned_plan(request, graph)
    if plan.overrun:
        _log.warning("%s, on this machine.", plan.overrun)
    return plan
