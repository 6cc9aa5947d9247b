"""What each kernel does to one element, in C.

Like the reference, the named elementwise functions work in double precision.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from codesign.base.errors import InputError
from codesign.ir.dtypes import Spec, limits
from codesign.ir.geometry import Projection
from codesign.ir.kernels.arithmetic import (
    FINE_BITS,
    FINE_REACH,
    Add,
    Bias,
    Clamp,
    FineBias,
    Relu,
    Requantize,
)
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.coding import Decode, Encode, EncodeInput, Threshold, WeightedAdd
from codesign.ir.kernels.constants import Literal
from codesign.ir.kernels.functions import Binary, Cast, Select, Unary
from codesign.ir.kernels.lanewise import Lanewise
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Pad, Slice, Transpose
from codesign.ir.kernels.quantized import (
    HEADROOM_BITS,
    Dequantize,
    Interpolate,
    Lookup,
    Multiply,
    Quantize,
    ScaledAdd,
)
from codesign.ir.kernels.rows import (
    FixedNormalize,
    FixedSoftmax,
    IntegerRows,
    Normalize,
    Rowwise,
    Softmax,
    TableSoftmax,
)
from codesign.ir.kernels.templated import Templated
from codesign.ir.kernels.terms import build, inferred

C_TYPES = {
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "int32": "int",
    "float32": "float",
    "bool": "unsigned char",
    "float16": "unsigned short",  # its bits
    "float64": "double",
    "int64": "long long",
}


class Argument(NamedTuple):
    """An operand. `at` spells its element at a point, given as a C expression for each axis."""

    spec: Spec
    at: Callable[[Sequence[str]], str]

    def broadcast(self, point: Sequence[str]) -> str:
        """Return its element at a point of a larger shape, as NumPy would broadcast it."""
        shape = self.spec.shape
        own = point[len(point) - len(shape) :]
        return self.at([i if size > 1 else "0" for i, size in zip(own, shape, strict=True)])


def array_argument(name: str, spec: Spec) -> Argument:
    suffix = "LL" * (spec.size >= 2**31)  # a small processor is slow on long indices

    def at(point: Sequence[str]) -> str:
        terms = [
            f"({index}) * {math.prod(spec.shape[axis + 1 :])}{suffix}"
            for axis, index in enumerate(point)
            if index != "0"
        ]
        return f"{name}[{' + '.join(terms) or 0}]"

    return Argument(spec, at)


def variable_argument(name: str, spec: Spec) -> Argument:
    """Return an operand whose element is at hand as `name`, whatever the point."""
    return Argument(spec, lambda _: name)


def literal(value: Any, dtype: str) -> str:
    if dtype != "float32":
        return f"({C_TYPES[dtype]}){int(value)}LL"
    if not math.isfinite(value):  # NVRTC has no INFINITY or NAN
        return f"from_half({np.float16(value).view(np.uint16)})"
    return f"{float(np.float32(value))!r}f"


@singledispatch
def element(kernel: Kernel, point: Sequence[str], *operands: Argument) -> str:
    """Return a C expression for the element of the kernel's result at `point`."""
    raise TypeError(f"{kernel.NAME} has no form for one element")


@element.register
def _sum(kernel: Add | Bias, point: Sequence[str], x: Argument, y: Argument) -> str:
    if x.spec.dtype == "float32":
        return f"{x.broadcast(point)} + {y.broadcast(point)}"
    return f"(unsigned){x.broadcast(point)} + (unsigned){y.broadcast(point)}"


@element.register
def _fine_bias(kernel: FineBias, point: Sequence[str], x: Argument, bias: Argument) -> str:
    held = f"at_most(at_least({x.at(point)}, {-FINE_REACH}), {FINE_REACH - 1})"
    return f"((unsigned){held} << {FINE_BITS}) + (unsigned){bias.broadcast(point)}"


