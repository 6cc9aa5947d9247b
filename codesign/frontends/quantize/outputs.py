"""Outputs whose parts have steps of their own.

The integers are joined and moved as any others are. Their steps are joined and moved beside them,
as a small constant that broadcasts, so that one pass on the host still decodes the whole output.
"""

import math

from codesign.frontends.quantize.floats import Op
from codesign.frontends.quantize.forms import Forms
from codesign.frontends.quantize.grids import Coded, Grid
from codesign.ir.draft import Draft
from codesign.ir.kernels.layout import Broadcast, Concat, Reshape, Transpose


def joined_parts(forms: Forms, op: Op, whole: Grid) -> Coded:
    """Return a concatenation whose parts have only the type and the zero point of the `whole`."""
    assert isinstance(op.kernel, Concat)
    draft, axis, shape = forms.draft, op.kernel.axis, forms.floats.spec(op.result).shape
    parts = []
    for operand in op.operands:
        own = forms.coded[operand].grid if operand in forms.coded else forms.grids.of(operand)
        if own is None or (own.dtype, own.zero_point) != (whole.dtype, whole.zero_point):
            own = forms.grids.calibrated(operand, whole.dtype)
        parts.append(forms.integers(operand, own if own.zero_point == whole.zero_point else whole))
    steps = [_ranked(draft, part.grid.step, len(shape)) for part in parts]
    sizes = [max(sizes) for sizes in zip(*(draft.specs[step].shape for step in steps), strict=True)]
    spread = []
    for part, step in zip(parts, steps, strict=True):
        sizes[axis] = draft.specs[part.tensor].shape[axis]
        spread.append(draft.op(Broadcast(tuple(sizes)), step))
    integers = draft.op(op.kernel, *(part.tensor for part in parts))
    return Coded(integers, whole._replace(step=draft.op(op.kernel, *spread)))


def moved_parts(forms: Forms, op: Op, grid: Grid) -> Grid:
    """Return the grid of a tensor once it has been reshaped or transposed."""
    draft, kernel, before = forms.draft, op.kernel, forms.floats.spec(op.operands[0]).shape
    if not draft.specs[grid.step].shape:
        return grid
    step = _ranked(draft, grid.step, len(before))
    if isinstance(kernel, Transpose):
        return grid._replace(step=draft.op(kernel, step))
    assert isinstance(kernel, Reshape)
    # Only the axes from the first to the last along which the steps differ need be spelt out.
    varying = [axis for axis, size in enumerate(draft.specs[step].shape) if size > 1] or [0]
    ends = math.prod(before[: varying[0]]), math.prod(before[: varying[-1] + 1])
    old = _axes_between(before, kernel.shape, *ends)
    new = _axes_between(kernel.shape, before, *ends)
    return grid._replace(step=draft.shaped(draft.op(Broadcast(old), step), new))


def _axes_between(
    shape: tuple[int, ...], other: tuple[int, ...], outer: int, inner: int
) -> tuple[int, ...]:
    """Return a shape with 1 in place of its outermost and innermost axes, as far as the `other`
    shape has the same elements in its own, and no further than `outer` and `inner` elements in."""
    products = ([math.prod(own[:n]) for n in range(len(own) + 1)] for own in (shape, other))
    shared = set(mine := next(products)).intersection(next(products))
    first, last = max(n for n in shared if n <= outer), min(n for n in shared if n >= inner)
    return tuple(size if first <= mine[axis] < last else 1 for axis, size in enumerate(shape))


def _ranked(draft: Draft, step: str, rank: int) -> str:
    shape = draft.specs[step].shape
    return draft.shaped(step, (1,) * (rank - len(shape)) + shape)
