"""The integer forms of the operations that do arithmetic. Each says whether it has taken one."""

import math
from dataclasses import replace

import numpy as np

from codesign.frontends.bytewise import exact_sum
from codesign.frontends.quantize.floats import Op, bounds_of, sets_levels
from codesign.frontends.quantize.forms import Forms
from codesign.frontends.quantize.grids import Coded, Grid, Grids
from codesign.frontends.quantize.staircases import staircase_of
from codesign.frontends.quantize.weights import (
    calibrated_weights,
    given_weights,
    layer_weights,
    narrowest,
)
from codesign.ir.dtypes import BYTES, bits_holding, item_bits, limits
from codesign.ir.kernels import rows
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul
from codesign.ir.kernels.coding import Decode, Encode, ScaleParts, Threshold, WeightedAdd
from codesign.ir.kernels.functions import Binary, Cast, Select, Unary
from codesign.ir.kernels.layout import Broadcast, Concat
from codesign.ir.kernels.quantized import (
    HEADROOM_BITS,
    KNOTS,
    SEGMENT_BITS,
    TABLE_ENTRIES,
    Multiply,
)
from codesign.ir.kernels.rows import Softmax
from codesign.ir.kernels.windows import Conv, Pool

_SUM_REACH = 2**29  # what calibration gives a bias or a sum, of the 2**31 that they may add up to
_NO_RANGE = 2.0**-18  # above the range, with its headroom, that calibration gives a tensor of zeros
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
    exact = Coded(sums, Grid(step, 0, "int32"))
    if _is_term_of_wide_sum(forms, tensor):
        forms.coded[tensor] = exact  # the sum rescales it once, to its own finer grid
    elif grid:
        forms.coded[end] = forms.regridded(exact, grid, bounds)
    else:
        forms.plain[end] = forms.draft.op(Decode(), sums, step)


def _is_term_of_wide_sum(forms: Forms, tensor: str) -> bool:
    """Return whether only a sum of 16 bits reads a tensor, together with integers made before."""
    op = forms.floats.follower(tensor)
    if op is None or not isinstance(op.kernel, Add) or not forms.grids.precision:
        return False
    others = [operand for operand in op.operands if operand != tensor]
    grid = _ending(forms, op.result)[1]
    return bool(grid and grid.dtype == "int16" and others) and others[0] in forms.coded


def product(forms: Forms, op: Op) -> bool:
    """A matrix product, a convolution or an elementwise one, with its bias and its clamp."""
    floats, grids, draft, (first, second) = forms.floats, forms.grids, forms.draft, op.operands
    kernel, spec = op.kernel, floats.spec(op.result)
    assert isinstance(kernel, Matmul | Conv | Multiply)
    by_column = second in floats.fixed and floats.spec(second).cols == spec.cols
    w = given_weights(grids, second) if by_column else None
    if w is None and by_column and not grids.precision and forms.is_coded(first):
        w = _row_of_factors(forms, op)
    if not forms.can_code(first) or not (w or forms.can_code(second)):
        return False
    floats.check_constants(op)
    x, (tensor, bias), w_bits = _first_factor(forms, op), _biased(forms, op), 0
    if w and not isinstance(kernel, Multiply):
        w, w_bits = narrowest(grids, w)
    elif w is None and by_column and _is_calibrated(forms, second):
        bits, least = _weight_bits(forms, op, x.grid), _least_product(forms, op, x.grid, bias)
        w, x_step, bias, rounded = layer_weights(grids, op, x.grid.step, bits, bias, least)
        x, w_bits = Coded(x.tensor, x.grid._replace(step=x_step)), bits * (bits < 8)
        forms.rounded_weights[op.result] = rounded, bias
    elif w is None:
        w = _second_factor(forms, op, x.grid, bias)
    x, w = _of_one_array(forms, op, x, w)
    step = grids.times(x.grid.step, w.grid.step)
    if isinstance(kernel, Multiply):
        kernel = Multiply(x.grid.zero_point, w.grid.zero_point)
    else:
        kernel = replace(kernel, x_zero_point=x.grid.zero_point, w_zero_point=w.grid.zero_point)
        kernel = replace(kernel, x_bits=_activation_bits(forms, first, x), w_bits=w_bits)
        if (stairs := staircase_of(forms, op.result)) and stairs.of_product(kernel, x, w, step):
            return True
    if x.grid.dtype == "int16" and _may_wrap(forms, tensor, step):
        return False
    sums = draft.op(kernel, x.tensor, w.tensor)
    if bias:
        sums = draft.op(Bias(), sums, draft.op(Encode("int32"), bias, step))
    _finish(forms, tensor, sums, step)
    return True


