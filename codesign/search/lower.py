"""From an extraction to a mapping: a loom graph with placement and tiling tags."""

from collections.abc import Mapping
from itertools import accumulate
from typing import TypeAlias

from codesign.hardware.tiling import Tiling
from codesign.ir import loom
from codesign.ir.draft import Draft
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import fuse, stages_of
from codesign.ir.kernels.layout import Concat, Split
from codesign.ir.parent import VALUE, key_of
from codesign.ir.workload import Workload
from codesign.schedule.plan import Plan
from codesign.schedule.steps import HOST, placement_tags
from codesign.search.trellis import Decision
from codesign.search.values import Option, Value, ValueGraph

# A unit for each call, and on an atom its tiling. A call that has none runs on the host.
Placements: TypeAlias = Mapping[Value, tuple[str, Tiling | None]]


class Lowering:
    """The designs of a front differ mostly in their tags, so each graph is built only once."""

    def __init__(self, graph: ValueGraph) -> None:
        self._graph = graph
        self._built: dict[frozenset[Option], tuple[Workload, dict[Value, str]]] = {}
        self._plans: dict[frozenset[Option], tuple[Plan, list[Value]]] = {}

    def on_host(self, decisions: Mapping[Value, Decision]) -> tuple[Plan, list[Value]]:
        """Return the all-software plan of those decisions, and the value of each of its steps."""
        key = frozenset(decision.option for decision in decisions.values())
        if key not in self._plans:
            plan = Plan(self(decisions, {}), None)
            values = {operation: value for value, operation in self._built[key][1].items()}
            self._plans[key] = plan, [values[step.operation] for step in plan.steps]
        return self._plans[key]

    def __call__(self, decisions: Mapping[Value, Decision], placements: Placements) -> Workload:
        """Return the mapping of those decisions. A value with none takes its first option."""
        key = frozenset(decision.option for decision in decisions.values())
        if key not in self._built:
            self._built[key] = _build(self._graph, decisions)
        mapping, operations = self._built[key]
        tags = {
            operation: placement_tags(
                *placements.get(value, (HOST, None)), _decision(decisions, value).option.rewrites
            )
            for value, operation in operations.items()
        }
        return mapping.retagged(tags)


def _decision(decisions: Mapping[Value, Decision], value: Value) -> Decision:
    return decisions.get(value) or Decision(value.options[0])


def _build(
    graph: ValueGraph, decisions: Mapping[Value, Decision]
) -> tuple[Workload, dict[Value, str]]:
    """Return a mapping's graph, and the id of the operation of each value that takes time."""
    workload, labels = graph.source.workload, _needed(graph, decisions)
    draft = Draft(workload)
    inputs = {key: draft.input_of(workload, name) for name, key in workload.input_ids.items()}
    results: dict[Value, dict[int, str]] = {}  # tensors by their first column
    operations = {}
    for value in filter(labels.__contains__, graph.order):
        option = _decision(decisions, value).option
        if option.part is not None:
            results[value] = {0: results[option.children[0]][option.part]}
        elif option.call:
            results[value] = _apply(draft, option, results, labels[value])
            if not value.fixed and not option.call.is_view:
                operations[value] = next(reversed(draft.nodes))
        else:
            assert value.origin is not None
            given = value.origin.tensor
            results[value] = {0: inputs.get(given) or _constant(draft, workload, given)}
    for name, spec in workload.outputs.items():
        draft.output(name, draft.shaped(results[graph.outputs[name]][0], spec.shape))
    return draft.finish(workload.name), operations


def _needed(graph: ValueGraph, decisions: Mapping[Value, Decision]) -> dict[Value, str]:
    """Return the label of each value that is used. One that a rewrite made takes its user's."""
    labels = dict.fromkeys(graph.outputs.values(), "")
    for value in filter(labels.__contains__, reversed(graph.order)):
        option = _decision(decisions, value).option
        labels[value] = graph.label(value, option) or labels[value]
        labels.update(dict.fromkeys(option.children, labels[value]))
    return labels


def constant_key(workload: Workload, tensor: str) -> str:
    """Return the key by which a mapping names a fixed tensor of its workload."""
    if tensor not in workload.constants:
        return key_of(VALUE, tensor)
    return str(workload.graph.tensors[tensor].tags[loom.CONSTANT]["key"])


def kernel_of(option: Option) -> Kernel:
    assert option.call is not None
    kernel = option.call.kernel
    return fuse([*stages_of(kernel), Split(option.widths)]) if option.widths else kernel


def _constant(draft: Draft, workload: Workload, tensor: str) -> str:
    key, label = constant_key(workload, tensor), workload.graph.tensors[tensor].label
    if tensor not in workload.constants:
        return draft.inherit(key, label)
    return draft.constant(workload.constants[tensor], label, key)


def _apply(
    draft: Draft,
    option: Option,
    results: Mapping[Value, Mapping[int, str]],
    label: str,
) -> dict[int, str]:
    assert option.call is not None
    operands = []
    for pieces, spec in zip(option.operands, option.call.specs, strict=True):
        if len(pieces) == 1:
            operands.append(draft.shaped(results[pieces[0]][0], spec.shape))
            continue
        beside = [
            draft.shaped(results[piece][0], (*spec.shape[:-1], width))
            for piece, width in zip(pieces, option.widths, strict=True)
        ]
        operands += draft.apply(Concat(len(spec.shape) - 1), beside, label)
    firsts = accumulate(option.widths, initial=0)
    return dict(zip(firsts, draft.apply(kernel_of(option), operands, label), strict=False))
