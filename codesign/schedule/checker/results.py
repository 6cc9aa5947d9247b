"""An operation of the graph, with the elements of its results that have been written so far."""

from typing import NamedTuple

import numpy as np

from codesign.hardware.memory import ACTIVATIONS
from codesign.ir.dtypes import Spec, item_bytes
from codesign.ir.folding import Call
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Split
from codesign.schedule.checker.claims import need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.memories import Memories, bytes_at
from codesign.schedule.checker.windows import Sliding, lattice


class Stage(NamedTuple):
    """One kernel of a fused operation, with all its operands but the running result."""

    kernel: Kernel
    tensors: list[str]
    specs: list[Spec]


class Operation:
    """Its results lie side by side, as one matrix of `rows` by `cols` elements of `size` bytes."""

    def __init__(self, call: Call, memories: Memories) -> None:
        self.call, self._memories = call, memories
        reads = [(read.tensor, spec) for read, spec in zip(call.operands, call.specs, strict=True)]
        self.head, *self.later = (
            self._settled(Stage(kernel, [tensor for tensor, _ in own], [spec for _, spec in own]))
            for kernel, own in share_operands(call.kernel, reads)
            if not isinstance(kernel, Split)
        )
        self.results = call.kernel.infer(*call.specs)
        self.window = Sliding.of(self.head.kernel, self.head.specs)
        self.rows, self.cols = self.results[0].rows, sum(spec.cols for spec in self.results)
        self._written = np.zeros((self.rows, self.cols), bool)
        size = self.size = item_bytes(self.results[0].dtype)
        # For each column: the home of its first element, and the bytes from one row to the next.
        homes = [memories.home(w.tensor) for w in call.results]
        widths = [s.cols for s in self.results]
        self._homes = np.concatenate(
            [lattice(h, (n, size)) for h, n in zip(homes, widths, strict=True)]
        )
        self._pitches = np.repeat(widths, widths) * size

    def _settled(self, stage: Stage) -> Stage:
        """Return the stage with the values of a sum's scales, which its instructions must hold."""
        if not isinstance(stage.kernel, WeightedAdd):
            return stage
        scales = self._memories.value(stage.tensors[-1])
        return stage._replace(kernel=stage.kernel.given(scales.reshape(stage.specs[-1].shape)))

    @property
    def is_done(self) -> bool:
        return bool(self._written.all())

    def stage(self, *kinds: type[Kernel]) -> Stage | None:
        """Return its one stage of those kinds, if it has one."""
        found = [each for each in (self.head, *self.later) if isinstance(each.kernel, kinds)]
        need(len(found) <= 1, "an atom cannot do its stages")
        return next(iter(found), None)

    def need_within(self, rows: range, cols: range) -> None:
        for part, whole in ((rows, self.rows), (cols, self.cols)):
            inside = 0 <= part.start < part.stop <= whole and part.step == 1
            need(inside, "its block lies outside the result")

    def write(self, event: Event, rows: range, cols: range) -> None:
        """Tag the bytes that the instruction writes as the block's elements, in their order."""
        m, n, stride = (event.fields[name] for name in ("m", "n", "out_stride"))
        block = np.s_[rows.start : rows.stop, cols.start : cols.stop]
        need(m * n == len(rows) * len(cols), "it has another size than its block")
        need(m == 1 or stride >= n * self.size, "its rows overlap")
        need(not self._written[block].any(), "it computes elements a second time")
        self._written[block] = True
        addresses = lattice(event.fields["out"], (m, stride), (n * self.size, 1))
        homes = self._homes[block[1]] + np.array(rows)[:, None] * self._pitches[block[1]]
        bank = self._memories.banks[ACTIVATIONS][event.fields["out_bank"]]
        bank.write(addresses, bytes_at(homes, self.size), event)

    def flat(self, spec: Spec) -> Spec:
        """Return a second operand's spec as rows of the result's width."""
        return Spec((spec.size // self.cols, self.cols), spec.dtype)
