"""A workload's tensors by number, with the other forms that rules outside egglog find for them."""

from collections.abc import Sequence

from codesign.ir.dtypes import Spec
from codesign.ir.folding import Call
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Slice, Split
from codesign.ir.loom import Selection
from codesign.ir.runs import Runs
from codesign.ir.workload import Workload
from codesign.rewrites.alternatives import Alternatives
from codesign.rewrites.indexed import IndexedAlternatives
from codesign.rewrites.layout import LayoutRule, relaid
from codesign.rewrites.origins import Origin, Terms, runs_from
from codesign.rewrites.patterns import PatternRule
from codesign.rewrites.statements import Statements


class Source:
    """Numbers the tensors of an expanded workload, and those that rules make of them.

    Views share their operand's number. Fused operations come apart into their stages.
    """

    def __init__(
        self,
        workload: Workload,
        rules: Sequence[PatternRule] = (),
        layout_rules: Sequence[LayoutRule] = (),
    ) -> None:
        self.workload = workload
        self.origins: list[Origin] = []
        self.statements = Statements()
        given = {*workload.constants, *workload.inherited, *workload.input_ids.values()}
        self.numbers = {
            key: self._add(Origin(workload.spec(key), tensor.label, key in workload.fixed, key))
            for key, tensor in workload.graph.tensors.items()
            if key in given
        }
        for call in workload.calls:
            self._add_call(call)
        alternatives = Alternatives(workload, rules)
        self.stop_reason = alternatives.stop_reason
        self.equal = self._add_alternatives(alternatives)
        self.equal += self._add_alternatives(IndexedAlternatives(workload))
        outputs = [self.numbers[tensor] for tensor in workload.output_ids.values()]
        found = relaid(Terms(self.origins, workload, outputs), layout_rules)
        self.stop_reason = self.stop_reason if found.is_complete else "node_limit"
        self.equal += found.equal
        self.statements.equate(self.equal)
        for number, origin in enumerate(self.origins):
            if origin.kernel and not origin.fixed and not origin.kernel.is_view(*origin.specs):
                fixed = tuple(self.origins[operand].fixed for operand in origin.operands)
                self.statements.add(number, origin, fixed, tiled=number not in found.superseded)

    def runs(self, origin: Origin) -> Runs | None:
        """Return a tensor's runs, if it is a rearrangement that could be a view."""
        return runs_from(origin, self.origins, self.workload)

    def _add_alternatives(self, found: Alternatives | IndexedAlternatives) -> list[tuple[int, int]]:
        numbers: list[int] = []
        for node in found.nodes:
            if node.kernel is None:
                numbers.append(self.numbers[node.tensor])
                continue
            operands = tuple(numbers[each] for each in node.operands)
            specs = tuple(found.nodes[each].spec for each in node.operands)
            label = self.origins[numbers[node.root]].label
            numbers.append(self._apply(node.kernel, operands, specs, label, node.rule))
        return [(numbers[a], numbers[b]) for a, b in found.equal if numbers[a] != numbers[b]]

    def _add(self, origin: Origin) -> int:
        self.origins.append(origin)
        return len(self.origins) - 1

    def _read(self, selection: Selection, label: str) -> int:
        whole = self.workload.graph.tensors[selection.tensor]
        number = self.numbers[selection.tensor]
        if selection.range == whole.range:
            return number
        box = Slice.of(selection.range, whole.range)
        return self._apply(box, (number,), (self.workload.spec(whole.id),), label)

    def _add_call(self, call: Call) -> None:
        label = call.operation.label
        if self.workload.is_fixed(call) and not call.kernel.is_view(*call.specs):
            for key in (write.tensor for write in call.results):
                self.numbers[key] = self._add(Origin(self.workload.spec(key), label, True, key))
            return
        reads = [
            (self._read(read, label), spec)
            for read, spec in zip(call.operands, call.specs, strict=True)
        ]
        results: list[tuple[int, Spec]] = []
        for stage, own in share_operands(call.kernel, reads):
            operands, specs = zip(*results, *own, strict=True)
            kernels = stage.slices(specs[0]) if isinstance(stage, Split) else [stage]
            results = [
                (self._apply(k, operands, specs, label), k.infer(*specs)[0]) for k in kernels
            ]
        for write, (number, _) in zip(call.results, results, strict=True):
            self.numbers[write.tensor] = number

    def _apply(
        self,
        kernel: Kernel,
        operands: tuple[int, ...],
        specs: tuple[Spec, ...],
        label: str,
        rule: str = "",
    ) -> int:
        if kernel.is_view(*specs):
            return operands[0]
        fixed = all(self.origins[operand].fixed for operand in operands)
        spec = kernel.infer(*specs)[0]
        return self._add(Origin(spec, label, fixed, "", kernel, operands, specs, rule))
