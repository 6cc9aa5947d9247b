"""The kernels of plugins in C."""

from collections.abc import Sequence
from itertools import product

from codesign.base.errors import InputError
from codesign.ir.geometry import Projection
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.constants import Literal
from codesign.ir.kernels.lanewise import Lanewise
from codesign.ir.kernels.templated import Templated
from codesign.ir.kernels.terms import build, inferred
from codesign.software.ccode.elements import C_TYPES, Argument, element, literal

NO_C = (
    "the kernel {} has only a NumPy function, so no C can be made of it; "
    "give its template a body, or plugin.kernel a `c`"
)


@element.register
def _lanewise(kernel: Lanewise, point: Sequence[str], *operands: Argument) -> str:
    def apply(inner: Kernel, own: Sequence[Argument]) -> Argument:
        spec = inferred(inner, [each.spec for each in own])
        if isinstance(inner, Literal):
            return Argument(spec, lambda _: literal(inner.evaluate()[0], spec.dtype))
        return Argument(spec, lambda at: f"(({C_TYPES[spec.dtype]})({element(inner, at, *own)}))")

    return build(kernel.BODY, kernel.named_inputs(operands), {}, apply).at(point)


@element.register
def _templated(kernel: Templated, point: Sequence[str], *operands: Argument) -> str:
    """Its author is given the elements that this point reads, as C, in row-major order."""
    if (spelling := kernel.MEANING.spelling) is None:
        raise InputError(NO_C.format(kernel.NAME))
    shape, inputs, [output] = kernel.signature(*(each.spec for each in operands))
    plain = output == Projection.following(range(len(shape)), shape, len(shape))
    require(plain, f"`c` cannot serve {kernel.NAME}: its result must have the index's shape")
    boxes = [_box(*pair, point) for pair in zip(operands, inputs, strict=True)]
    return f"({kernel.through(spelling, boxes)[0]})"


def _box(operand: Argument, projection: Projection, point: Sequence[str]) -> list[str]:
    corner = [
        " + ".join([str(offset), *(f"{w} * ({i})" for w, i in zip(row, point, strict=True) if w)])
        for row, offset in zip(projection.matrix, projection.offset, strict=True)
    ]
    return [
        operand.at([f"{first} + {step}" for first, step in zip(corner, steps, strict=True)])
        for steps in product(*map(range, projection.shape))
    ]
