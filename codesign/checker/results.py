"""An operation's stages, its epilogue, and the elements that have been written of its results."""

from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.checker.claims import need
from codesign.checker.engines import Event
from codesign.checker.memories import Memories, bytes_at
from codesign.checker.windows import Picture, check_matrix, need_fields
from codesign.ir.dtypes import Spec, item_bytes, limits
from codesign.ir.fixed_point import ROUNDINGS
from codesign.ir.folding import Call
from codesign.ir.kernels.arithmetic import Bias, Clamp, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Split
from codesign.ir.kernels.quantized import ScaledAdd, ScaledSum
from codesign.ir.kernels.windows import Pool


class Stage(NamedTuple):
    """Its operands, but for the running result."""

    kernel: Kernel
    tensors: list[str]
    specs: list[Spec]


class Operation:
    def __init__(self, call: Call, memories: Memories) -> None:
        self.call, self._memories = call, memories
        reads = [(read.tensor, spec) for read, spec in zip(call.operands, call.specs, strict=True)]
        self.head, *self.later = (
            Stage(kernel, [tensor for tensor, _ in own], [spec for _, spec in own])
            for kernel, own in share_operands(call.kernel, reads)
            if not isinstance(kernel, Split)
        )
        self.results = call.kernel.infer(*call.specs)
        self.picture = Picture.of(self.head.kernel, self.head.specs)
        self.rows, self.cols = self.results[0].rows, sum(spec.cols for spec in self.results)
        self._written = np.zeros((self.rows, self.cols), bool)
        size = self.size = item_bytes(self.results[0].dtype)
        homes = [memories.home(write.tensor) for write in call.results]
        self._homes = np.concatenate(
            [h + size * np.arange(s.cols) for h, s in zip(homes, self.results, strict=True)]
        )
        self._pitches = np.repeat(
            [size * s.cols for s in self.results], [s.cols for s in self.results]
        )

    @property
    def is_done(self) -> bool:
        return bool(self._written.all())

    def stage(self, *kinds: type[Kernel]) -> Stage | None:
        found = [each for each in (self.head, *self.later) if isinstance(each.kernel, kinds)]
        need(len(found) <= 1, "an atom cannot do its stages")
        return next(iter(found), None)

    def need_within(self, rows: range, cols: range) -> None:
        inside = (
            0 <= rows.start < rows.stop <= self.rows and 0 <= cols.start < cols.stop <= self.cols
        )
        need(inside and rows.step == cols.step == 1, "its block lies outside the result")

    def write(self, event: Event, rows: range, cols: range) -> None:
        """The instruction's `m` by `n` results are the block's elements, in their order."""
        fields, own = event.fields, np.s_[rows.start : rows.stop, cols.start : cols.stop]
        need(
            fields["m"] * fields["n"] == len(rows) * len(cols), "it has another size than its block"
        )
        need(
            fields["m"] == 1 or fields["out_stride"] >= fields["n"] * self.size, "its rows overlap"
        )
        need(not self._written[own].any(), "it computes elements a second time")
        self._written[own] = True
        addresses = (
            fields["out"]
            + np.arange(fields["m"])[:, None] * fields["out_stride"]
            + np.arange(fields["n"] * self.size)
        )
        homes = self._homes[own[1]] + np.array(rows)[:, None] * self._pitches[own[1]]
        self._memories.banks["activations"][fields["out_bank"]].write(
            addresses, bytes_at(homes, self.size), event
        )

    def check_epilogue(self, event: Event, unit: str, lanes: int, rows: range, cols: range) -> None:
        memories, fields = self._memories, event.fields
        need(
            all(
                isinstance(s.kernel, Bias | Requantize | Clamp | Relu | ScaledSum)
                for s in self.later
            ),
            "an atom cannot do its stages",
        )
        columns = np.resize(np.array(cols), fields["n"])
        bias, scale, clamp = self.stage(Bias), self.stage(Requantize), self.stage(Clamp, Relu)
        need_fields(event, has_bias=bool(bias), wide=self.size == 4, half=self.size == 2)
        if bias:
            tags = memories.banks[f"{unit}_biases"][0].read(
                bytes_at(fields["bias"] + 4 * np.arange(len(columns)), 4), event
            )
            values = memories.value(memories.owner(bias.tensors[-1])).reshape(-1)
            memories.expect_bytes(tags, values[columns].astype("<i4"), "its biases")
        count = len(columns) if fields["per_channel"] else lanes
        tags = memories.banks[f"{unit}_scales"][0].read(
            bytes_at(fields["scale"] + 8 * np.arange(count), 8), event
        )
        self._check_scales(
            event,
            memories.constants(tags, "its scales").view("<i4").astype(np.int64),
            scale,
            columns,
        )
        head = self.head.kernel
        if scale or clamp:
            low, high = limits(self.results[0].dtype)
            bounds = (
                {"low": 0}
                if clamp and isinstance(clamp.kernel, Relu)
                else clamp.kernel.params()
                if clamp
                else {}
            )
            need_fields(event, **{"low": low, "high": high} | bounds)
        elif isinstance(head, ScaledSum):
            need_fields(event, low=head.low, high=head.high)
        residual = next((each for each in self.later if isinstance(each.kernel, ScaledSum)), None)
        need_fields(event, has_residual=bool(residual))
        if residual and isinstance(added := residual.kernel, ScaledSum):
            need(fields["y_bank"] != fields["x_bank"], "its two operands need one port at once")
            check_matrix(
                memories, event, "y", residual.tensors[0], self.flat(residual.specs[0]), rows, cols
            )
            need_fields(event, own_zero_point=added.x_zero_point, y_zero_point=added.y_zero_point)
            need_fields(
                event, sum_zero_point=added.zero_point, sum_low=added.low, sum_high=added.high
            )
            self.check_sides(event, added)

    def _check_scales(
        self, event: Event, table: Array, scale: Stage | None, columns: Array
    ) -> None:
        head = self.head.kernel
        if scale and isinstance(kernel := scale.kernel, Requantize):
            pairs = np.stack(
                [
                    self._memories.value(self._memories.owner(t)).reshape(-1)
                    for t in scale.tensors[-2:]
                ],
                1,
            )
            need(
                event.fields["per_channel"] or len(pairs) == 1,
                "it takes one scale for all channels",
            )
            need(
                np.all(table == (pairs[columns] if len(pairs) > 1 else pairs)),
                "it reads other values than its scales",
            )
            need_fields(
                event, rounding=ROUNDINGS.index(kernel.rounding), zero_point=kernel.zero_point
            )
        elif isinstance(head, ScaledSum):
            need_fields(event, rounding=ROUNDINGS.index("double"), zero_point=head.zero_point)
        elif not (isinstance(head, Pool) and head.mode == "average"):
            need(np.all(table[:, 0] == 1 << table[:, 1]), "it scales a result that has no scale")
            need_fields(event, zero_point=0)

    def check_sides(self, event: Event, kernel: ScaledSum) -> None:
        if isinstance(kernel, ScaledAdd):
            for side, (multiplier, shift) in zip(
                "xy", (kernel.x_scale, kernel.y_scale), strict=True
            ):
                need_fields(event, **{f"{side}_multiplier": multiplier, f"{side}_shift": shift})

    def flat(self, spec: Spec) -> Spec:
        """A second operand, as rows of the result's width."""
        return Spec((spec.size // self.cols, self.cols), spec.dtype)
