"""Lowering a workload to the form that the search takes: the bodies of its templates and networks
in place of them, and every tensor written whole."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from codesign.base.errors import located
from codesign.ir import loom
from codesign.ir.draft import Draft
from codesign.ir.folding import Call
from codesign.ir.geometry import Range
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.constants import Literal
from codesign.ir.kernels.functions import Select
from codesign.ir.kernels.layout import Broadcast, Concat, Pad, Slice
from codesign.ir.kernels.network import Network
from codesign.ir.kernels.templated import Templated, inlined
from codesign.ir.loom import Selection
from codesign.ir.ports import is_port
from codesign.ir.workload import Workload

_LARGEST_STORED = 2**16  # elements of a literal


def expanded(workload: Workload) -> Workload:
    """Return the workload in that form, which is the workload itself if it has it already."""
    has_ports = any(map(is_port, workload.graph.operations.values()))
    if all(_is_plain(workload, call) for call in workload.calls) and not has_ports:
        return workload
    expander = _Expander(workload)
    for call in workload.calls:
        with located(f"{workload.name}: {call.operation.name}"):
            expander.add(call)
    for name, box in workload.output_boxes.items():
        expander.draft.output(name, expander.read(box))
    return expander.draft.finish_pruned(workload.name)


def _is_plain(workload: Workload, call: Call) -> bool:
    kernel = call.kernel
    composite = isinstance(kernel, Templated) and (kernel.MEANING.bodies or len(call.results) > 1)
    return not (composite or isinstance(kernel, Network)) and workload.writes_whole(call)


class _Expander:
    def __init__(self, workload: Workload) -> None:
        self._graph, self.draft = workload.graph, Draft(workload.parent)
        self._pieces = defaultdict[str, list[tuple[Range, str]]](list)
        for name, box in workload.input_boxes.items():
            new = self.draft.input(name, workload.inputs[name], workload.defaults.get(box.tensor))
            self._pieces[box.tensor].append((box.range, new))
        has_network = any(isinstance(call.kernel, Network) for call in workload.calls)
        for key in (*workload.constants, *workload.inherited):
            tensor = self._graph.tensors[key]
            stored = tensor.tags[loom.CONSTANT]["key"]
            # A mapping's constants are known by their keys. It makes no new ones to clash with.
            own_key = stored if workload.parent and has_network else None
            new = (
                self.draft.constant(workload.constants[key], tensor.label, own_key)
                if key in workload.constants
                else self.draft.inherit(stored, tensor.label)
            )
            self._pieces[key].append((tensor.range, new))

    def add(self, call: Call) -> None:
        self.draft.label = call.operation.label or call.operation.kernel
        operands = list(map(self.read, call.operands))
        results = inlined(call.kernel, operands, self.draft.specs.__getitem__, self._apply)
        for write, result in zip(call.results, results, strict=True):
            self._pieces[write.tensor].append((write.range, result))

    def _apply(self, kernel: Kernel, operands: Sequence[str]) -> list[str]:
        if isinstance(kernel, Network):
            values = kernel.values(
                operands, lambda n, own: self.draft.apply(n.kernel, own, n.name)[0]
            )
            return values[-1:]
        if isinstance(kernel, Literal) and kernel.infer()[0].size <= _LARGEST_STORED:
            return [self.draft.constant(kernel.evaluate()[0])]
        return self.draft.apply(kernel, operands, self.draft.label)

    def read(self, selection: Selection) -> str:
        box = selection.range
        met = [(at.clipped(box), at, new) for at, new in self._pieces[selection.tensor]]
        parts = sorted(
            ((part, self._cut(new, at, part)) for part, at, new in met if part.size),
            key=lambda pair: pair[0].start,
        )
        if len(parts) == 1 and parts[0][0] == box:
            return parts[0][1]
        for axis in range(box.rank):
            edges = pairwise([*(part.start[axis] for part, _ in parts), box.end[axis]])
            in_a_row = [box.along(axis, *ends) for ends in edges] == [part for part, _ in parts]
            if parts and in_a_row and parts[0][0].start == box.start:
                return self.draft.op(Concat(axis), *(new for _, new in parts))
        whole = self._filled(0, self._graph.tensors[selection.tensor].dtype, box)
        for part, new in parts:
            mask = self._padded(self._filled(1, "uint8", part), part, box)
            whole = self.draft.op(Select(), mask, self._padded(new, part, box), whole)
        return whole

    def _cut(self, tensor: str, at: Range, part: Range) -> str:
        return tensor if part == at else self.draft.op(Slice.of(part, at), tensor)

    def _filled(self, value: int, dtype: str, box: Range) -> str:
        return self.draft.op(Broadcast(box.shape), self.draft.constant(np.array(value, dtype)))

    def _padded(self, tensor: str, part: Range, box: Range) -> str:
        before, after = Range(box.start, part.start).shape, Range(part.end, box.end).shape
        return self.draft.op(Pad(before, after), tensor)
