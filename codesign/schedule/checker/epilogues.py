"""Comparing an instruction's epilogue with the stages that follow its operation's first.

The gateware adds a bias, scales, adds a zero point and clamps, and may then look the result up in
a table and add a residual. Each stage that the operation has must be set to its values, and each
other must change nothing.
"""

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.hardware.isa import COUNT_BITS
from codesign.hardware.memory import BIASES, LOOKUPS, SCALES
from codesign.ir.dtypes import limits
from codesign.ir.fixed_point import ROUNDINGS
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, FineBias, Relu, Requantize
from codesign.ir.kernels.quantized import TABLE_ENTRIES, Interpolate, Lookup, ScaledAdd, ScaledSum
from codesign.ir.kernels.rows import FixedSoftmax
from codesign.ir.kernels.windows import Pool
from codesign.schedule.checker.claims import need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.memories import Memories, bytes_at
from codesign.schedule.checker.results import Operation
from codesign.schedule.checker.windows import ACROSS, DOWN, check_matrix, lattice, need_fields

_ORDER = Bias, Requantize, Clamp | Relu, Lookup, ScaledSum


class EpilogueChecker:
    """Checks the epilogue of one unit, which finishes `lanes` results a cycle.

    One without scales divides each result but a maximum by its taps that lie in the image.
    """

    def __init__(self, memories: Memories, unit: str, lanes: int, has_scales: bool = True) -> None:
        self._memories, self._unit, self._lanes = memories, unit, lanes
        self._has_scales = has_scales

    def check(self, event: Event, operation: Operation, rows: range, cols: range) -> None:
        """Raise `WrongProgram` unless the instruction finishes that block as the operation does."""
        need(
            not operation.later or not isinstance(operation.head.kernel, FixedSoftmax),
            "an atom cannot do its stages",
        )
        left = iter(_ORDER)  # each stage takes up its own place, and all before it
        in_order = all(any(isinstance(s.kernel, kind) for kind in left) for s in operation.later)
        need(in_order, "an atom cannot do its stages")
        # An atom that takes several pixels as one row has each channel several times.
        channels, bias = np.resize(np.array(cols), event.fields["n"]), operation.stage(Bias)
        need_fields(event, has_bias=bool(bias), wide=operation.size == 4, half=operation.size == 2)
        need_fields(event, fine_bias=bias is not None and isinstance(bias.kernel, FineBias))
        if bias:
            tags = self._entries(event, BIASES, event.fields["bias"], len(channels), 4)
            wanted = self._memories.value(bias.tensors[-1]).reshape(-1)[channels]
            self._memories.expect_bytes(tags, wanted.astype("<i4"), "its biases")
        if not self._has_scales:
            _check_unscaled(operation)
        elif isinstance(head := operation.head.kernel, Pool) and head.mode == "average":
            self._check_means(event, operation)
        else:
            self._check_scales(event, operation, channels)
        low, high = _bounds(operation)
        need_fields(event, low=low, high=high)
        self._check_table(event, operation)
        self._check_residual(event, operation, rows, cols)

    def _entries(self, event: Event, table: str, first: int, count: int, size: int) -> Array:
        """Return the tags of `count` entries of `size` bytes, from a table's address `first`."""
        [bank] = self._memories.banks[f"{self._unit}_{table}"]
        return bank.read(bytes_at(lattice(first, (count, size)), size), event)

    def _scales(self, event: Event, count: int, skipped: int = 0) -> Array:
        """Return a row of (multiplier, shift) for each of `count` scales, after those `skipped`."""
        tags = self._entries(event, SCALES, event.fields["scale"] + 8 * skipped, count, 8)
        return self._memories.constants(tags, "its scales").view("<i4").astype(np.int64)

    def _check_scales(self, event: Event, operation: Operation, channels: Array) -> None:
        per_channel, head = event.fields["per_channel"], operation.head.kernel
        table = self._scales(event, len(channels) if per_channel else self._lanes)
        need_fields(event, counts_padding=0)
        if (stage := operation.stage(Requantize)) and isinstance(
            kernel := stage.kernel, Requantize
        ):
            pairs = np.stack([self._memories.value(t).reshape(-1) for t in stage.tensors[-2:]], 1)
            need(per_channel or len(pairs) == 1, "it takes one scale for all channels")
            wanted = pairs[channels] if len(pairs) > 1 else pairs
            need(np.all(table == wanted), "it reads other values than its scales")
            need_fields(
                event, rounding=ROUNDINGS.index(kernel.rounding), zero_point=kernel.zero_point
            )
        elif isinstance(head, FixedSoftmax):  # its passes find the scale
            need_fields(event, rounding=ROUNDINGS.index("double"), zero_point=limits("int8")[0])
        elif isinstance(head, ScaledSum):
            need_fields(event, rounding=ROUNDINGS.index("double"), zero_point=head.zero_point)
            right = isinstance(head, ScaledAdd) and np.all(table == head.scale)
            need(right, "it reads other values than its scale")
        else:
            multipliers, shifts = table.T
            need(np.all(multipliers == 1 << shifts), "it scales a result that has no scale")
            need_fields(event, zero_point=0)

    def _check_means(self, event: Event, operation: Operation) -> None:
        """Require the right scale for each number of taps that a window can have in the image.

        The taps that fall in padding pick a row of scales, which must be one over the number of the
        others, rounded up.
        """
        window = operation.window
        need(not operation.stage(Requantize), "an atom cannot do its stages")
        need_fields(event, rounding=ROUNDINGS.index("away"), zero_point=0, per_channel=0)

        def taps_in_image(axis: int) -> Array:
            outputs, taps = np.arange(window.outputs[axis]), np.arange(window.taps[axis])
            return np.unique(window.inputs(axis, outputs[:, None], taps)[1].sum(axis=1))

        for count in np.unique(np.outer(taps_in_image(DOWN), taps_in_image(ACROSS))).tolist():
            row = (window.taps[DOWN] * window.taps[ACROSS] - count) * event.fields["counts_padding"]
            for multiplier, shift in self._scales(event, self._lanes, row * self._lanes).tolist():
                right = 30 <= shift <= 62 and multiplier == ceil_div(2**shift, count)
                need(right, f"its scale is not that of a mean of {count}")

    def _check_table(self, event: Event, operation: Operation) -> None:
        stage = next((each for each in operation.later if isinstance(each.kernel, Lookup)), None)
        need_fields(event, has_table=bool(stage))
        if stage:
            first = event.fields["table"] * TABLE_ENTRIES
            tags = self._entries(event, LOOKUPS, first, TABLE_ENTRIES, 1)
            self._memories.expect(tags, stage.tensors[0], np.arange(TABLE_ENTRIES))

    def _check_residual(self, event: Event, operation: Operation, rows: range, cols: range) -> None:
        stage = next((each for each in operation.later if isinstance(each.kernel, ScaledSum)), None)
        need_fields(event, has_residual=bool(stage))
        if stage and isinstance(added := stage.kernel, ScaledSum):
            apart = event.fields["y_bank"] != event.fields["x_bank"]
            need(apart, "its two operands need one port at once")
            spec = operation.flat(stage.specs[0])
            need_fields(event, y_unsigned=spec.dtype == "uint8")
            check_matrix(self._memories, event, "y", stage.tensors[0], spec, rows, cols)
            need_fields(event, own_zero_point=added.x_zero_point, y_zero_point=added.y_zero_point)
            need_fields(
                event, sum_zero_point=added.zero_point, sum_low=added.low, sum_high=added.high
            )
            check_sides(event, added)


