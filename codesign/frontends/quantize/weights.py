"""Constant factors as integers: those that a quantised model has, or a step for each column."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codesign.frontends.quantize.floats import Op, only_moves
from codesign.frontends.quantize.grids import CODED_TYPES, TINY, Coded, Grid, Grids
from codesign.ir.dtypes import BYTES, bits_holding, limits, narrow_limits
from codesign.ir.kernels.arithmetic import Add, Matmul
from codesign.ir.kernels.coding import BestSteps, Decode, Encode, Threshold
from codesign.ir.kernels.layout import Broadcast, Gather, Pad
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.statistics import MEAN

_MOST_TRACED = 2**27  # elements whose steps are followed through a rearrangement
_MOST_BITS_BY_CHANCE = 6  # an 8-bit layer may happen to need only 7, which is not worth packing


def given_weights(grids: Grids, tensor: str) -> Coded | None:
    """Return the integers behind a fixed tensor that is decoded and then rearranged, or None."""
    floats, draft, moves = grids.floats, grids.draft, list[Op]()
    while (
        (op := floats.makers.get(tensor))
        and only_moves(op.kernel)
        and not isinstance(op.kernel, Pool)
    ):
        moves.insert(0, op)
        tensor = op.operands[0]
    if op is None or not isinstance(op.kernel, Decode):
        return None
    spec = floats.spec(op.operands[0])
    if spec.dtype not in CODED_TYPES or spec.shape != floats.spec(tensor).shape:
        return None
    integers, step = map(grids.constant, op.operands)
    if draft.specs[step].shape:
        if (picks := _steps_by_column(grids, op, moves)) is None:
            return None
        step = draft.op(Gather(0), draft.shaped(step, (draft.specs[step].size,)), picks)
    for move in moves:
        kernel = move.kernel
        kernel = replace(kernel, value=op.kernel.zero_point) if isinstance(kernel, Pad) else kernel
        integers = draft.op(kernel, integers, *map(grids.constant, move.operands[1:]))
    return Coded(integers, Grid(step, op.kernel.zero_point, spec.dtype))


def _steps_by_column(grids: Grids, decode: Op, moves: list[Op]) -> str | None:
    """Return a constant that says which step each column has, or None if one has several."""
    floats = grids.floats
    others = [[floats.known(operand) for operand in move.operands[1:]] for move in moves]
    largest = max(floats.spec(op.result).size for op in (decode, *moves))
    if largest > _MOST_TRACED or any(known is None for each in others for known in each):
        return None
    steps = floats.spec(decode.operands[1])
    numbers = np.arange(1, steps.size + 1, dtype=np.int32).reshape(steps.shape)  # 0 is padding
    numbers = np.broadcast_to(numbers, floats.spec(decode.result).shape)
    for move, known in zip(moves, others, strict=True):
        [numbers] = move.kernel.evaluate(numbers, *(each for each in known if each is not None))
    last = numbers.max(axis=tuple(range(numbers.ndim - 1)))
    if not np.all((numbers == last) | (numbers == 0)):
        return None
    return grids.draft.constant(np.asarray(last - 1))


def narrowest(grids: Grids, w: Coded) -> tuple[Coded, int]:
    """Return a model's own weights in the fewest bits that hold them, with that number.

    It is 0 if they take whole elements. A zero point is kept only where that saves a bit.
    """
    values = grids.draft.known.get(w.tensor)
    if values is None or w.grid.dtype not in BYTES:
        return w, 0
    centred = values.astype(np.int16) - np.int16(w.grid.zero_point)
    low, high = min(int(centred.min()), 0), max(int(centred.max()), 0)
    zero_points = 0, -((low + high + 1) // 2)
    widths = [bits_holding("int8", low + zero, high + zero) or 8 for zero in zero_points]
    if not centred.all() or min(widths) < widths[0]:  # one bit is only for signs
        widths = [max(each, 2) for each in widths]
    bits, zero_point = min(widths), zero_points[widths.index(min(widths))]
    if bits > (7 if grids.floats.has_levels else _MOST_BITS_BY_CHANCE):
        return w, 0
    label = grids.draft.nodes[w.tensor].label
    moved = grids.draft.constant((centred + zero_point).astype(np.int8), label)
    return Coded(moved, Grid(w.grid.step, zero_point, "int8")), bits


def calibrated_weights(grids: Grids, constant: str, bits: int, least_step: str | None) -> Coded:
    """Encode a new float constant with a step for each column, none below `least_step`.

    Whole bytes span the greatest value. Fewer bits do better if the largest values saturate.
    """
    draft, spec, dtype = grids.draft, grids.draft.specs[constant], f"int{max(bits, 8)}"
    if bits < 8:
        step = draft.op(BestSteps(bits), draft.shaped(constant, (spec.rows, spec.cols)))
        step = draft.shaped(step, (spec.cols,) * (spec.cols > 1))
    else:
        step = grids.times(grids.peaks(constant, spec.cols), 1 / limits(dtype)[1])
    step = grids.combined("maximum", step, TINY)
    step = grids.combined("maximum", step, least_step) if least_step else step
    if bits == 1:
        zero = draft.constant(np.zeros((1, 1), np.float32))
        return Coded(draft.op(Threshold(dtype, -1, 2), constant, zero), Grid(step, 0, dtype))
    encode = Encode(dtype, 0, *narrow_limits(dtype, bits)) if bits < 8 else Encode(dtype)
    return Coded(draft.op(encode, constant, step), Grid(step, 0, dtype))


class LayerWeights(NamedTuple):
    """A layer's calibrated weights, and the step and the bias that go with them."""

    coded: Coded
    x_step: str  # one for all channels; the weights have taken over any differences
    bias: str | None
    rounded: str  # the float weights that the integers stand for


