"""Operators that only move elements."""

from codesign.base.errors import InputError
from codesign.frontends.tflite.translator import Translations, Translator, affine, spec_of
from codesign.ir.kernels.base import require
from codesign.ir.kernels.layout import Concat, Pad, Reshape, Slice, Transpose


def _reshape(t: Translator) -> str:
    return t.apply(Reshape(t.output.shape), t.value(0))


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
    return t.apply(Pad(tuple(widths[::2]), tuple(widths[1::2]), value), t.value(0))


def _take(t: Translator, positions: list[range]) -> str:
    result = t.apply(Slice.taking(positions), t.value(0))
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
    return _take(t, positions)


OPERATORS: Translations = {
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), _reshape),
    "TRANSPOSE": _transpose,
    "CONCATENATION": _concatenate,
    "PAD": _pad,
    "PADV2": _pad,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
}
