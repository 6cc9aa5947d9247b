"""Kernels whose elements need their whole row, in C."""

from collections.abc import Sequence

from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.rows import (
    FixedSoftmax,
    IntegerRows,
    Normalize,
    Rowwise,
    Softmax,
    TableSoftmax,
)
from codesign.software.ccode.elements import Argument, element, literal


def _call(kernel: Rowwise, operands: Sequence[Argument]) -> tuple[str, str, str]:
    """The type of a row's summary, the prelude's name for the kernel, and its last argument."""
    if isinstance(kernel, Softmax):
        return "FloatRow", "softmax", literal(kernel.beta, "float32")
    if isinstance(kernel, Normalize):
        return "NormalRow", "normalize", repr(float(kernel.epsilon))
    table = f"&{operands[1].at(['0'] * len(operands[1].spec.shape))}"
    if isinstance(kernel, FixedSoftmax):
        return "FixedRow", "fixed_softmax", table
    return "IntegerRow", kernel.NAME.removeprefix("cd:"), table


def row_summary(kernel: Kernel, point: Sequence[str], *operands: Argument) -> list[str]:
    """The statements that define `whole`, if the kernel needs it."""
    if not isinstance(kernel, Rowwise):
        return []
    (summary, name, rest), x = _call(kernel, operands), operands[0]
    row = f"&{x.at([*point[:-1], '0'])}"
    if isinstance(kernel, IntegerRows):
        row = f"(const unsigned char*){row}, {128 * (x.spec.dtype == 'int8')}"
    return [f"const {summary} whole = {name}_row({row}, {x.spec.cols}, {rest});"]


@element.register
def _in_row(kernel: Rowwise, point: Sequence[str], *operands: Argument) -> str:
    _, name, rest = _call(kernel, operands)
    value = operands[0].at(point)
    if isinstance(kernel, Softmax | FixedSoftmax | TableSoftmax):
        return f"{name}({value}, whole, {rest})"
    return f"{name}({value}, whole)"
