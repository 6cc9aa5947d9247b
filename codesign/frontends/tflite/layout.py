"""Operators that only move elements."""

import math

from codesign.base.errors import InputError
from codesign.frontends.tflite.translator import Translations, Translator, affine, spec_of
from codesign.ir.kernels.base import require
from codesign.ir.kernels.layout import Concat, Pad, Reshape, Slice, Transpose


def _as_declared(t: Translator) -> str:
    return t.apply(Reshape(t.output.shape), t.value(0))


def _reshape(t: Translator) -> str:
    """The new shape is the second input if that is a vector, and otherwise an option."""
    result, shape = _as_declared(t), _listed_option(t, "NewShapeAsNumpy")
    if t.has(1) and len(t.tensor(1).shape) == 1 and t.tensor(1).shape != (0,):
        shape = t.integers(1)
    if shape and shape != [0]:  # old converters wrote [0] for a scalar
        rest = math.prod(size for size in shape if size > 0)
        t.check_shape([spec_of(t.output).size // rest if size == -1 else size for size in shape])
    return result


def _squeeze(t: Translator) -> str:
    shape, listed = t.tensor(0).shape, _listed_option(t, "SqueezeDimsAsNumpy")
    axes = {axis + len(shape) * (axis < 0) for axis in listed} or range(len(shape))
    t.check_shape([size for axis, size in enumerate(shape) if size != 1 or axis not in axes])
    return _as_declared(t)


def _expand_dims(t: Translator) -> str:
    shape, listed = list(t.tensor(0).shape), t.integers(1)
    require(len(listed) == 1, "it must name one axis")
    shape.insert(listed[0] + (len(shape) + 1) * (listed[0] < 0), 1)
    t.check_shape(shape)
    return _as_declared(t)


def _listed_option(t: Translator, field: str) -> list[int]:
    """Return an option that is a vector, which the accessors give as 0 where it is absent."""
    vector = t.operator.options[field]
    return [] if isinstance(vector, int) else list(map(int, vector))


def _transpose(t: Translator) -> str:
    rank = len(t.tensor(0).shape)
    return t.apply(Transpose(tuple(a + rank * (a < 0) for a in t.integers(1))), t.value(0))


def _concatenate(t: Translator) -> str:
    positions = range(max(1, len(t.operator.inputs)))
    if t.quantised and t.output.scales.size:
        alike = all(affine(t.tensor(position)) == affine(t.output) for position in positions)
        require(alike, "its inputs must have its output's scale and zero point")
    axis = t.operator.options["Axis"]
    kernel = Concat(axis + len(t.output.shape) * (axis < 0))
    return t.activate(t.apply(kernel, *map(t.value, positions)))


def _pad(t: Translator) -> str:
    widths = t.integers(1)
    value = int(t.output.zero_points[0]) if t.quantised and t.output.zero_points.size else 0
    if t.has(2):
        given = t.tensor(2).data
        if given is None or given.size != 1:
            raise InputError("the value that it pads with must be one constant")
        value = given.item()
    return t.apply(Pad.filled(tuple(widths[::2]), tuple(widths[1::2]), value), t.value(0))


def _take(t: Translator, positions: list[range], dropped_axes: int = 0) -> str:
    """`dropped_axes` has a bit set for each axis that the result lacks."""
    result = t.apply(Slice.taking(positions), t.value(0))
    t.check_shape(
        [len(kept) for axis, kept in enumerate(positions) if not dropped_axes >> axis & 1]
    )
    return t.draft.shaped(result, t.output.shape)


def _slice(t: Translator) -> str:
    shape, begins, sizes = spec_of(t.tensor(0)).shape, t.integers(1), t.integers(2)
    require(
        len(shape) == len(begins) == len(sizes), "it must give a start and a size for each axis"
    )
    axes = zip(shape, begins, sizes, strict=True)
    return _take(
        t, [range(begin, whole if size < 0 else begin + size) for whole, begin, size in axes]
    )


def _strided_slice(t: Translator) -> str:
    options, shape = t.operator.options, spec_of(t.tensor(0)).shape
    plain = not (options["EllipsisMask"] or options["NewAxisMask"] or options["Offset"])
    require(plain, "an ellipsis, new axes and offsets are not supported")
    begins, ends, steps = map(t.integers, (1, 2, 3))
    matching = len(begins) == len(ends) == len(steps) <= len(shape) and 0 not in steps
    require(matching, "it must give a start, an end and a step that is not 0 for each axis")
    positions = [range(size) for size in shape]
    for axis, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        open_begin, open_end, single = (
            options[mask] >> axis & 1 for mask in ("BeginMask", "EndMask", "ShrinkAxisMask")
        )
        taken = positions[axis][
            None if open_begin else begin : None if open_end or single else end : step
        ]
        positions[axis] = taken[:1] if single else taken
    return _take(t, positions, options["ShrinkAxisMask"])


OPERATORS: Translations = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _expand_dims,
    "TRANSPOSE": _transpose,
    "CONCATENATION": _concatenate,
    "PAD": _pad,
    "PADV2": _pad,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
}
