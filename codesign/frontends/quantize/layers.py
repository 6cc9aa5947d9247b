"""The integer forms of the operations that do arithmetic. Each says whether it has taken one."""

import math
from dataclasses import replace

import numpy as np

from codesign.frontends.bytewise import exact_sum
from codesign.frontends.quantize.floats import Op, bounds_of
from codesign.frontends.quantize.forms import Coded, Forms, calibrated_weights, given_weights
from codesign.frontends.quantize.grids import Grid
from codesign.ir.dtypes import BYTES, limits
from codesign.ir.kernels import rows
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul
from codesign.ir.kernels.coding import Decode, Encode, ScaleParts, WeightedAdd
from codesign.ir.kernels.functions import Binary, Select, Unary
from codesign.ir.kernels.layout import Broadcast, Concat
from codesign.ir.kernels.quantized import HEADROOM_BITS, TABLE_ENTRIES, Multiply
from codesign.ir.kernels.rows import Softmax
from codesign.ir.kernels.windows import Conv, Pool

_SUM_REACH = 2**29  # what calibration gives a bias or a sum, of the 2**31 that they may add up to
_NO_RANGE = 2.0**-19  # twice the range that calibration gives a tensor of zeros
_FINER = 256  # 16-bit terms are added on a grid that is so much finer than their sum's


def _ending(forms: Forms, tensor: str) -> tuple[str, Grid | None, tuple[int, int] | None]:
    """The tensor, or else its clamp if that can go with it; the grid of that, and the bounds."""
    clamp = forms.floats.follower(tensor)
    if clamp and (clamped := clamp_on_grid(forms, clamp)):
        return clamp.result, *clamped
    return tensor, forms.grids.of(tensor), None


def clamp_on_grid(forms: Forms, op: Op) -> tuple[Grid, tuple[int, int]] | None:
    grid = forms.grids.of(op.result) if bounds_of(op.kernel) else None
    bounds = grid and forms.grids.clamped(op, grid)
    return (grid, bounds) if grid and bounds else None


def _finish(forms: Forms, tensor: str, sums: str, step: str) -> None:
    """int32 sums, to the grid of the tensor that they stand for; to floats if it has none."""
    end, grid, bounds = _ending(forms, tensor)
    if grid:
        forms.coded[end] = forms.regridded(Coded(sums, Grid(step, 0, "int32")), grid, bounds)
    else:
        forms.plain[end] = forms.draft.op(Decode(), sums, step)


def product(forms: Forms, op: Op) -> bool:
    """A matrix product, a convolution or an elementwise one, with its bias and its clamp."""
    floats, grids, draft, (first, second) = forms.floats, forms.grids, forms.draft, op.operands
    kernel, spec = op.kernel, floats.spec(op.result)
    assert isinstance(kernel, Matmul | Conv | Multiply)
    by_column = second in floats.fixed and floats.spec(second).cols == spec.cols
    w = given_weights(grids, second) if by_column else None
    if w is None and by_column and not grids.dtype and forms.is_coded(first):
        w = _row_of_factors(forms, op)
    if not forms.can_code(first) or not (w or forms.can_code(second)):
        return False
    floats.check_constants(op)
    x, after, bias = forms.integers(first), floats.follower(op.result), None
    if after and isinstance(after.kernel, Bias) and after.operands[1] in floats.fixed:
        floats.check_constants(after, allow_infinity=True)
        # An infinite bias is a mask. It would wrap the sums, so it is added later, with saturation.
        bias = None if floats.not_finite(after.operands[1]) else grids.constant(after.operands[1])
    tensor = after.result if after and bias else op.result
    if w is None:
        w = _second_factor(forms, op, x.grid, bias, by_column)
    if w.grid.dtype != x.grid.dtype:
        if "int16" in (x.grid.dtype, w.grid.dtype):
            x, w = forms.retyped(x, "int16"), forms.retyped(w, "int16")
        elif isinstance(kernel, Multiply):
            w = forms.retyped(w, x.grid.dtype)
    step = grids.times(x.grid.step, w.grid.step)
    if x.grid.dtype == "int16" and _may_wrap(forms, tensor, step):
        return False
    zero_points = {"x_zero_point": x.grid.zero_point}
    zero_points["y_zero_point" if isinstance(kernel, Multiply) else "w_zero_point"] = (
        w.grid.zero_point
    )
    sums = draft.op(replace(kernel, **zero_points), x.tensor, w.tensor)  # type: ignore[arg-type]
    if bias:
        sums = draft.op(Bias(), sums, draft.op(Encode("int32"), bias, step))
    _finish(forms, tensor, sums, step)
    return True


