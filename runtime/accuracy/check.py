"""The error of each output and each layer of a plan."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce

from partita.graph.ir import Array
from partita.graph.partition.plan import Plan
from partita.graph.partition.planner import make_plan
from partita.runtime.accuracy.constant import constant_outputs
from partita.runtime.accuracy.difference import Difference, difference
from partita.runtime.accuracy.probing import fitted_samples, layers_of, movable, outputs_of, probe, reference
from partita.runtime.batches import Arrays
from partita.support.errors import PlanError

DRIFT_COSINE = 0.999


@dataclass(frozen=True)
class LayerError:
    value: str
    nodes: tuple[str, ...]
    device: str
    total: Difference
    """With all that came before."""
    own: Difference
    """What the layer adds."""


@dataclass(frozen=True)
class Accuracy:
    """Each figure is the worst over the samples."""

    samples: int
    outputs: Mapping[str, Difference]
    layers: tuple[LayerError, ...]
    rejected: Mapping[str, str]
    """Why a device gave a node up, as for an overflow, by the node's name and the earliest first."""
    constant: Mapping[str, int] = field(default_factory=dict)
    """On how many samples an output is constant in fp32. Those count only if no sample is better proof."""

    @property
    def first_drift(self) -> LayerError | None:
        return next((layer for layer in self.layers if layer.total.cosine < DRIFT_COSINE), None)


def check(
    plan: Plan,
    batches: Iterable[Mapping[str, Array]],
    *,
    on_layers: Callable[[Arrays, Arrays], object] | None = None,
    on_outputs: Callable[[Arrays, Arrays], object] | None = None,
) -> Accuracy:
    """Run batches of one shape through the plan, and through onnxruntime in fp32.

    For a model that came quantised or in fp16, the outputs are compared with the model's own.
    `on_layers` gets every layer's output from each of the two, for one batch after another.
    `on_outputs` likewise gets the model's outputs.
    """
    if not isinstance(plan, Plan):
        raise PlanError(f"check takes the plan that partita.partition returns, not {type(plan).__name__}.")
    graph, samples = fitted_samples(plan.request.graph, batches)
    if graph.input_shapes != plan.graph.input_shapes:
        plan = make_plan(plan.request, graph)
    totals: dict[str, Difference] = defaultdict(Difference)
    own: dict[str, Difference] = defaultdict(Difference)
    for item in probe(plan, samples):
        for name, alone in item.alone.items():
            totals[name] = totals[name].worse(difference(item.found[name], item.right[name]))
            own[name] = own[name].worse(difference(item.found[name], alone))
        if on_layers is not None:
            on_layers(item.found, item.right)
    layers = tuple(
        LayerError(name, group.names, item.plan.placement[group.nodes[-1].name], totals[name], own[name])
        for group in layers_of(plan)
        for name in group.nodes[-1].writes
    )
    exclusions, order = item.plan.request.exclusions, {node.name: i for i, node in enumerate(graph.nodes)}
    new = sorted(exclusions.keys() - plan.request.exclusions.keys(), key=lambda key: (order[key[1]], key))
    rejected = {node: f"on {device}, {exclusions[device, node]}" for device, node in new}
    # Showing the layers keeps them from being fused, so the outputs come from the plan as it really runs.
    # A lifted graph lacks the model's own rounding and saturation, so it would hide their loss.
    given = plan.request.as_given
    session = reference(plan.graph if given is None else fitted_samples(given, samples[:1])[0])
    right = [session.run(inputs) for inputs in samples]
    found, _ = outputs_of(movable(item.plan, plan.graph), samples)
    pairs = list(zip(found, right, strict=True))
    if on_outputs is not None:
        for ours, theirs in pairs:
            on_outputs(ours, theirs)
    flat = [constant_outputs(plan.graph, theirs) for theirs in right]
    outputs = {}
    for name in graph.outputs:
        proving = [pair for pair, names in zip(pairs, flat, strict=True) if name not in names] or pairs
        outputs[name] = worst(difference(ours[name], theirs[name]) for ours, theirs in proving)
    return Accuracy(
        len(samples), outputs, layers, rejected, dict(Counter(name for names in flat for name in names))
    )


def worst(differences: Iterable[Difference]) -> Difference:
    return reduce(Difference.worse, differences, Difference())
