"""Slices, concatenations and pads that a product reads through, so that they need not be made."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from codesign.ir.dtypes import item_bytes
from codesign.ir.kernels.layout import Concat, Pad, Slice
from codesign.ir.kernels.windows import Conv
from codesign.software.launcher.cuda import CHUNK_BYTES
from codesign.software.statements import Op, Statement, Tensor

_MOST_VIEWS, _MOST_PARTS = 16, 8


def through_views(statement: Statement, makers: Mapping[str, Op]) -> Statement:
    """Return a statement whose product reads `x` through the operations that only rearrange it.

    `makers` has the operation that gives each tensor.
    """
    if not statement.product:
        return statement
    pad = makers.get(statement.x.id)
    padded = replace(statement, views=(pad,)) if pad and _pads_window(pad, statement) else statement
    whole = replace(padded, views=(*_of_channels(padded.x, makers), *padded.views))
    # A GPU stages whole chunks at a time if it can, and a view must not take that from it.
    chunk = CHUNK_BYTES // item_bytes(whole.x.spec.dtype)
    sizes = (size for part in whole.x_parts for size in (part.first, part.count, part.pitch))
    keeps_chunks = whole.x.spec.cols % chunk != 0 or all(size % chunk == 0 for size in sizes)
    return whole if keeps_chunks and len(whole.x_parts) <= _MOST_PARTS else padded


def _pads_window(op: Op, statement: Statement) -> bool:
    """Return whether an operation adds just what the statement's own padding would."""
    pad, conv = op.kernel, statement.product
    if not (isinstance(pad, Pad) and isinstance(conv, Conv) and op.result.spec == statement.x.spec):
        return False
    is_spatial = not any((*pad.before[::3], *pad.after[::3]))
    return is_spatial and pad.fill == conv.x_zero_point and not op.operands[0].fixed


def _of_channels(x: Tensor, makers: Mapping[str, Op]) -> Sequence[Op]:
    """Return the slices and concatenations of channels that lead to a tensor, in running order."""
    found: dict[Op, None] = {}

    def visit(tensor: Tensor, depth: int) -> None:
        op = makers.get(tensor.id)
        if op and op not in found and depth and _moves_channels(op, tensor):
            for operand in op.operands:
                visit(operand, depth - 1)
            found[op] = None

    visit(x, _MOST_VIEWS)
    return list(found) if len(found) <= _MOST_VIEWS else ()


def _moves_channels(op: Op, read: Tensor) -> bool:
    kernel, result = op.kernel, op.result.spec
    if result.cols != read.spec.cols or not result.shape or any(each.fixed for each in op.operands):
        return False
    if isinstance(kernel, Concat):
        return kernel.axis == len(result.shape) - 1
    is_box = isinstance(kernel, Slice) and all(step == 1 for step in kernel.steps)
    return is_box and result.shape[:-1] == op.operands[0].spec.shape[:-1]
