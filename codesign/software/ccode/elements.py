"""What each kernel does to one element, in C."""

import math
from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from codesign.ir.dtypes import Spec, limits
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import Decode, Encode, EncodeInput, WeightedAdd
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Pad, Slice, Transpose
from codesign.ir.kernels.quantized import (
    HEADROOM_BITS,
    Dequantize,
    Lookup,
    Multiply,
    Quantize,
    ScaledAdd,
)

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
        own = point[len(point) - len(self.spec.shape) :]
        return self.at(
            [i if size > 1 else "0" for i, size in zip(own, self.spec.shape, strict=True)]
        )


def array_argument(name: str, spec: Spec) -> Argument:
    def at(point: Sequence[str]) -> str:
        terms = [
            f"({index}) * {math.prod(spec.shape[axis + 1 :])}LL"
            for axis, index in enumerate(point)
            if index != "0"
        ]
        return f"{name}[{' + '.join(terms) or 0}]"

    return Argument(spec, at)


def literal(value: Any, dtype: str) -> str:
    if dtype == "float32" and not math.isfinite(value):  # NVRTC has no INFINITY or NAN
        return f"from_half({np.float16(value).view(np.uint16)})"
    return (
        f"{float(np.float32(value))!r}f"
        if dtype == "float32"
        else f"({C_TYPES[dtype]}){int(value)}LL"
    )


@singledispatch
def element(kernel: Kernel, point: Sequence[str], *operands: Argument) -> str:
    """The result's element at `point`."""
    raise TypeError(f"{kernel.NAME} has no form for one element")


@element.register
def _sum(kernel: Add | Bias, point: Sequence[str], x: Argument, y: Argument) -> str:
    if x.spec.dtype == "float32":
        return f"{x.broadcast(point)} + {y.broadcast(point)}"
    return f"(unsigned){x.broadcast(point)} + (unsigned){y.broadcast(point)}"


@element.register
def _clamp(kernel: Clamp | Relu, point: Sequence[str], x: Argument) -> str:
    value = x.at(point)
    for name, bound in (kernel.params() if isinstance(kernel, Clamp) else {"low": 0}).items():
        limit = "float_" * (x.spec.dtype == "float32") + (
            "at_least" if name == "low" else "at_most"
        )
        value = f"{limit}({value}, {literal(bound, x.spec.dtype)})"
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
def _scaled_add(
    kernel: ScaledAdd | WeightedAdd,
    point: Sequence[str],
    x: Argument,
    y: Argument,
    *given: Argument,
) -> str:
    def scaled(value: str, scale: Sequence[object]) -> str:
        return f"rescale({value}, {scale[0]}, {scale[1]}, DOUBLE)"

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
    return product(
        x.broadcast(point),
        kernel.x_zero_point,
        y.broadcast(point),
        kernel.y_zero_point,
        x.spec.dtype,
    )


@element.register
def _lookup(kernel: Lookup, point: Sequence[str], x: Argument, table: Argument) -> str:
    return table.at([f"(unsigned char){x.at(point)}"])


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
    low, high = limits(kernel.dtype)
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
    choices, first = "", 0
    for piece in pieces:
        within = piece.at(
            [f"{i} - {first}" if axis == kernel.axis else i for axis, i in enumerate(point)]
        )
        first += piece.spec.shape[kernel.axis]
        choices += (
            within if piece is pieces[-1] else f"{point[kernel.axis]} < {first} ? {within} : "
        )
    return choices