def _activation_bits(forms: Forms, tensor: str, x: Coded) -> int:
    """Return the few bits that a model gives a tensor's bytes, or 0. One is only for signs."""
    floats, zero_point = forms.floats, x.grid.zero_point
    if not (floats.has_levels and (bounds := forms.bounds(x.tensor))):
        return 0
    bits = bits_holding(x.grid.dtype, min(bounds[0], zero_point), max(bounds[1], zero_point))
    while (op := floats.makers.get(tensor)) and not sets_levels(op.kernel):
        tensor = op.operands[0]
    is_sign = op is not None and isinstance(op.kernel, Threshold) and op.kernel.stride == 2
    return 2 if (bits, x.grid.dtype) == (1, "int8") and not is_sign else bits


def _biased(forms: Forms, op: Op) -> tuple[str, str | None]:
    """Return the tensor that a product's sums will stand for, and the bias that they take."""
    floats, after = forms.floats, forms.floats.follower(op.result)
    if not (after and isinstance(after.kernel, Bias) and after.operands[1] in floats.fixed):
        return op.result, None
    floats.check_constants(after, allow_infinity=True)
    # An infinite bias is a mask. It would wrap the sums, so it is added later, with saturation.
    # The sums of few bits are too coarse to hold a bias, unless their step is calibrated.
    is_coarse = floats.has_levels and not forms.grids.precision
    if is_coarse or floats.not_finite(after.operands[1]):
        return op.result, None
    return after.result, forms.grids.constant(after.operands[1])


def _first_factor(forms: Forms, op: Op) -> Coded:
    precision, first = forms.grids.precision, op.operands[0]
    if precision and first in precision.byte_factors and not isinstance(op.kernel, Multiply):
        return forms.as_bytes(first, as_factor=True)
    return forms.integers(first)


def _is_calibrated(forms: Forms, tensor: str) -> bool:
    """Return whether a second factor gets its steps from us, and not from the model."""
    is_given = tensor in forms.coded and forms.coded[tensor].grid.dtype in BYTES
    return bool(forms.grids.precision) and not is_given


def _weight_bits(forms: Forms, op: Op, x: Grid) -> int:
    """Return the bits of calibrated weights. The vector unit takes both factors in one type."""
    precision = forms.grids.precision
    assert precision is not None
    if isinstance(op.kernel, Multiply):
        return item_bits(x.dtype)
    return precision.own_weights.get(op.result, precision.weight_bits)


def _of_one_array(forms: Forms, op: Op, x: Coded, w: Coded) -> tuple[Coded, Coded]:
    """Return the two factors in types that one atom multiplies."""
    if w.grid.dtype == x.grid.dtype:
        return x, w
    if "int16" not in (x.grid.dtype, w.grid.dtype):
        return x, forms.retyped(w, x.grid.dtype) if isinstance(op.kernel, Multiply) else w
    precision = forms.grids.precision
    keeps_bytes = w.tensor in forms.draft.fixed or (precision and precision.weight_bits <= 8)
    if w.grid.dtype in BYTES and keeps_bytes and not isinstance(op.kernel, Multiply):
        return x, w
    return forms.retyped(x, "int16"), forms.retyped(w, "int16")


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
    if forms.floats.has_levels or not (is_finite and _ending(forms, ends)[1]):
        return None
    return calibrated_weights(grids, grids.constant(second), 8, least)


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
    w = given_weights(grids, slopes) or calibrated_weights(grids, grids.constant(slopes), 8, None)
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


def _least_product(forms: Forms, op: Op, x: Grid, bias: str | None) -> str | None:
    """Return the least product of the factors' steps at which the bias and the sums fit 32 bits.

    Only int16 can make sums that do not.
    """
    grids, precision = forms.grids, forms.grids.precision
    is_wide = x.dtype == "int16" or (precision and precision.weight_bits > 8)
    sizes = [grids.observed(op.result)] if is_wide else []
    sizes += [grids.draft.op(Unary("abs"), bias)] if bias else []
    if not sizes:
        return None
    return grids.times(grids.combined("maximum", sizes[0], sizes[-1]), 1 / _SUM_REACH)


