"""What the page says of a plan or a pipeline, beside its graph."""

from collections.abc import Mapping
from dataclasses import asdict

from partita.graph.partition.explanation import Fallback, explain
from partita.graph.partition.plan import Plan
from partita.viewer import verdicts, words
from partita.viewer.page.drawing import Json
from partita.viewer.planned import Planned


def plan_figures(plan: Plan, palette: Mapping[str, str]) -> Json:
    graph, found = plan.graph, explain(plan)

    def fallback(item: Fallback) -> Json:
        said = {"price": verdicts.price(plan, item), "advice": verdicts.advice(plan, item)}
        return asdict(item) | said | {"reason": verdicts.reason(item)}

    return {
        "model": graph.name,
        "facts": [
            f"{words.count(len(graph.nodes), 'node')} in {words.count(len(plan.segments), 'segment')}",
            f"placed for {plan.request.objective}",
            *(f"{name} {words.shape(graph.values[name])}" for name in graph.inputs),
        ],
        "objective": plan.request.objective,
        "provisional": graph.input_shapes is None,
        "fps": plan.predicted_fps,
        "unit": words.rate_unit(plan),
        "latency_s": plan.predicted_latency_s,
        "bottleneck": plan.bottleneck,
        "loads_s": list(plan.loads_s.items()),
        "devices": [_device(plan, device.name, palette) for device in plan.request.all_devices],
        "precisions": list(words.precision_counts(plan, graph.nodes).items()),
        "budget": plan.budget and verdicts.budget_summary(plan, plan.budget),
        "rivals": [
            asdict(rival) | {"title": verdicts.rival_name(rival), "note": verdicts.rival_note(plan, rival)}
            for rival in found.rivals
        ],
        "bound_fps": found.bound_fps,
        "fallbacks": list(map(fallback, found.fallbacks)),
        "fallback_totals": list(map(fallback, found.fallback_totals)),
        "fallback_meaning": verdicts.FALLBACK_MEANING,
    }


def pipeline_figures(planned: Planned, palette: Mapping[str, str]) -> Json:
    askers = {device.name: plan for plan in planned.plans.values() for device in plan.request.all_devices}
    return {
        "model": planned.name,
        "facts": [words.count(len(planned.steps), "step"), words.count(len(planned.plans), "model")],
        "provisional": planned.is_provisional,
        "fps": planned.predicted_fps,
        "unit": "frames/s",
        "bottleneck": planned.bottleneck,
        "loads_s": list(planned.loads_s.items()),
        "devices": [_device(plan, name, palette) for name, plan in askers.items()],
    }


def _device(plan: Plan, name: str, palette: Mapping[str, str]) -> Json:
    device = next(device for device in plan.request.all_devices if device.name == name)
    return {
        "name": name,
        "colour": palette[name],
        "lanes": device.lanes,
        "simulation": device.simulation,
        "basis": words.basis(plan, name),
        "costs": plan.cost_basis(name),
    }
