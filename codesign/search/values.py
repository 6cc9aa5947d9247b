"""The e-graph's value classes as a graph of choices, in an order that depends only on content."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.files import digest
from codesign.hardware.sums import scaled_bits_needed
from codesign.ir.conversions import Link, conversions
from codesign.ir.kernels.arithmetic import Bias, Matmul
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import share_operands, stages_of
from codesign.ir.kernels.layout import Concat, Gather, Slice, Transpose
from codesign.ir.kernels.quantized import Lookup, ScaledSum
from codesign.ir.kernels.windows import Conv
from codesign.ir.runs import REARRANGING, Runs, runs_of
from codesign.rewrites.origins import Constants, Origin
from codesign.rewrites.saturate import ClassId, EGraph, ENode
from codesign.rewrites.statements import is_pointwise, is_stage
from codesign.schedule.allocation import bytes_needed
from codesign.schedule.pipeline import PipelineJob
from codesign.search.estimate import OFF_CHIP
from codesign.search.pipelines import PipelineCalls
from codesign.search.terms import KernelClass, Kernels


class Option(NamedTuple):
    """One way to compute a value.

    Each operand is a tuple of values: several where a merge puts constants side by side, with
    the `widths` that they and the results have. With no `call`, it is the `part`, by first column,
    of a merged product, or else a tensor that the workload is given.
    """

    call: KernelClass | None
    operands: tuple[tuple["Value", ...], ...] = ()
    widths: tuple[int, ...] = ()
    part: int | None = None
    rewrites: tuple[str, ...] = ()
    runs: Runs | None = None  # if it is a rearrangement that could be a view
    is_own_stage: bool = False  # of a layer pipeline

    @property
    def children(self) -> list["Value"]:
        return [value for operand in self.operands for value in operand]

    @property
    def key(self) -> str:
        call = self.call.key if self.call else ""
        return digest(call, repr((self.widths, self.part)), *(child.key for child in self.children))


@dataclass(eq=False)
class Value:
    """A class of equal tensors, with each way to compute it."""

    key: str
    origin: Origin | None  # None for a value that only a rewrite has
    fixed: bool
    options: list[Option] = field(default_factory=list)
    only_biased: bool = False  # a product that nothing reads but its bias
    conversion: Kernel | None = None  # by which the host converts an input or an output
    follower: "Value | None" = None  # what is made from it, if nothing else needs it
    read_once: bool = False  # only elementwise work reads it, which loads nothing twice
    bytes_needed: int = 0  # of a bank, to stay on chip, where that is more than its size

    @property
    def given(self) -> bool:
        return self.origin is not None and self.origin.kernel is None


class ValueGraph:
    """The value classes of an e-graph.

    `order` has every value that an output may need, each after all that it may need.
    """

    def __init__(self, egraph: EGraph, *, calibrates: bool = False) -> None:
        """With `calibrates`, sums are bounded even where their constants have yet to be made."""
        self.source = source = egraph.source
        self.kernels = Kernels(egraph)
        self._egraph = egraph
        self._opaque = cache(KernelClass)
        self._values: dict[ClassId, Value] = {}
        classes = {
            number: eclass
            for eclass in egraph.classes
            if eclass.sort == "Value"
            for (number,) in egraph.nodes(eclass, "Tensor")
        }
        self._numbered: list[Value] = []
        for number, origin in enumerate(source.origins):
            value = Value(f"{number:09}", origin, origin.fixed)
            if number in classes:  # tensors that are computed alike have become one class
                value = self._values.setdefault(classes[number], value)
            self._numbered.append(value)
        for eclass, value in list(self._values.items()):
            value.options = self._options(eclass)
        for value in dict.fromkeys(self._numbered):
            value.options = value.options or [self._original(value.origin)]
        if source.equal:
            self._admit_alternatives()
        self._mark_bytes_needed(self._readers(rewritten=False))
        self._mark_readers(self._readers(rewritten=True))
        self._mark_views()
        self.outputs = {
            name: self._numbered[source.numbers[tensor]]
            for name, tensor in source.workload.output_ids.items()
        }
        self._mark_conversions()
        self.order = _conversions_outermost(_postorder(self._heads_together()))
        self._mark_scaled_bits(Constants(source.origins, source.workload, deferred=calibrates))
        self.pipelines = PipelineCalls(source.workload)
        for value in (value for value in self.order if not value.fixed):
            value.options += [
                option._replace(call=twin)
                for option in value.options
                if option.call
                for twin in self.pipelines.of(option.call, _constant_weights(option))
            ]

    @property
    def pipeline_jobs(self) -> list[PipelineJob]:
        calls = (option.call for value in self.order for option in value.options)
        return list(
            dict.fromkeys(call.pipeline_job for call in calls if call and call.pipeline_job)
        )

    def label(self, value: Value, option: Option) -> str:
        """Return an operation's name: that of its first stage, and of a residual sum too."""
        first = value
        for _ in stages_of(option.call.kernel)[1:] if option.call else ():
            operands = (self._numbered[n] for n in (first.origin.operands if first.origin else ()))
            first = next((each for each in operands if each not in option.children), first)
        ends = (first, value) if "fuse-residual" in option.rewrites else (first,)
        return "+".join(each.origin.label for each in ends if each.origin)

    def _admit_alternatives(self) -> None:
        """Give a class of several origins each of them as an option, unless that closes a cycle."""
        origins, made = self.source.origins, dict[tuple[object, ...], str]()
        for number in sorted({number for pair in self.source.equal for number in pair}):
            value, option = self._numbered[number], self._original(origins[number])
            if option.call and not any(_is_same_call(option, other) for other in value.options):
                value.options.append(option)
        for value, origin in zip(self._numbered, origins, strict=True):
            made.setdefault(_head(self._original(origin)), origin.rule)
            if value.origin is origin and (value.given or value.fixed):
                value.options = [self._original(origin)]
        values = list(dict.fromkeys([*self._numbered, *self._values.values()]))
        for value in values:
            value.options = [
                each._replace(rewrites=(rule, *each.rewrites))
                if (rule := made.get(_head(each)))
                else each
                for each in value.options
            ]
        _drop_cycles(values)

    def _original(self, origin: Origin | None) -> Option:
        assert origin is not None
        operands = tuple((self._numbered[number],) for number in origin.operands)
        return Option(
            self._opaque(origin.kernel, origin.specs) if origin.kernel else None, operands
        )

    def _readers(self, *, rewritten: bool) -> dict[int, list[int]]:
        readers = defaultdict(list)
        for number, origin in enumerate(self.source.origins):
            for operand in set(origin.operands) if rewritten or not origin.rule else ():
                readers[operand].append(number)
        return readers

    def _mark_readers(self, readers: dict[int, list[int]]) -> None:
        origins, source = self.source.origins, self.source
        outputs = {self._numbered[source.numbers[t]] for t in source.workload.output_ids.values()}
        read_by = defaultdict[Value, list[int]](list)
        for number, own in readers.items():
            read_by[self._numbered[number]] += own
        for value, own in read_by.items():
            assert value.origin is not None
            reader, *others = map(origins.__getitem__, own)
            value.follower = None if others or value in outputs else self._numbered[own[0]]
            value.read_once = all(is_stage(each.kernel) for each in (reader, *others))
            value.only_biased = (
                isinstance(value.origin.kernel, Matmul | Conv)
                and isinstance(reader.kernel, Bias)
                and origins[reader.operands[1]].fixed
                and reader.specs[0].cols == value.origin.spec.cols
                and value.follower is not None
            )

    def _mark_views(self) -> None:
        """Give each option that could be a view its runs, and say what it takes to stay on chip.

        A slice is read where its operand lies, and a concatenation where its parts are written.
        Any other view is put together by loads.
        """
        for value in dict.fromkeys(each for each in self._numbered if not each.fixed):
            value.options = [each._replace(runs=self._runs(each)) for each in value.options]
            if not (first := value.origin) or not self.source.runs(first):
                continue
            parts = [self._numbered[number] for number in first.operands]
            is_made = not any(part.fixed or part.given for part in parts)
            if isinstance(first.kernel, Concat) and is_made:
                for part in parts:
                    part.bytes_needed = max(part.bytes_needed, first.spec.bytes)
            elif isinstance(first.kernel, Slice) and is_made:
                value.bytes_needed = max(parts[0].bytes_needed, first.specs[0].bytes)
            elif all(each.runs and not (each.call and each.call.job) for each in value.options):
                value.bytes_needed = OFF_CHIP

    def _runs(self, option: Option) -> Runs | None:
        if not (call := option.call) or not isinstance(call.kernel, REARRANGING):
            return None
        # Every product has such a transposition, whose runs are single elements and far too many.
        if "swap-operands" in option.rewrites:
            return None
        indices, workload = option.children[-1].origin, self.source.workload
        if isinstance(call.kernel, Gather) and indices and indices.fixed and indices.tensor:
            return runs_of(call.kernel, call.specs, workload.folded[indices.tensor])
        return runs_of(call.kernel, call.specs)

    def _heads_together(self) -> list[Value]:
        """Return the outputs, with those that branch off from one tensor next to each other."""
        origins, readers = self.source.origins, self._readers(rewritten=False)
        branches = dict[int, list[Value]]()
        for name, tensor in self.source.workload.output_ids.items():
            number = self.source.numbers[tensor]
            while origins[number].operands and len(readers[number]) < 2:
                number = origins[number].operands[0]
            branches.setdefault(number, []).append(self.outputs[name])
        return [value for own in branches.values() for value in own]

    def _mark_scaled_bits(self, constants: Constants) -> None:
        """Give each product a call that says how many bits of its sums must be scaled."""
        with_bits = cache(lambda call, bits: replace(call, scaled_bits=bits))

        def marked(option: Option) -> Option:
            def value_of(position: int) -> Array | None:
                pieces = [constants.of(piece.origin) for piece in option.operands[position]]
                if len(pieces) == 1 or any(piece is None for piece in pieces):
                    return pieces[0] if len(pieces) == 1 else None
                widths = zip(pieces, option.widths, strict=True)
                return np.hstack(
                    [np.reshape(piece, (-1, width)) for piece, width in widths if piece is not None]
                )

            if not (option.call and option.call.job):
                return option
            bits = scaled_bits_needed(option.call.job, value_of)
            return option._replace(call=with_bits(option.call, bits)) if bits < 32 else option

        for value in (value for value in self.order if not value.fixed):
            value.options = list(map(marked, value.options))

    def _mark_conversions(self) -> None:
        origins, source = self.source.origins, self.source
        links = [
            Link(o.kernel, [n for n in o.operands if not origins[n].fixed], number, o.spec.dtype)
            for number, o in enumerate(origins)
            if o.kernel and not o.fixed and not o.rule
        ]
        outputs = {source.numbers[tensor] for tensor in source.workload.output_ids.values()}
        for number in conversions(links, outputs):
            self._numbered[number].conversion = origins[number].kernel

    def _mark_bytes_needed(self, readers: dict[int, list[int]]) -> None:
        origins = self.source.origins
        computed = {
            n: own for n, own in readers.items() if origins[n].kernel and not origins[n].fixed
        }
        if all(own[0] == own[-1] for own in computed.values()):
            return  # nothing waits; and only computing a sparse result would tell its size
        needs = bytes_needed([origin.spec for origin in origins], computed)
        for value, origin, needed in zip(self._numbered, origins, needs, strict=True):
            if needed > origin.spec.bytes:
                value.bytes_needed = max(value.bytes_needed, needed)

    def _value(self, eclass: ClassId) -> Value:
        if eclass not in self._values:
            options = self._options(eclass)
            fixed = all(child.fixed for child in options[0].children)
            self._values[eclass] = Value(options[0].key, None, fixed, options)
        return self._values[eclass]

    def _options(self, eclass: ClassId) -> list[Option]:
        options = [self._option(n) for n in self._egraph.classes[eclass] if n.op != "Tensor"]
        return sorted(options, key=lambda option: option.key)

    def _option(self, node: ENode) -> Option:
        if node.op == "OwnStage":
            return self._original(self.source.origins[node.args[0]])._replace(is_own_stage=True)
        if node.op == "Part":
            return Option(None, ((self._value(node.args[2]),),), part=node.args[0])
        kernel, operands = node.args
        call, (values, widths) = self.kernels.read(kernel), self._operands(operands)
        # Only swapping makes a transposition that the e-graph holds.
        made_by = self._made_by(call.core, operands) if call.core else ["swap-operands"]
        if isinstance(stages_of(call.kernel)[0], Matmul):  # a filter may have this very box
            made_by = [rule for rule in made_by if rule != "im2col"]
        made_by += dict.fromkeys(map(_fusing_rule, stages_of(call.kernel)[1:]))
        return Option(call, values, widths, rewrites=(*made_by, *["merge-pair"] * bool(widths)))

    def _made_by(self, core: ClassId, operands: ClassId) -> list[str]:
        while joined := self._egraph.nodes(operands, "Join"):
            operands = joined[0][0]
        return sorted(self._egraph.derived.get((core, operands), ()))

    def _operands(self, eclass: ClassId) -> tuple[tuple[tuple[Value, ...], ...], tuple[int, ...]]:
        [(op, args)] = self._egraph.classes[eclass]
        if op == "Join":
            return self._operands(args[0])[0] + self._operands(args[1])[0], ()
        if op == "Beside":
            (left, widths), (right, _) = self._operands(args[0]), self._operands(args[2])
            beside = (a + b for a, b in zip(left[1:], right[1:], strict=True))
            return (left[0], *beside), (*(widths or (args[1],)), args[3])
        return tuple((self._value(value),) for value in args), ()