def layer_weights(
    grids: Grids, op: Op, x_step: str, bits: int, bias: str | None, least_product: str | None
) -> LayerWeights:
    """Quantise the constant factor of a product whose other factor has `x_step`.

    `least_product` bounds the product of the two steps from below, so that sums fit 32 bits.
    """
    draft, exact, shares = grids.draft, grids.constant(op.operands[1]), None
    if draft.specs[x_step].shape:
        steps, x_step = x_step, grids.peaks(x_step, 1)
        shares = grids.combined("divide", steps, x_step)
        is_depthwise = isinstance(op.kernel, Conv) and op.kernel.groups > 1
        shares = shares if is_depthwise else draft.shaped(shares, (draft.specs[shares].size, 1))
    least_step = least_product and grids.combined("divide", least_product, x_step)
    scaled = grids.times(exact, shares) if shares else exact
    coded = calibrated_weights(grids, scaled, bits, least_step)
    rounded = draft.op(Decode(), coded.tensor, coded.grid.step)
    rounded = grids.combined("divide", rounded, shares) if shares else rounded
    if bias and bits <= 8 and isinstance(op.kernel, Matmul | Conv):
        lost = _mean_result(grids, op, grids.combined("subtract", exact, rounded))
        bias = draft.op(Add(), bias, lost) if lost else bias
    return LayerWeights(coded, x_step, bias, rounded)


def _mean_result(grids: Grids, op: Op, weights: str) -> str | None:
    """Return the mean of each column of a product with other weights, if that is cheap to find.

    Rounded weights shift a layer's results, since activations are seldom centred. The bias can take
    that shift back.
    """
    draft, x = grids.draft, grids.floats.spec(op.operands[0])
    cols = draft.specs[weights].cols
    if op.operands[0] in grids.floats.fixed or len(draft.specs[weights].shape) == 3:
        return None
    mean = grids.observed(op.operands[0], MEAN)
    if isinstance(op.kernel, Matmul):
        return draft.op(op.kernel, mean, weights)
    # Over a whole image, so that the taps which fall in the padding do not count.
    results = draft.op(op.kernel, draft.op(Broadcast((1, *x.shape[1:])), mean), weights)
    average = Pool(mode="average", size=draft.specs[results].shape[1:3])
    return draft.shaped(draft.op(average, results), (cols,))
