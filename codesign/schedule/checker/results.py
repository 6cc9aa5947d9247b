"""An operation's stages, its epilogue, and the elements that have been written of its results."""

from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.dtypes import Spec, item_bytes, limits
from codesign.ir.fixed_point import ROUNDINGS
from codesign.ir.folding import Call
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Split
from codesign.ir.kernels.quantized import Lookup, ScaledAdd, ScaledSum
from codesign.ir.kernels.windows import Pool
from codesign.schedule.checker.claims import need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.memories import Memories, bytes_at
from codesign.schedule.checker.windows import Picture, check_matrix, need_fields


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
            self._settled(Stage(kernel, [tensor for tensor, _ in own], [spec for _, spec in own]))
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

    def _settled(self, stage: Stage) -> Stage:
        """A sum whose scales are a constant has them in its instructions."""
        if not isinstance(stage.kernel, WeightedAdd):
            return stage
        scales = self._memories.value(self._memories.owner(stage.tensors[-1]))
        return stage._replace(kernel=stage.kernel.given(scales.reshape(stage.specs[-1].shape)))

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
        if isinstance(head, Pool) and head.mode == "average":
            self._check_means(event, unit, lanes)
        else:
            need_fields(event, counts_padding=0)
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
        else:  # a table's bytes pass as they are, and a narrow sum wraps when it is stored
            kind = "int32" if isinstance(head, Add | Bias) else self.results[0].dtype
            low, high = limits("uint8" if isinstance(head, Lookup) else kind)
            need_fields(event, low=low, high=high)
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
            right = isinstance(head, ScaledAdd) and np.all(table == head.scale)
            need(right, "it reads other values than its scale")
        elif not (isinstance(head, Pool) and head.mode == "average"):
            need(np.all(table[:, 0] == 1 << table[:, 1]), "it scales a result that has no scale")
            need_fields(event, zero_point=0)

    def _check_means(self, event: Event, unit: str, lanes: int) -> None:
        """The taps that fall in padding pick the scale: one over the others, rounded up."""
        picture, fields = self.picture, event.fields
        down, across = (
            np.unique(picture.inputs(axis, np.arange(outputs), np.arange(taps))[1].sum(axis=1))
            for axis, (outputs, taps) in enumerate(zip(picture.outputs, picture.taps, strict=True))
        )
        need_fields(event, rounding=ROUNDINGS.index("away"), zero_point=0, per_channel=0)
        for count in np.unique(np.outer(down, across)).tolist():
            missed = (picture.taps[0] * picture.taps[1] - count) * fields["counts_padding"]
            where = bytes_at(fields["scale"] + 8 * (missed * lanes + np.arange(lanes)), 8)
            tags = self._memories.banks[f"{unit}_scales"][0].read(where, event)
            pairs = self._memories.constants(tags, "its scales").view("<i4").tolist()
            right = (30 <= shift <= 62 and by == -(-(2**shift) // count) for by, shift in pairs)
            need(all(right), f"its scale is not that of a mean of {count}")

    def check_sides(self, event: Event, kernel: ScaledSum) -> None:
        if isinstance(kernel, ScaledAdd):
            for side, (multiplier, shift) in zip(
                "xy", (kernel.x_scale, kernel.y_scale), strict=True
            ):
                need_fields(event, **{f"{side}_multiplier": multiplier, f"{side}_shift": shift})

    def flat(self, spec: Spec) -> Spec:
        """A second operand, as rows of the result's width."""
        return Spec((spec.size // self.cols, self.cols), spec.dtype)
