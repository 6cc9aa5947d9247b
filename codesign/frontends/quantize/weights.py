"""Constant factors as integers: those that a quantised model has, or a step for each column."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codesign.frontends.quantize.floats import Op, only_moves
from codesign.frontends.quantize.grids import CODED_TYPES, TINY, Grid, Grids
from codesign.ir.dtypes import limits
from codesign.ir.kernels.coding import Decode, Encode
from codesign.ir.kernels.layout import Gather, Pad
from codesign.ir.kernels.windows import Pool

_MOST_TRACED = 2**27  # elements whose steps are followed through a rearrangement


class Coded(NamedTuple):
    """A new tensor. The grid of weights may have a step for each column."""

    tensor: str
    grid: Grid


def given_weights(grids: Grids, tensor: str) -> Coded | None:
    """The integers behind a fixed tensor that is decoded, and then perhaps rearranged."""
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
    """Which of the steps each column has, if none has several."""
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


def calibrated_weights(grids: Grids, tensor: str, dtype: str, least_step: str | None) -> Coded:
    constant = grids.constant(tensor)
    step = grids.times(grids.peaks(constant, grids.floats.spec(tensor).cols), 1 / limits(dtype)[1])
    step = grids.combined("maximum", step, TINY)
    step = grids.combined("maximum", step, least_step) if least_step else step
    return Coded(grids.draft.op(Encode(dtype), constant, step), Grid(step, 0, dtype))
