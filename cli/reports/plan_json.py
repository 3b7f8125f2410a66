"""A plan and its explanation, for scripts."""

from dataclasses import asdict

from partita.cli.reports.tables import json_text
from partita.graph.partition.explanation import Explanation
from partita.graph.partition.plan import Plan


def plan_json(plan: Plan, explanation: Explanation) -> str:
    graph = plan.graph
    return json_text(
        {
            "version": 1,
            "model": graph.name,
            "shapes": {name: graph.values[name].shape for name in graph.inputs},
            "objective": plan.request.objective,
            "predicted_fps": plan.predicted_fps,
            "predicted_latency_s": plan.predicted_latency_s,
            "bottleneck": plan.bottleneck,
            "loads_s": plan.loads_s,
            "cost_basis": {name: plan.cost_basis(name) for name in plan.offers},
            **asdict(explanation),
            "budget": plan.budget and asdict(plan.budget),
            "segments": [
                {
                    "name": segment.name,
                    "device": segment.device,
                    "replicas": segment.replicas,
                    "nodes": [node.name for node in segment.nodes],
                    "cost_s": segment.cost_s,
                }
                for segment in plan.segments
            ],
            "conversions": [
                {"kind": step.kind, "value": step.value, "change": step.change, "cost_s": step.cost_s}
                for step in plan.conversions
            ],
        }
    )
