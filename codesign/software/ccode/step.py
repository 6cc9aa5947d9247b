"""A step's result at `row` and `col`, from the arrays `in0`... into the arrays `out0`...

No user's text enters the source.
"""

import math
from collections.abc import Iterator
from pathlib import Path

from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Split
from codesign.ir.kernels.rows import Reduce
from codesign.ir.kernels.windows import Windowed
from codesign.schedule.steps import Step
from codesign.software.ccode.elements import (
    C_TYPES,
    Argument,
    array_argument,
    element,
    row_summary,
    variable_argument,
)
from codesign.software.ccode.reductions import reduce


def prelude() -> str:
    return Path(__file__).with_name("prelude.h").read_text(encoding="utf-8")


def parameters(step: Step) -> str:
    reads = (f"const {C_TYPES[spec.dtype]}* in{i}" for i, spec in enumerate(step.specs))
    writes = (f"{C_TYPES[spec.dtype]}* out{i}" for i, spec in enumerate(step.result_specs))
    return ", ".join([*reads, *writes])


def row_statements(step: Step) -> list[str]:
    """What the elements of a row share. These come before any of `element_statements`."""
    head, operands = next(iter(share_operands(step.kernel, _arguments(step))))
    return row_summary(head, _point(step), *operands)


def element_statements(step: Step, reduction_loop: str) -> Iterator[str]:
    """`reduction_loop` runs `j` over the terms of a product."""
    point = _point(step)
    running: list[Argument] = []
    for number, (stage, own) in enumerate(share_operands(step.kernel, _arguments(step))):
        if isinstance(stage, Split):
            break
        operands = running + own
        [spec] = stage.infer(*(operand.spec for operand in operands))
        if isinstance(stage, Matmul | Windowed | Reduce):
            value = yield from reduce(stage, operands, point, reduction_loop)
        else:
            value = element(stage, point, *operands)
        yield f"const {C_TYPES[spec.dtype]} value{number} = {value};"
        running = [variable_argument(f"value{number}", spec)]

    first = 0
    for i, spec in enumerate(step.result_specs):
        own_columns = f"if ({first} <= col && col < {first + spec.cols}) " * (len(step.results) > 1)
        yield f"{own_columns}out{i}[row * {spec.cols} + col - {first}] = {running[0].at(point)};"
        first += spec.cols


def _arguments(step: Step) -> list[Argument]:
    return [array_argument(f"in{i}", spec) for i, spec in enumerate(step.specs)]


def _point(step: Step) -> list[str]:
    shape = step.result_specs[0].shape
    point = [
        f"row / {math.prod(shape[axis + 1 : -1])} % {size}" for axis, size in enumerate(shape[:-1])
    ]
    return ["row", "col"] if len(shape) == 2 else [*point, "col"][: len(shape)]