def _row_of_factors(forms: Forms, op: Op) -> Coded | None:
    """Return the integers of one float factor for each column, if that is what a product has.

    Each has a step of its own, so it is exact. That is how a quantised model's batch normalisation
    runs on integers. Only a factor that is tiny beside the result's step is rounded.
    """
    grids, second, spec = forms.grids, op.operands[1], forms.floats.spec(op.operands[1])
    if not isinstance(op.kernel, Multiply) or spec.size != spec.cols or not spec.shape:
        return None
    after, least = forms.floats.follower(op.result), None
    if after and isinstance(after.kernel, Bias) and after.operands[1] in forms.floats.fixed:
        size = grids.draft.op(Unary("abs"), grids.constant(after.operands[1]))
        step = forms.integers(op.operands[0]).grid.step
        least = grids.combined("divide", size, grids.times(step, _SUM_REACH))
    ends = after.result if after and least else op.result
    is_finite = not any(map(forms.floats.not_finite, (*op.operands, *(after or op).operands)))
    if not (is_finite and _ending(forms, ends)[1]):
        return None
    return calibrated_weights(grids, second, "int8", least)


def parametric_relu(forms: Forms, op: Op) -> bool:
    """A choice between bytes and, where they are negative, their product with a row of slopes."""
    floats, grids, draft, source = forms.floats, forms.grids, forms.draft, op.operands[2]
    test, product = map(floats.makers.get, op.operands[:2])
    if not (test and product and test.kernel == Binary("less") and product.kernel == Multiply()):
        return False
    zero, slopes = floats.known(test.operands[1]), product.operands[1]
    if {test.operands[0], product.operands[0]} != {source} or zero is None or zero.any():
        return False
    spec, grid = floats.spec(slopes), grids.of(op.result)
    is_row = slopes in floats.fixed and spec.size == spec.cols == floats.spec(source).cols
    if not (is_row and grid and forms.is_coded(source)) or floats.not_finite(slopes):
        return False
    if not {(x := forms.integers(source)).grid.dtype, grid.dtype} <= set(BYTES):
        return False
    w = given_weights(grids, slopes) or calibrated_weights(grids, slopes, "int8", None)
    if w.grid.dtype not in BYTES:
        return False
    w, negative = forms.retyped(w, x.grid.dtype), draft.op(Clamp(high=x.grid.zero_point), x.tensor)
    sums = draft.op(Multiply(x.grid.zero_point, w.grid.zero_point), negative, w.tensor)
    below = forms.regridded(
        Coded(sums, Grid(grids.times(x.grid.step, w.grid.step), 0, "int32")), grid
    )
    above = forms.regridded(x, grid, (grid.zero_point, limits(grid.dtype)[1]))
    forms.coded[op.result] = Coded(
        exact_sum(draft, above.tensor, below.tensor, grid.zero_point), grid
    )
    return True


def _second_factor(forms: Forms, op: Op, x: Grid, bias: str | None, by_column: bool) -> Coded:
    """Its steps are coarse enough for the bias to fit 32 bits, and for sums of 16-bit products."""
    grids, second = forms.grids, op.operands[1]
    if not grids.dtype or (second in forms.coded and forms.coded[second].grid.dtype in BYTES):
        return forms.integers(second)
    sizes = [grids.observed(op.result)] if grids.dtype == "int16" else []
    if bias:
        sizes.append(grids.draft.op(Unary("abs"), bias) if by_column else grids.peaks(bias, 1))
    least = None
    if sizes:
        size = sizes[0] if len(sizes) == 1 else grids.combined("maximum", *sizes)
        least = grids.combined("divide", size, grids.times(x.step, _SUM_REACH))
    if by_column:
        return calibrated_weights(grids, second, grids.dtype, least)
    if not least or grids.dtype != "int16":
        return forms.integers(second)
    own = forms.coded[second].grid if second in forms.coded else grids.of(second)
    assert own is not None
    return forms.integers(second, own._replace(step=grids.combined("maximum", own.step, least)))


def _may_wrap(forms: Forms, tensor: str, step: str) -> bool:
    """Whether a model's own scales leave room for sums beyond 32 bits."""
    grid, known = _ending(forms, tensor)[1], forms.draft.known
    if grid is None:
        return True
    reach = known.get(forms.grids.reach(grid))
    return reach is not None and step in known and bool(np.any(reach / 2**31 >= known[step]))


