"""Interpolation along one axis, as a matrix product that an array can run.

A linear or a cubic resize reaches the quantiser as a sum of gathers, each times a weight for every
position. That is a constant matrix times the tensor. The matrix is nearly all zeros, so a long axis
is cut into bands, each of which multiplies only the few inputs that it reads.
"""

import math
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.frontends.quantize.floats import Floats, Op
from codesign.frontends.quantize.forms import Forms
from codesign.frontends.quantize.grids import Coded, Grid
from codesign.ir.draft import Draft
from codesign.ir.dtypes import BYTES, limits
from codesign.ir.kernels.arithmetic import Add, Matmul
from codesign.ir.kernels.layout import Broadcast, Gather, Slice
from codesign.ir.kernels.quantized import Multiply

# A weight is a byte that counts from -1/4 to just over 1. Halves, thirds and quarters are exact.
_ONE, _ZERO_POINT = 192, -80
_WIDEST_BAND = 32  # inputs
_MOST_WEIGHTS = 2**24


class Interpolation(NamedTuple):
    """Position `i` along `axis` is the sum of `weights[t, i]` times the source's `taps[t, i]`."""

    source: str
    axis: int
    taps: Array
    weights: Array


def interpolation_of(floats: Floats, op: Op | None) -> Interpolation | None:
    """Return what an operation interpolates, if it is a sum of weighted gathers of one tensor."""
    if op is None or not isinstance(op.kernel, Add | Multiply):
        return None
    first, second = map(floats.makers.get, op.operands)
    if isinstance(op.kernel, Multiply):
        return _weighted_gather(floats, first, op.operands[1])
    # A reader adds one term at a time, so looking at the last first keeps this search shallow.
    is_term = second is not None and isinstance(second.kernel, Multiply)
    last = interpolation_of(floats, second) if is_term else None
    rest = interpolation_of(floats, first) if last else None
    if not (last and rest and rest[:2] == last[:2] and rest.taps.shape[1] == last.taps.shape[1]):
        return None
    taps, weights = (np.vstack(pair) for pair in zip(rest[2:], last[2:], strict=True))
    return last._replace(taps=taps, weights=weights)


def _weighted_gather(floats: Floats, gather: Op | None, factor: str) -> Interpolation | None:
    if gather is None or not isinstance(gather.kernel, Gather):
        return None
    (source, indices), axis = gather.operands, gather.kernel.axis
    taps, weights, shape = floats.known(indices), floats.known(factor), floats.spec(source).shape
    if taps is None or weights is None or taps.ndim != 1 or weights.ndim > len(shape):
        return None
    sizes = (1,) * (len(shape) - weights.ndim) + weights.shape
    if not weights.size == sizes[axis] in (1, len(taps)):
        return None
    weights = np.broadcast_to(weights.ravel(), taps.shape)
    return Interpolation(source, axis, taps[None] % shape[axis], weights[None])


def interpolated(forms: Forms, op: Op) -> bool:
    """Give a sum its integer form if it interpolates bytes, and return whether it does."""
    found = interpolation_of(forms.floats, op) if isinstance(op.kernel, Add) else None
    if found is None or not forms.is_coded(found.source):
        return False
    shape, x = forms.floats.spec(found.source).shape, forms.integers(found.source)
    matrix = _matrix(found, shape[found.axis])
    # A mean of some values is within their range, so it can do without a grid of its own.
    is_mean = found.weights.min() >= 0 and found.weights.sum(axis=0).max() < 1.001
    grid = forms.grids.of(op.result) or (x.grid if is_mean else None)
    if matrix is None or grid is None or x.grid.dtype not in BYTES:
        return False
    outer, inner = math.prod(shape[: found.axis]), math.prod(shape[found.axis + 1 :])
    draft = forms.draft
    lines = draft.shaped(x.tensor, (outer, shape[found.axis], inner))
    sums = _product(draft, matrix, lines, x.grid.zero_point)
    fine = Grid(forms.grids.times(x.grid.step, 1 / _ONE), 0, "int32")
    result = forms.regridded(Coded(sums, fine), grid).tensor
    # The last band may have been filled up.
    result = draft.shaped(result, (outer, draft.specs[result].size // (outer * inner), inner))
    if draft.specs[result].shape[1] > len(matrix):
        result = draft.op(Slice((0, 0, 0), (outer, len(matrix), inner)), result)
    forms.coded[op.result] = Coded(draft.shaped(result, forms.floats.spec(op.result).shape), grid)
    return True


def _matrix(found: Interpolation, inputs: int) -> Array | None:
    """Return the weights in units of `1 / _ONE`, by output and input, if bytes hold them."""
    outputs = np.arange(found.taps.shape[1])
    if len(outputs) * inputs > _MOST_WEIGHTS:
        return None
    exact = np.zeros((len(outputs), inputs))
    np.add.at(exact, (outputs, found.taps), found.weights * _ONE)
    # The running sums are rounded, and not the weights, so that a flat image stays flat.
    matrix = np.diff(np.rint(exact.cumsum(axis=1)), axis=1, prepend=0)
    low, high = limits("int8")
    return (
        matrix if low <= matrix.min() + _ZERO_POINT <= matrix.max() + _ZERO_POINT <= high else None
    )


def _product(draft: Draft, matrix: Array, lines: str, zero_point: int) -> str:
    """Return the sums of the matrix times each of `lines`, which is `[outer, inputs, inner]`."""
    outer, inputs, inner = draft.specs[lines].shape

    def constant(weights: Array) -> str:
        return draft.constant(np.ascontiguousarray(weights + _ZERO_POINT, np.int8))

    if inner == 1:
        rows = draft.shaped(lines, (outer, inputs))
        return draft.op(Matmul(zero_point, _ZERO_POINT), rows, constant(matrix.T))
    bands, read = _in_bands(matrix)
    if len(bands) > 1:
        lines = draft.op(Gather(1), lines, draft.constant(read.astype(np.int32)))
    count, (_, height, depth) = outer * len(bands), bands.shape
    weights = draft.op(Broadcast((outer, *bands.shape)), constant(bands))
    factors = (
        draft.shaped(weights, (count, height, depth)),
        draft.shaped(lines, (count, depth, inner)),
    )
    return draft.op(Matmul(_ZERO_POINT, zero_point), *factors)


def _in_bands(matrix: Array) -> tuple[Array, Array]:
    """Cut a matrix into equal bands of rows, and drop the columns that a band does not need.

    Returns the weights by band, output and input; and by band, which inputs those are.
    """
    outputs, inputs = matrix.shape
    if inputs <= _WIDEST_BAND:
        return matrix[None], np.arange(inputs)[None]
    fewest = min(ceil_div(inputs, _WIDEST_BAND - 2), outputs)
    count = next((n for n in range(fewest, 2 * fewest) if not outputs % n), fewest)
    bands = np.pad(matrix, [(0, -outputs % count), (0, 0)], "edge").reshape(count, -1, inputs)
    is_read = np.count_nonzero(bands, axis=1) > 0
    firsts, ends = is_read.argmax(axis=1), inputs - is_read[:, ::-1].argmax(axis=1)
    depth = (ends - firsts).max()
    read = np.minimum(firsts, inputs - depth)[:, None] + np.arange(depth)
    return np.take_along_axis(bands, read[:, None], axis=2), read
