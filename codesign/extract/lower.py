"""From an extraction to a mapping: a loom graph with placement and tiling tags."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

from codesign.extract.search import Decision
from codesign.extract.values import Option, Value, ValueGraph
from codesign.ir import loom
from codesign.ir.draft import Draft
from codesign.ir.kernels.fused import fuse, stages_of
from codesign.ir.kernels.layout import Concat, Split
from codesign.ir.workload import Workload
from codesign.schedule.plan import HOST, placement_tags


def lower(
    graph: ValueGraph,
    decisions: Mapping[Value, Decision],
    tags_of: Callable[[Decision], dict[str, Any]] = lambda _: placement_tags(HOST),
) -> Workload:
    """A value with no decision takes its first option. `tags_of` places each decided call."""
    workload = graph.source.workload
    labels = _needed(graph, decisions)
    draft = Draft()
    inputs = {
        key: draft.input(name, workload.spec(key)) for name, key in workload.input_ids.items()
    }
    results: dict[Value, dict[int, str]] = {}  # tensors by their first column
    for value in filter(labels.__contains__, graph.order):
        decision = decisions.get(value, Decision(value.options[0]))
        option = decision.option
        if option.part is not None:
            results[value] = {0: results[option.children[0]][option.part]}
        elif option.call:
            free = value.fixed or option.call.kernel.is_view(*option.call.specs)
            tags = {} if free else tags_of(decision)
            results[value] = _apply(draft, option, results, labels[value], tags)
        else:
            assert value.origin is not None
            results[value] = {
                0: inputs.get(value.origin.tensor)
                or _constant(draft, workload, value.origin.tensor)
            }
    for name, spec in workload.outputs.items():
        draft.output(name, draft.shaped(results[graph.outputs[name]][0], spec.shape))
    return draft.finish(workload.name)


def _needed(graph: ValueGraph, decisions: Mapping[Value, Decision]) -> dict[Value, str]:
    """The values that the extraction uses. One that a rewrite made takes its user's label."""
    labels = dict.fromkeys(graph.outputs.values(), "")
    for value in filter(labels.__contains__, reversed(graph.order)):
        if value.origin:
            labels[value] = value.origin.label
        for child in decisions.get(value, Decision(value.options[0])).option.children:
            labels[child] = labels[value]
    return labels


def _constant(draft: Draft, workload: Workload, key: str) -> str:
    tensor = workload.graph.tensors[key]
    return draft.constant(workload.constants[key], tensor.label, tensor.tags[loom.CONSTANT]["key"])


def _apply(
    draft: Draft,
    option: Option,
    results: Mapping[Value, Mapping[int, str]],
    label: str,
    tags: dict[str, Any],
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
    kernel = option.call.kernel
    if option.widths:
        kernel = fuse([*stages_of(kernel), Split(option.widths)])
    firsts = accumulate(option.widths, initial=0)
    return dict(zip(firsts, draft.apply(kernel, operands, label, tags), strict=False))