def _check_unscaled(operation: Operation) -> None:
    head, taps = operation.head.kernel, int(np.prod(operation.window.taps))
    mode = head.mode if isinstance(head, Pool) else "copy"
    need(mode != "sum" and not operation.stage(Requantize), "it has no scales")
    need(mode == "max" or taps < 2**COUNT_BITS, "it cannot count so many taps")


def check_sides(event: Event, kernel: ScaledSum) -> None:
    """Require the instruction to scale both sides of a sum as the kernel does."""
    if isinstance(kernel, ScaledAdd):
        need_fields(event, x_multiplier=kernel.x_scale[0], x_shift=kernel.x_scale[1])
        need_fields(event, y_multiplier=kernel.y_scale[0], y_shift=kernel.y_scale[1])


def _bounds(operation: Operation) -> tuple[int, int]:
    """Return the values that the epilogue must clamp to."""
    head, scaling = operation.head.kernel, operation.stage(Requantize)
    # A table after the clamp may give the result another type.
    clamped = scaling.kernel.params()["dtype"] if scaling else operation.results[0].dtype
    low, high = limits(clamped)
    if clamp := operation.stage(Clamp, Relu):
        own = {"low": 0} if isinstance(clamp.kernel, Relu) else clamp.kernel.params()
        return own.get("low", low), own.get("high", high)
    if scaling:
        return low, high
    if isinstance(head, ScaledSum):
        return head.low, head.high
    if isinstance(head, Lookup) and not isinstance(
        head, Interpolate
    ):  # a table's bytes pass as they are
        return limits("uint8")
    # A narrow sum is not clamped: it wraps when it is stored.
    return limits("int32") if isinstance(head, Add | Bias) else (low, high)