def add(forms: Forms, op: Op) -> bool:
    """A sum or a difference, with its clamp."""
    grids, draft = forms.grids, forms.draft
    end, grid, bounds = _ending(forms, op.result)
    if grid is None or not all(map(forms.can_code, op.operands)):
        return False
    forms.floats.check_constants(op, allow_infinity=True)
    subtracts = isinstance(op.kernel, Binary)
    is_softmax_mask = grids.feeds_softmax(op.result) and not subtracts
    if not is_softmax_mask and any(map(forms.floats.not_finite, op.operands)):
        return False  # only a softmax cannot tell an infinity from a saturated sum
    first, second = op.operands if forms.is_coded(op.operands[0]) else op.operands[::-1]
    x, own = forms.integers(first), None
    if not forms.is_encoded(second) and not bounds and (own := grids.of(second)):
        # Beyond this the sum saturates. So a mask of -10,000 leaves the steps as fine as they were.
        reach = draft.op(Add(), grids.reach(grid), grids.reach(x.grid))
        coarsest = grids.times(reach, 1 / limits(own.dtype)[1])
        step = grids.combined("minimum", own.step, coarsest)
        if is_softmax_mask and grids.dtype and second not in forms.floats.fixed:
            # Calibration passes over infinities, so it finds no range in a mask of 0 and -infinity.
            is_flat = grids.combined("less", grids.reach(own), _NO_RANGE)
            step = draft.op(Select(), is_flat, coarsest, step)
        own = own._replace(step=step)
    y = forms.integers(second, own)
    is_swapped = first != op.operands[0]
    if {grid.dtype, x.grid.dtype, y.grid.dtype} <= set(BYTES):
        if subtracts:
            x, y = (forms.negated(x), y) if is_swapped else (x, forms.negated(y))
        x, y = forms.retyped(x, grid.dtype), forms.retyped(y, grid.dtype)
        common = grids.times(grids.combined("maximum", x.grid.step, y.grid.step), 2)
        pairs = (
            (x.grid.step, common),
            (y.grid.step, common),
            (common, grids.times(grid.step, 2**HEADROOM_BITS)),
        )
        ratios = (draft.shaped(grids.combined("divide", *pair), (1,)) for pair in pairs)
        scales = draft.op(ScaleParts("both"), draft.op(Concat(0), *ratios))
        low, high = bounds or limits(grid.dtype)
        zero_points = {"x_zero_point": x.grid.zero_point, "y_zero_point": y.grid.zero_point}
        kernel = WeightedAdd(**zero_points, zero_point=grid.zero_point, low=low, high=high)  # type: ignore[arg-type]
        forms.coded[end] = Coded(draft.op(kernel, x.tensor, y.tensor, scales), grid)
        return True
    fine = Grid(grids.times(grid.step, 1 / _FINER), 0, "int32")
    terms = [forms.regridded(term, fine).tensor for term in (x, y)]
    combined = draft.op(op.kernel if subtracts else Add(), *terms[:: -1 if is_swapped else 1])
    _finish(forms, op.result, combined, fine.step)
    return True


def pool(forms: Forms, op: Op) -> bool:
    """A mean or a sum."""
    kernel, [source] = op.kernel, op.operands
    assert isinstance(kernel, Pool)
    if not forms.can_code(source):
        return False
    x = forms.integers(source)
    uneven, draft = kernel.mode == "average" and any(kernel.padding), forms.draft
    grid = None if forms.grids.dtype else forms.grids.of(op.result)
    if uneven and grid in (None, x.grid):
        forms.coded[op.result] = Coded(draft.op(kernel, x.tensor), x.grid)
        return True
    summing = replace(kernel, mode="sum")
    sums = draft.op(replace(summing, x_zero_point=x.grid.zero_point), x.tensor)
    if not (uneven and grid):
        count = math.prod(kernel.size) if kernel.mode == "average" else 1
        _finish(forms, op.result, sums, forms.grids.times(x.grid.step, 1 / count))
        return True
    # To round only once, each pixel needs its own scale; so each image becomes one row.
    shape = draft.specs[sums].shape
    ones = draft.op(Broadcast((1, *draft.specs[x.tensor].shape[1:])), forms.grids.number(1))
    counts = draft.shaped(draft.op(summing, ones), (math.prod(shape[1:]),))
    fine = Grid(forms.grids.combined("divide", x.grid.step, counts), 0, "int32")
    means = forms.regridded(
        Coded(draft.shaped(sums, (shape[0], *draft.specs[counts].shape)), fine), grid
    )
    forms.coded[op.result] = Coded(draft.shaped(means.tensor, shape), grid)
    return True


def by_rows(forms: Forms, op: Op) -> bool:
    """A softmax or a normalisation, of bytes."""
    grids, draft, kernel, [source] = forms.grids, forms.draft, op.kernel, op.operands
    cols = forms.floats.spec(source).cols
    if not (forms.can_code(source) and grids.of(op.result)) or cols > rows.MAX_ROW:
        return False
    if (forms.coded[source].grid.dtype if source in forms.coded else grids.dtype) not in BYTES:
        return False
    x = forms.integers(source)
    if isinstance(kernel, Softmax):
        distances = draft.constant(np.arange(TABLE_ENTRIES, dtype=np.float32) * -kernel.beta)
        powers = draft.op(Unary("exp"), grids.times(distances, x.grid.step))
        table = draft.op(Encode("int16"), powers, grids.number(1 / rows.MOST_POWER))
        sums, step = draft.op(rows.TableSoftmax(), x.tensor, table), 1 / rows.WHOLE
    else:
        assert isinstance(kernel, rows.Normalize)
        fine = grids.times(x.grid.step, 2**-rows.MEAN_BITS)
        epsilon = draft.op(
            Encode("int32"), grids.number(max(kernel.epsilon, 0) * cols), grids.times(fine, fine)
        )
        sums, step = draft.op(rows.FixedNormalize(), x.tensor, epsilon), 2**-rows.NORMAL_BITS
    _finish(forms, op.result, sums, grids.number(step))
    return True