@element.register
def _clamp(kernel: Clamp | Relu, point: Sequence[str], x: Argument) -> str:
    value, prefix = x.at(point), "float_" if x.spec.dtype == "float32" else ""
    for name, bound in (kernel.params() if isinstance(kernel, Clamp) else {"low": 0}).items():
        limit = "at_least" if name == "low" else "at_most"
        value = f"{prefix}{limit}({value}, {literal(bound, x.spec.dtype)})"
    return value


@element.register
def _requantize(
    kernel: Requantize, point: Sequence[str], x: Argument, multiplier: Argument, shift: Argument
) -> str:
    scale = f"{multiplier.broadcast(point)}, {shift.broadcast(point)}, {kernel.rounding.upper()}"
    value = f"rescale({x.at(point)} - ({kernel.x_zero_point}), {scale}) + ({kernel.zero_point}LL)"
    low, high = limits(kernel.dtype)
    return f"at_most(at_least({value}, {low}LL), {high}LL)"


@element.register
def _scaled_add(kernel: ScaledAdd | WeightedAdd, point: Sequence[str], *operands: Argument) -> str:
    def scaled(value: str, scale: Sequence[object]) -> str:
        return f"rescale({value}, {scale[0]}, {scale[1]}, DOUBLE)"

    x, y, *given = operands
    scales: list[Sequence[object]]
    if isinstance(kernel, ScaledAdd):
        scales = [kernel.x_scale, kernel.y_scale, kernel.scale]
    else:
        order = "102" if kernel.swapped else "012"
        scales = [[given[0].at([row, part]) for part in "01"] for row in order]
    sides = (x, kernel.x_zero_point, scales[0]), (y, kernel.y_zero_point, scales[1])
    terms = (
        scaled(f"({v.broadcast(point)} - ({zero})) * {2**HEADROOM_BITS}LL", s)
        for v, zero, s in sides
    )
    total = f"{scaled(' + '.join(terms), scales[2])} + ({kernel.zero_point})"
    return f"at_most(at_least({total}, {kernel.low}LL), {kernel.high}LL)"


def product(x: str, x_zero_point: int, y: str, y_zero_point: int, dtype: str) -> str:
    if dtype == "float32":
        return f"{x} * {y}"
    return f"((unsigned){x} - {x_zero_point % 2**32}u) * ((unsigned){y} - {y_zero_point % 2**32}u)"


@element.register
def _multiply(kernel: Multiply, point: Sequence[str], x: Argument, y: Argument) -> str:
    left, right = x.broadcast(point), y.broadcast(point)
    return product(left, kernel.x_zero_point, right, kernel.y_zero_point, x.spec.dtype)


@element.register
def _lookup(kernel: Lookup, point: Sequence[str], x: Argument, table: Argument) -> str:
    return table.at([f"(unsigned char){x.at(point)}"])


@element.register
def _interpolate(kernel: Interpolate, point: Sequence[str], x: Argument, table: Argument) -> str:
    return f"between_knots(&{table.at(['0'])}, {x.at(point)} + 32768)"


@element.register
def _threshold(kernel: Threshold, point: Sequence[str], x: Argument, thresholds: Argument) -> str:
    row = thresholds.at([point[-1] if thresholds.spec.rows > 1 else "0", "0"])
    count = f"reached_{x.spec.dtype}({x.at(point)}, &{row}, {thresholds.spec.cols})"
    return f"({kernel.first}LL) + {kernel.stride}LL * {count}"


@element.register
def _quantize(kernel: Quantize, point: Sequence[str], x: Argument) -> str:
    low, high = limits(kernel.dtype)
    steps = f"{x.at(point)} / {literal(kernel.scale, 'float32')}"
    return f"quantize({steps}, {kernel.zero_point}, {low}, {high})"


@element.register
def _dequantize(kernel: Dequantize, point: Sequence[str], x: Argument) -> str:
    return f"({x.at(point)} - ({kernel.zero_point})) * {literal(kernel.scale, 'float32')}"


@element.register
def _encode(kernel: Encode, point: Sequence[str], x: Argument, step: Argument) -> str:
    low, high = kernel.bounds
    steps = f"{x.broadcast(point)} / {step.broadcast(point)}"
    return f"encode({steps}, {kernel.zero_point}LL, {low}LL, {high}LL)"


