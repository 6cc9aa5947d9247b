"""A workload as facts for the e-graph."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from codesign.base.errors import InputError
from codesign.ir.dtypes import Spec
from codesign.ir.geometry import Range
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Slice, Split
from codesign.ir.loom import Selection
from codesign.ir.workload import Call, Workload

# The order of an epilogue. A product has rank 1, so a sum of two tensors only starts a chain.
_RANKS: dict[type[Kernel], int] = {Add: 1, Bias: 2, Requantize: 3, Clamp: 4, Relu: 4}


@dataclass(frozen=True)
class Stage:
    """An elementwise kernel, and the axes ("m", "n") that each of its other operands has."""

    kernel: Kernel
    extras: tuple[str, ...]


@dataclass(frozen=True)
class Origin:
    """Where a numbered tensor comes from: a tensor of the workload, or a kernel on others."""

    spec: Spec
    label: str
    fixed: bool
    tensor: str = ""
    kernel: Kernel | None = None
    operands: tuple[int, ...] = ()
    specs: tuple[Spec, ...] = ()
    rewritable: bool = False  # the e-graph holds its kernel; other kernels stay opaque


class Source:
    """Numbers the workload's tensors. Views share their operand's number."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.origins: list[Origin] = []
        self.stages: list[Stage] = []
        self.facts: defaultdict[str, list[tuple[int | str, ...]]] = defaultdict(list)
        self._weights: defaultdict[int, list[int]] = defaultdict(list)
        self.numbers = {
            key: self._add(Origin(workload.spec(key), tensor.label, key in workload.fixed, key))
            for key, tensor in workload.graph.tensors.items()
            if key in workload.constants or key in workload.input_ids.values()
        }
        for call in workload.calls:
            self._add_call(call)
        for weights in self._weights.values():
            self.facts["next-weight"] += pairwise(sorted(set(weights)))

    def _add(self, origin: Origin) -> int:
        self.origins.append(origin)
        return len(self.origins) - 1

    def _read(self, selection: Selection, label: str) -> int:
        whole = self.workload.graph.tensors[selection.tensor]
        number = self.numbers[selection.tensor]
        if selection.range == whole.range:
            return number
        cuts = selection.range.slices(whole.range)
        box = Slice(tuple(cut.start for cut in cuts), tuple(cut.stop for cut in cuts))
        return self._apply(box, (number,), (self.workload.spec(whole.id),), label)

    def _add_call(self, call: Call) -> None:
        label = call.operation.label
        if not self.workload.writes_whole(call):
            raise InputError(
                f"{self.workload.name}: {call.operation.name} writes part of a tensor; "
                "only operations that write whole tensors can be scheduled"
            )
        reads = [
            (self._read(read, label), spec)
            for read, spec in zip(call.operands, call.specs, strict=True)
        ]
        results: list[tuple[int, Spec]] = []
        for stage, own in share_operands(call.kernel, reads):
            operands, specs = zip(*results, *own, strict=True)
            kernels = _slices(stage, specs[0]) if isinstance(stage, Split) else [stage]
            results = [
                (self._apply(k, operands, specs, label), k.infer(*specs)[0]) for k in kernels
            ]
        for write, (number, _) in zip(call.results, results, strict=True):
            self.numbers[write.tensor] = number

    def _apply(
        self, kernel: Kernel, operands: tuple[int, ...], specs: tuple[Spec, ...], label: str
    ) -> int:
        if kernel.is_view(*specs):
            return operands[0]
        [spec] = kernel.infer(*specs)
        fixed = all(self.origins[operand].fixed for operand in operands)
        rewritable = not fixed and self._state(len(self.origins), kernel, operands, specs)
        return self._add(Origin(spec, label, fixed, "", kernel, operands, specs, rewritable))

    def _state(
        self, number: int, kernel: Kernel, operands: tuple[int, ...], specs: tuple[Spec, ...]
    ) -> bool:
        """Add the facts that give the e-graph this operation, if it has terms for it."""
        x = specs[0]
        if isinstance(kernel, Matmul):
            w = specs[1]
            types = x.dtype, int(kernel.x_zero_point), w.dtype, int(kernel.w_zero_point)
            self.facts["product-op"].append((number, *operands, x.rows, x.cols, w.cols, *types))
            if self.origins[operands[1]].fixed:
                self._weights[operands[0]].append(operands[1])
            return True
        if type(kernel) not in _RANKS:
            return False
        if isinstance(kernel, Add) and not x.size == specs[1].size == kernel.infer(*specs)[0].size:
            if specs[1] != Spec(x.shape[-1:], x.dtype):
                return False
            kernel = Bias()
        if isinstance(kernel, Bias) and not self.origins[operands[1]].fixed:
            return False
        extras = ("mn" if isinstance(kernel, Add) else "n" * len(spec.shape) for spec in specs[1:])
        stage = self._stage_number(Stage(kernel, tuple(extras)))
        self.facts["stage-op"].append((number, operands[0], x.rows, x.cols, x.dtype, stage))
        relation = ("extra-none", "extra-one", "extra-two")[len(operands) - 1]
        self.facts[relation].append((number, *operands[1:]))
        return True

    def _stage_number(self, stage: Stage) -> int:
        if stage not in self.stages:
            self.facts["stage-rank"].append((len(self.stages), _RANKS[type(stage.kernel)]))
            if all(axes == "n" for axes in stage.extras):
                self.facts["columnwise"].append((len(self.stages),))
            self.stages.append(stage)
        return self.stages.index(stage)


def _slices(split: Split, whole: Spec) -> list[Kernel]:
    box = Range.of(whole.shape)
    edges = [sum(split.sizes[:count]) for count in range(len(split.sizes) + 1)]
    return [Slice((*box.start[:-1], a), (*box.end[:-1], b)) for a, b in pairwise(edges)]
