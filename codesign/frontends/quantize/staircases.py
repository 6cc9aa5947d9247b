"""Folding what lies between a layer's sums and a model's own quantiser into one requantiser.

In a model that was trained for a few bits, a product is followed by floats: its scale, a batch
normalisation, a ReLU, and a quantiser. Each of those keeps or reverses the order of its values. So
in each channel the whole chain is a *staircase* of the integer sum, and bisection finds where its
steps are. A channel that falls has its weights negated. `fitting.py` then finds the requantiser
with just those steps; if there is none, the thresholds themselves are kept, and run on the host.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.frontends.quantize.fitting import Requantiser, Stairs, fitted
from codesign.frontends.quantize.floats import Floats, Op, sets_levels
from codesign.frontends.quantize.forms import Forms
from codesign.frontends.quantize.grids import Coded, Grid
from codesign.ir.dtypes import BYTES, Spec, bits_holding, limits
from codesign.ir.fixed_point import scale_arrays
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, FineBias, Matmul, Relu, Requantize
from codesign.ir.kernels.coding import Encode, Threshold
from codesign.ir.kernels.functions import TO_WHOLE, Binary, Unary
from codesign.ir.kernels.layout import Reshape, Transpose
from codesign.ir.kernels.quantized import Multiply
from codesign.ir.kernels.windows import Conv, Pool

_LONGEST_CHAIN = 32
_MOST_LEVELS = 255  # of a finer quantiser, so many are followed
_MOST_FLOAT_LEVELS = 15  # with more, a host is quicker at the floats than at the thresholds
_FINER = 2**16  # terms of unlike steps are added on a grid that is so much finer than theirs


def _is_monotonic(op: Op) -> bool:
    kernel = op.kernel
    if isinstance(kernel, Unary | Binary):
        return kernel.function in (*TO_WHOLE, "negate", "subtract", "maximum", "minimum")
    return isinstance(kernel, Add | Bias | Multiply | Clamp | Relu) or sets_levels(kernel)


def staircase_of(forms: Forms, tensor: str, first: Op | None = None) -> "Staircase | None":
    """Return the chain from a float tensor to the model's own quantiser, if there is one.

    It begins with `first`, or else with the tensor's only reader.
    """
    floats, spec = forms.floats, forms.floats.spec(tensor)
    if forms.grids.precision or not floats.has_levels or spec.dtype != "float32":
        return None
    stages, moves, keeps_channels = list[_Stage](), list[Op](), True
    op = first or floats.follower(tensor)
    while op and op.operands[0] == tensor and len(stages) + len(moves) < _LONGEST_CHAIN:
        is_maximum = isinstance(op.kernel, Pool) and op.kernel.mode == "max"
        if (is_maximum or isinstance(op.kernel, Reshape | Transpose)) and op is not first:
            moves.append(op)
            turns = (
                isinstance(op.kernel, Transpose) and op.kernel.axes[-1] < len(op.kernel.axes) - 1
            )
            keeps_channels &= floats.spec(op.result).cols == spec.cols and not turns
        elif stage := _stage_of(floats, op, spec.cols if keeps_channels else 1):
            # A maximum may come after the chain only if what followed it keeps the order.
            has_pooled = any(isinstance(move.kernel, Pool) for move in moves)
            if has_pooled and stage.may_fall:
                return None
            stages.append(stage)
            if sets_levels(op.kernel):
                return Staircase(forms, spec.cols, stages, moves)
        else:
            return None
        op = floats.follower(tensor := op.result)
    return None


class _Stage(NamedTuple):
    op: Op
    constants: list[Array]

    @property
    def may_fall(self) -> bool:
        is_product = isinstance(self.op.kernel, Multiply)
        return self.op.kernel == Unary("negate") or (is_product and self.constants[0].min() < 0)


def _stage_of(floats: Floats, op: Op, channels: int) -> _Stage | None:
    """Return an operation with its constants, if it is monotonic and those are by channel."""
    if not _is_monotonic(op) or floats.spec(op.result).size != floats.spec(op.operands[0]).size:
        return None
    constants = []
    for known in map(floats.known, op.operands[1:]):
        if known is None:
            return None
        if isinstance(op.kernel, Threshold):
            fits = len(known) in (1, channels)
        else:
            fits = known.size == math.prod(known.shape[-1:]) in (1, channels)
            fits, known = fits and bool(np.isfinite(known).all()), known.ravel()
        if not fits:
            return None
        constants.append(known)
    return _Stage(op, constants)


class Staircase:
    """Each `of_` method gives the chain's result its integers, and returns whether it could."""

    def __init__(self, forms: Forms, channels: int, stages: list[_Stage], moves: list[Op]) -> None:
        self._forms, self._draft, self._channels = forms, forms.draft, channels
        self._stages, self._moves = stages, moves
        (quantiser, *_), [constant] = stages[-1]
        assert isinstance(quantiser, Encode | Threshold)
        self._dtype, self._stride = quantiser.dtype, getattr(quantiser, "stride", 1)
        self._has_thresholds = isinstance(quantiser, Threshold)
        self._low, self._high = (
            quantiser.bounds(Spec(constant.shape, "float32"))
            if isinstance(quantiser, Threshold)
            else quantiser.bounds
        )
        count = (self._high - self._low) // self._stride
        chosen = np.linspace(1, count, min(count, _MOST_LEVELS)).round().astype(np.int64)
        self._levels, self._has_all_levels = self._low + self._stride * chosen, count == len(chosen)

    def of_product(self, kernel: Matmul | Conv, x: Coded, w: Coded, step: str) -> bool:
        draft = self._draft
        if (weights := draft.known.get(w.tensor)) is None or weights.ndim == 3:
            return False
        centred = weights.reshape(-1, self._channels).astype(np.int64) - w.grid.zero_point
        low, high = self._centred_bounds(x)
        above, below = np.maximum(centred, 0).sum(axis=0), np.minimum(centred, 0).sum(axis=0)

        def sums(signs: Array) -> str:
            turned = (centred * signs + w.grid.zero_point).reshape(weights.shape)
            ends = min(turned.min(), w.grid.zero_point), max(turned.max(), w.grid.zero_point)
            if ends[0] < limits(w.grid.dtype)[0] or ends[1] > limits(w.grid.dtype)[1]:
                return self._signed(draft.op(kernel, x.tensor, w.tensor), signs)
            needed = bits_holding(w.grid.dtype, *ends)
            bits = max(needed, kernel.w_bits) if needed and kernel.w_bits else 0
            own = draft.constant(turned.astype(weights.dtype), draft.nodes[w.tensor].label)
            return draft.op(replace(kernel, w_bits=bits), x.tensor, own)

        return self._fold(sums, step, above * low + below * high, above * high + below * low)

    def of_pool(self, pool: Pool, x: Coded) -> bool:
        taps, grids = math.prod(pool.size), self._forms.grids
        summing = replace(pool, mode="sum", x_zero_point=x.grid.zero_point)
        step = grids.combined("divide", x.grid.step, taps if pool.mode == "average" else 1)
        low, high = self._centred_bounds(x)
        return self._fold(
            lambda signs: self._signed(self._draft.op(summing, x.tensor), signs),
            step,
            taps * low,
            taps * high,
        )

    def of_sum(self, op: Op) -> bool:
        forms, draft = self._forms, self._draft
        if not isinstance(op.kernel, Add) or not forms.coded.keys() >= set(op.operands):
            return False
        terms = [forms.coded[operand] for operand in op.operands]
        steps = [float(draft.known.get(term.grid.step, np.nan)) for term in terms]
        is_alike = (max(steps) / min(steps)).is_integer()
        fine = min(steps) if is_alike else max(steps) / _FINER
        if not fine > 0 or any(term.grid.dtype not in BYTES for term in terms):
            return False
        grid = Grid(forms.grids.number(fine), 0, "int32")
        ends = np.array([self._centred_bounds(term) for term in terms]).T @ steps / fine

        def sums(signs: Array) -> str:
            return self._signed(
                draft.op(Add(), *(forms.regridded(term, grid).tensor for term in terms)), signs
            )

        return self._fold(sums, grid.step, math.floor(ends[0]) - 2, math.ceil(ends[1]) + 2)

    def of_elements(self, tensor: str) -> bool:
        """Fold a chain that begins with the integers of another quantiser, or with floats."""
        forms, draft = self._forms, self._draft
        if (x := forms.coded.get(tensor)) is None:
            return tensor not in forms.tables and self._of_floats(forms.real(tensor))

        def sums(signs: Array) -> str:
            shape, dtype = draft.specs[x.tensor].shape[-1:], x.grid.dtype
            zero_point = int(dtype == "uint8")  # so that it can hold -1
            factors = draft.constant((signs + zero_point).astype(dtype).reshape(shape))
            return draft.op(Multiply(x.grid.zero_point, zero_point), x.tensor, factors)

        return self._fold(sums, x.grid.step, *self._centred_bounds(x))

    def _of_floats(self, x: str) -> bool:
        """Floats that are scaled before a quantiser of few levels need only be compared."""
        has_work = len(self._stages) > 1 and not any(stage.may_fall for stage in self._stages)
        if not has_work or len(self._levels) > _MOST_FLOAT_LEVELS:
            return False

        def floats(ranks: Array) -> Array:
            """Return the float32 that are so many places from 0."""
            return np.copysign(abs(ranks).astype(np.uint32).view(np.float32), ranks, dtype="f")

        largest = np.full(self._channels, np.finfo(np.float32).max.view(np.uint32), np.int64)
        thresholds = floats(self._bisected(floats, -largest, largest))
        self._finish(self._compared(x, thresholds))
        return True

    def _centred_bounds(self, x: Coded) -> tuple[int, int]:
        """Return the bounds of integers less their zero point. Padding counts as 0."""
        low, high = self._forms.bounds(x.tensor) or limits(x.grid.dtype)
        return min(low - x.grid.zero_point, 0), max(high - x.grid.zero_point, 0)

    def _signed(self, sums: str, signs: Array) -> str:
        if signs.min() > 0:
            return sums
        return self._draft.op(Multiply(), sums, self._draft.constant(signs.astype(np.int32)))

    def _level(self, reals: Array) -> Array:
        """Return what the chain makes of some rows of floats."""
        with np.errstate(all="ignore"):
            for op, constants in self._stages:
                [reals] = op.kernel.evaluate(reals, *constants)
        return reals

    def _bisected(self, real: Callable[[Array], Array], least: Array, most: Array) -> Array:
        """Return, by level and channel, the first integer whose `real` value reaches that level."""
        below = np.broadcast_to(least - 1, (len(self._levels), self._channels))
        reaching = np.broadcast_to(most + 1, below.shape)
        while np.any(is_open := reaching - below > 1):
            middle = (below + reaching) // 2
            reaches = self._level(real(middle)) >= self._levels[:, None]
            below = np.where(is_open & ~reaches, middle, below)
            reaching = np.where(is_open & reaches, middle, reaching)
        return reaching

    def _fold(
        self, sums: Callable[[Array], str], step: str, least: Array | int, most: Array | int
    ) -> bool:
        """`sums` makes the int32 sums, with each channel times a sign. They have those bounds."""
        if (unit := self._draft.known.get(step)) is None or not len(self._levels):
            return False
        ends = np.broadcast_to(np.array([least, most]).reshape(2, -1), (2, self._channels))
        if abs(ends).max() >= 2**31 - 1:
            return False
        # In float64, so that the steps are evenly spaced but for true ties.
        first, last = self._level(ends * unit.astype(np.float64))
        signs = np.where(last < first, -1, 1)
        least, most = np.sort(ends * signs, axis=0)
        thresholds = self._bisected(lambda n: n * signs * unit.astype(np.float64), least, most)
        zero_point = 0
        if (self._low, self._high, self._stride) == (-1, 1, 2):
            # Twice a whole number, less 1, is never 0. So the clamp leaves only its sign.
            bias, zero_point = (1 - thresholds[0]).astype(np.int32), -1
            found: Requantiser | None = Requantiser(bias, False, *scale_arrays(np.array(2.0)))
        elif self._stride == 1:
            stairs = Stairs(self._levels, thresholds, least, most)
            found = fitted(stairs, exactly=self._has_thresholds)
        else:
            found = None
        if found:
            self._finish(self._requantised(sums(signs), found, zero_point))
        elif self._has_all_levels:
            self._finish(self._compared(sums(signs), thresholds.astype(np.int32)))
        return bool(found) or self._has_all_levels

    def _requantised(self, sums: str, found: Requantiser, zero_point: int) -> str:
        draft, (bias, is_fine, *scale) = self._draft, found
        if bias.any() or is_fine:
            sums = draft.op(FineBias() if is_fine else Bias(), sums, draft.constant(bias))
        if all(np.all(part == part.flat[0]) for part in scale):
            scale = [np.array(part.flat[0]) for part in scale]
        kernel = Requantize(self._dtype, "even", zero_point)
        result = draft.op(kernel, sums, *map(draft.constant, scale))
        bounds = self._low, self._high
        return result if bounds == limits(self._dtype) else draft.op(Clamp(*bounds), result)

    def _compared(self, x: str, thresholds: Array) -> str:
        rows = thresholds.T[:1] if np.all(thresholds == thresholds[:, :1]) else thresholds.T
        kernel = Threshold(self._dtype, self._low, self._stride)
        return self._draft.op(kernel, x, self._draft.constant(np.ascontiguousarray(rows)))

    def _finish(self, integers: str) -> None:
        for move in self._moves:
            integers = self._draft.apply(move.kernel, [integers], move.label)[0]
        result = self._stages[-1].op.result
        shape = self._forms.floats.spec(result).shape
        self._forms.plain[result] = self._draft.shaped(integers, shape)