@element.register
def _encode_input(kernel: EncodeInput, point: Sequence[str], x: Argument, step: Argument) -> str:
    transpose, encode = kernel.parts
    moved = Argument(transpose.infer(x.spec)[0], lambda point: element(transpose, point, x))
    return element(encode, point, moved, step)


@element.register
def _decode(kernel: Decode, point: Sequence[str], x: Argument, step: Argument) -> str:
    return f"(float)({x.broadcast(point)} - ({kernel.zero_point}LL)) * {step.broadcast(point)}"


@element.register
def _broadcast(kernel: Broadcast, point: Sequence[str], x: Argument) -> str:
    return x.broadcast(point)


@element.register
def _gather(kernel: Gather, point: Sequence[str], x: Argument, indices: Argument) -> str:
    first, end = kernel.axis, kernel.axis + len(indices.spec.shape)
    index = f"modulo({indices.at(point[first:end])}, {x.spec.shape[first]}LL)"
    return x.at([*point[:first], index, *point[end:]])


@element.register
def _transpose(kernel: Transpose, point: Sequence[str], x: Argument) -> str:
    return x.at([point[kernel.axes.index(axis)] for axis in range(len(point))])


@element.register
def _slice(kernel: Slice, point: Sequence[str], x: Argument) -> str:
    taken = zip(point, kernel.positions(), strict=True)
    return x.at([f"{positions.start} + ({index}) * {positions.step}" for index, positions in taken])


@element.register
def _pad(kernel: Pad, point: Sequence[str], x: Argument) -> str:
    moved = [f"{index} - {before}" for index, before in zip(point, kernel.before, strict=True)]
    inside = (f"0 <= {i} && {i} < {size}" for i, size in zip(moved, x.spec.shape, strict=True))
    return f"{' && '.join(inside)} ? {x.at(moved)} : {literal(kernel.fill, x.spec.dtype)}"


@element.register
def _concat(kernel: Concat, point: Sequence[str], *pieces: Argument) -> str:
    choices, first, axis = "", 0, kernel.axis
    for piece in pieces:
        within = piece.at([*point[:axis], f"{point[axis]} - {first}", *point[axis + 1 :]])
        first += piece.spec.shape[axis]
        choices += within if piece is pieces[-1] else f"{point[axis]} < {first} ? {within} : "
    return choices


_UNARY = {
    "abs": "fabs({x})",
    "negate": "-{x}",
    "sign": "({x} != {x} ? {x} : ({x} > 0) - ({x} < 0))",
    "round": "rint({x})",
    "round_ties_away": "round({x})",
    "round_ties_in": "copysign(ceil(fabs({x}) - 0.5), {x})",
    "round_away": "copysign(ceil(fabs({x})), {x})",
    "round_in": "trunc({x})",
    "round_float16": "from_half(to_half({x}))",
    "sigmoid": "1 / (1 + exp(-{x}))",
    "softplus": "fmax({x}, 0.0) + log1p(exp(-fabs({x})))",
    "gelu": "{x} / 2 * (1 + erf({x} / sqrt(2.0)))",
    "gelu_tanh": "{x} / 2 * (1 + tanh(0.7978845608028654 * ({x} + 0.044715 * {x} * {x} * {x})))",
    "elu": "({x} < 0 ? {alpha} * expm1({x}) : {x})",
    "leaky_relu": "({x} < 0 ? {alpha} * {x} : {x})",
}
_BINARY = {
    "subtract": "{x} - {y}",
    "divide": "{x} / {y}",
    "maximum": "({x} > {y} || {x} != {x} ? {x} : {y})",
    "minimum": "({x} < {y} || {x} != {x} ? {x} : {y})",
    "power": "pow({x}, {y})",
    "equal": "{x} == {y}",
    "less": "{x} < {y}",
    "less_equal": "{x} <= {y}",
}
_OF_INTEGERS = {
    "abs": "at_least({x}, -{x})",
    "sign": "at_most(at_least({x}, -1), 1)",
    "divide": "({y} ? {x} / {y} : 0)",
    "maximum": "at_least({x}, {y})",
    "minimum": "at_most({x}, {y})",
}