def _second_factor(forms: Forms, op: Op, x: Grid, bias: str | None) -> Coded:
    """Return a second factor that has one step for all its elements."""
    grids, second = forms.grids, op.operands[1]
    if not grids.precision or not _is_calibrated(forms, second):
        return forms.integers(second)
    if isinstance(op.kernel, Multiply) and not bias:
        return forms.integers(second)
    if grids.precision.weight_bits <= 8:
        return forms.integers(second) if isinstance(op.kernel, Multiply) else forms.as_bytes(second)
    own = forms.coded[second].grid if second in forms.coded else grids.of(second)
    least = _least_product(forms, op, x, bias and grids.peaks(bias, 1))
    assert own is not None and least is not None
    step = grids.combined("maximum", own.step, grids.combined("divide", least, x.step))
    return forms.integers(second, own._replace(step=step))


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
    if (stairs := staircase_of(forms, op.result)) and stairs.of_sum(op):
        return True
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
        if is_softmax_mask and grids.precision and second not in forms.floats.fixed:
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
        low, high = bounds or grid.bounds or limits(grid.dtype)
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
    if not uneven and (stairs := staircase_of(forms, op.result)) and stairs.of_pool(kernel, x):
        return True
    grid = None if forms.grids.precision else forms.grids.of(op.result)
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
    """A softmax or a normalisation. One of int16 is not exact, so a model's own stays in floats."""
    grids, kernel, [source] = forms.grids, op.kernel, op.operands
    cols = forms.floats.spec(source).cols
    if not (forms.can_code(source) and grids.of(op.result)) or cols > rows.MAX_ROW:
        return False
    x = forms.integers(source)
    if x.grid.dtype not in BYTES and not grids.precision:
        return False
    if isinstance(kernel, Softmax):
        _finish(forms, op.result, _shares(grids, kernel, x), grids.number(1 / rows.WHOLE))
    else:
        assert isinstance(kernel, rows.Normalize)
        _finish(forms, op.result, *_normalized(grids, kernel, x, cols))
    return True


def _shares(grids: Grids, softmax: Softmax, x: Coded) -> str:
    draft = grids.draft
    below = np.arange(TABLE_ENTRIES) if x.grid.dtype in BYTES else np.arange(KNOTS) << SEGMENT_BITS
    exponents = draft.constant(below.astype(np.float32) * np.float32(-softmax.beta))
    powers = draft.op(Unary("exp"), grids.times(exponents, x.grid.step))
    table = draft.op(Encode("int16"), powers, grids.number(1 / rows.MOST_POWER))
    return draft.op(rows.TableSoftmax(), x.tensor, table)


def _normalized(grids: Grids, norm: rows.Normalize, x: Coded, cols: int) -> tuple[str, str]:
    """Return the normalised integers, and their step.

    Where the variance is far below epsilon, epsilon is many squared steps. It is then shifted down,
    and the squares with it. What cannot be shifted off the squares hardly counts beside it.
    """
    draft, bits = grids.draft, item_bits(x.grid.dtype)
    fine = grids.times(x.grid.step, 2 ** -rows.MEAN_BITS[bits])
    root = grids.combined("divide", grids.number(math.sqrt(max(norm.epsilon, 0) * cols)), fine)
    epsilon = grids.times(root, root)
    # With more, the row's factor would have too few bits, or epsilon too many.
    most = 2**30 if bits == 16 else min(2**30, cols << 20)
    excess = grids.combined("maximum", grids.times(epsilon, 1 / most), 1)
    shift = draft.op(Unary("floor"), grids.times(draft.op(Unary("log"), excess), 1 / math.log(2)))
    scale = grids.combined("power", grids.number(2), shift)
    parts = (
        draft.op(Encode("int32"), epsilon, scale),
        draft.op(Cast("int32"), grids.combined("minimum", shift, rows.MOST_SQUARE_SHIFT)),
    )
    pair = draft.op(Concat(0), *(draft.shaped(part, (1,)) for part in parts))
    step = grids.combined(
        "divide", grids.number(2 ** -rows.NORMAL_BITS[bits]), draft.op(Unary("sqrt"), scale)
    )
    return draft.op(rows.FixedNormalize(), x.tensor, pair), step