def _fusing_rule(stage: Kernel) -> str:
    """Return the name of the rule that joins a stage to those before it."""
    if isinstance(stage, ScaledSum):
        return "fuse-residual"
    return "fuse-table" if isinstance(stage, Lookup) else "fuse-epilogue"


def _constant_weights(option: Option) -> str | None:
    """Return the tensor that is a layer's weights, if all its operands but the first are fixed."""
    if option.widths or len(option.operands) < 2 or not all(v.fixed for v in option.children[1:]):
        return None
    origin = option.operands[1][0].origin
    return origin.tensor if origin else None


def _head(option: Option) -> tuple[object, ...]:
    """Return an option's first stage, with that stage's operands."""
    if option.call is None:
        return ()
    stage, operands = next(share_operands(option.call.kernel, option.operands))
    # The e-graph has its own spelling of a pointwise convolution, and of a transposition.
    if isinstance(stage, Conv) and is_pointwise(stage, option.call.specs[1]):
        return stage.product, *operands
    return Transpose if isinstance(stage, Transpose) else stage, *operands


def _is_same_call(one: Option, other: Option) -> bool:
    kernels = [each.call.kernel for each in (one, other) if each.call]
    return kernels[:1] == kernels[1:] and one.operands == other.operands


def _postorder(roots: list[Value]) -> list[Value]:
    """Return the values depth first, so that one branch ends before the next and few are live."""
    order: dict[Value, None] = {}
    entered: set[Value] = set()
    stack = roots[::-1]
    while stack:
        value = stack[-1]
        if value in entered:
            order.setdefault(stack.pop())
            continue
        entered.add(value)
        children = {child for option in value.options for child in option.children} - entered
        # The workload's own tensors go first, in its order; what rewrites made of them follows.
        stack += sorted(children, key=lambda c: (c.origin is None, c.key), reverse=True)
    return list(order)