def _spelling(table: dict[str, str], function: str, x: Argument) -> str:
    usual = table.get(function, f"{function}({{x}})")
    return usual if x.spec.dtype == "float32" else _OF_INTEGERS.get(function, usual)


def _widened(x: Argument, point: Sequence[str]) -> str:
    return f"({'double' if x.spec.dtype == 'float32' else 'wide'}){x.broadcast(point)}"


@element.register
def _unary(kernel: Unary, point: Sequence[str], x: Argument) -> str:
    form = _spelling(_UNARY, kernel.function, x)
    return form.format(x=_widened(x, point), alpha=f"({float(kernel.alpha)!r})")


@element.register
def _binary(kernel: Binary, point: Sequence[str], x: Argument, y: Argument) -> str:
    return _spelling(_BINARY, kernel.function, x).format(x=_widened(x, point), y=_widened(y, point))


@element.register
def _select(kernel: Select, point: Sequence[str], *operands: Argument) -> str:
    return "{} ? {} : {}".format(*(operand.broadcast(point) for operand in operands))


@element.register
def _cast(kernel: Cast, point: Sequence[str], x: Argument) -> str:
    value = f"from_half({x.at(point)})" if x.spec.dtype == "float16" else x.at(point)
    if kernel.dtype in ("bool", "float16"):
        return f"{value} != 0" if kernel.dtype == "bool" else f"to_half({value})"
    truncates = x.spec.dtype.startswith("float") and not kernel.dtype.startswith("float")
    return f"truncated({value})" if truncates else value


def _call(kernel: Rowwise, operands: Sequence[Argument]) -> tuple[str, str, str]:
    """Return the C type of a row's summary, the kernel's name in C, and its last arguments."""
    if isinstance(kernel, Softmax):
        return "FloatRow", "softmax", literal(kernel.beta, "float32")
    if isinstance(kernel, Normalize):
        return "NormalRow", "normalize", repr(float(kernel.epsilon))
    table = f"&{operands[1].at(['0'] * len(operands[1].spec.shape))}"
    if isinstance(kernel, FixedSoftmax):
        return "FixedRow", "fixed_softmax", table
    name = kernel.NAME.removeprefix("cd:") + "_of_halves" * (operands[0].spec.dtype == "int16")
    if isinstance(kernel, FixedNormalize):
        epsilon = operands[1]
        parts = (
            [epsilon.at([part]) for part in "01"] if epsilon.spec.shape else [epsilon.at([]), "0"]
        )
        return "IntegerRow", name, ", ".join(parts)
    return "IntegerRow", name, table


def row_summary(kernel: Kernel, point: Sequence[str], *operands: Argument) -> list[str]:
    """Return the statements that define `whole`, the summary of a row, if the kernel needs it."""
    if not isinstance(kernel, Rowwise):
        return []
    (summary, name, rest), x = _call(kernel, operands), operands[0]
    row = f"&{x.at([*point[:-1], '0'])}"
    if isinstance(kernel, IntegerRows) and x.spec.dtype != "int16":
        row = f"(const unsigned char*){row}, {128 * (x.spec.dtype == 'int8')}"
    return [f"const {summary} whole = {name}_row({row}, {x.spec.cols}, {rest});"]


@element.register
def _in_row(kernel: Rowwise, point: Sequence[str], *operands: Argument) -> str:
    _, name, rest = _call(kernel, operands)
    value = operands[0].at(point)
    if isinstance(kernel, Softmax | FixedSoftmax | TableSoftmax):
        return f"{name}({value}, whole, {rest})"
    return f"{name}({value}, whole)"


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
    """Call the plugin's own spelling on the C for each element that this point reads."""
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
        for steps in itertools.product(*map(range, projection.shape))
    ]
