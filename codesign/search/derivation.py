"""Whether a mapping is one of the e-graph's extractions, and so computes its workload."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from operator import eq

from codesign.base.table import brief
from codesign.ir import loom
from codesign.ir.folding import Call
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import kernel_name, stages_of
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.kernels.layout import Concat
from codesign.ir.sparse.tensor import form_of
from codesign.ir.workload import Workload
from codesign.search.lower import constant_key, kernel_of
from codesign.search.values import Option, Value, ValueGraph


def underived(graph: ValueGraph, mapping: Workload) -> str | None:
    """Return the first thing in the mapping that no rewrite of the workload gives, if any."""
    found = _Derivation(graph, mapping)
    for call in mapping.calls:
        if not found.follows(call):
            return f"{call.operation.name}: {found.why_not(call)}"
    for name, box in mapping.output_boxes.items():
        if not mapping.is_whole(box) or graph.outputs[name] not in found.values[box.tensor]:
            return f"its output {name!r} is another tensor"
    return None


class _Derivation:
    """`values` has, for each of the mapping's tensors so far, the classes that it is in."""

    def __init__(self, graph: ValueGraph, mapping: Workload) -> None:
        workload, self._mapping = graph.source.workload, mapping
        self._users: dict[Value, list[tuple[Value, Option]]] = defaultdict(list)
        self._beside: dict[str, Call] = {}
        self._literals: dict[Kernel, set[Value]] = defaultdict(set)  # that rules have made
        given: dict[object, set[Value]] = defaultdict(set)
        inputs = _inputs(workload)
        for value in graph.order:
            for option in value.options:
                if option.children:
                    self._users[option.children[0]].append((value, option))
                elif option.call and value.origin and not value.origin.tensor:
                    self._literals[option.call.kernel].add(value)
                elif value.origin:
                    tensor = value.origin.tensor
                    given[inputs.get(tensor) or constant_key(workload, tensor)].add(value)
        leaves = _inputs(mapping) | {
            key: mapping.graph.tensors[key].tags[loom.CONSTANT]["key"]
            for key in (*mapping.constants, *mapping.inherited)
        }
        self.values: dict[str, set[Value]] = defaultdict(set)
        self.values.update({key: self._with_views(given[leaf]) for key, leaf in leaves.items()})

    def follows(self, call: Call) -> bool:
        if not all(map(self._mapping.is_whole, (*call.operands, *call.results))):
            return False
        first = call.results[0].tensor
        if not call.operands:
            self.values[first] = self._with_views(self._literals[call.kernel])
            return bool(self.values[first])
        if call.kernel.is_view(*call.specs):
            self.values[first] = self.values[call.operands[0].tensor]
            return True
        for value, option in self._on_first_operand(call):
            if _is_alike(option, call) and self._reads_the_same(option, call):
                firsts = accumulate(option.widths, initial=0)
                for result, column in zip(call.results, firsts, strict=False):
                    parts = (part for part, how in self._users[value] if how.part == column)
                    self.values[result.tensor] |= self._with_views(
                        parts if option.widths else [value]
                    )
        if call.kernel == Concat(len(call.specs[0].shape) - 1):
            self._beside[first] = call
        return first in self._beside or any(self.values[each.tensor] for each in call.results)

    def why_not(self, call: Call) -> str:
        name = kernel_name(call.kernel)
        options = [option for _, option in self._on_first_operand(call)]
        kernels = (kernel_of(each) for each in options if self._reads_the_same(each, call))
        changes = (_changes(call.kernel, each) for each in kernels if kernel_name(each) == name)
        if nearest := min(filter(None, changes), key=len, default=[]):
            return "; ".join(nearest)
        if any(_is_alike(option, call) for option in options):
            return f"its {name} has other operands than the workload's"
        return f"no rewrite gives a {name} of those operands"

    def _on_first_operand(self, call: Call) -> Iterator[tuple[Value, Option]]:
        own = self.values[call.operands[0].tensor] if call.operands else ()
        classes = sorted(own, key=lambda value: value.key)
        return (use for value in classes for use in self._users[value] if use[1].call)

    def _reads_the_same(self, option: Option, call: Call) -> bool:
        def is_operand(pieces: tuple[Value, ...], tensor: str) -> bool:
            if len(pieces) == 1:
                return pieces[0] in self.values[tensor]
            concat = self._beside.get(tensor)
            if not concat or tuple(spec.cols for spec in concat.specs) != option.widths:
                return False
            pairs = zip(pieces, concat.operands, strict=True)
            return all(piece in self.values[read.tensor] for piece, read in pairs)

        tensors = [read.tensor for read in call.operands]
        return len(tensors) == len(option.operands) and all(
            map(is_operand, option.operands, tensors)
        )

    def _with_views(self, values: Iterable[Value]) -> set[Value]:
        found = list(values)
        for value in found:
            found += (view for view, how in self._users[value] if how.call and how.call.is_view)
        return set(found)


def _inputs(workload: Workload) -> dict[str, object]:
    """Return each input's name, and that of its default, by its tensor."""
    return {
        box.tensor: (name, workload.graph.tensors[box.tensor].tags.get(loom.DEFAULT, {}).get("key"))
        for name, box in workload.input_boxes.items()
        if workload.is_whole(box)
    }


def _is_alike(option: Option, call: Call) -> bool:
    assert option.call is not None
    # Patterns follow from the operands, but are named after the kernels that made them.
    forms = (list(map(form_of, each.specs)) for each in (option.call, call))
    return _unordered(kernel_of(option)) == _unordered(call.kernel) and eq(*forms)


def _unordered(kernel: Kernel) -> Kernel:
    """Return the kernel without its order of loops, since any order is right."""
    return replace(kernel, order=()) if isinstance(kernel, Einsum) else kernel


def _changes(got: Kernel, wanted: Kernel) -> list[str]:
    return [
        f"the {key} of its {kernel_name(stage)} is {brief(value)}, not {brief(right)}"
        for stage, other in zip(stages_of(got), stages_of(wanted), strict=True)
        for key in stage.params() | other.params()
        if (value := getattr(stage, key, None)) != (right := getattr(other, key, None))
    ]