def _conversions_outermost(order: list[Value]) -> list[Value]:
    """Return the order with the conversions of inputs first and those of outputs last, so that none
    interrupts the accelerator."""
    first, needed, last = set[Value](), set[Value](), set[Value]()
    for value in order:
        children = (child for option in value.options for child in option.children)
        if value.fixed or value.given or (value.conversion and first.issuperset(children)):
            first.add(value)
    for value in reversed(order):
        if value.conversion and value not in needed and value not in first:
            last.add(value)
        else:
            needed.update(child for option in value.options for child in option.children)
    early = _postorder([value for value in order if value.conversion and value in first])
    middle = (value for value in order if value not in last)
    return [*dict.fromkeys([*early, *middle]), *(value for value in order if value in last)]


def _drop_cycles(values: Sequence[Value]) -> None:
    """Remove the options by which a value would be computed from itself.

    Values that need each other are ranked as they become computable, and each keeps the options
    that use only earlier ones.
    """
    import networkx

    number = {value: position for position, value in enumerate(values)}
    edges = [(number[v], number[c]) for v in values for each in v.options for c in each.children]
    for members in networkx.strongly_connected_components(networkx.DiGraph(edges)):
        waiting = dict.fromkeys(values[position] for position in sorted(members))
        while waiting:
            for value in waiting:
                if usable := [
                    each for each in value.options if waiting.keys().isdisjoint(each.children)
                ]:
                    break
            assert usable, "the workload's own operations have no cycle"
            value.options = usable
            del waiting[value]
