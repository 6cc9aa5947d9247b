"""Operators that reshape, join, cut and pad."""

import math
from collections.abc import Sequence

import numpy as np

from codesign.base.errors import InputError
from codesign.frontends.algebra import Value
from codesign.frontends.composites import continued, tile
from codesign.frontends.tflite.numerics import round_away
from codesign.frontends.tflite.quantization import affine
from codesign.frontends.tflite.translator import (
    EVERY_TYPE,
    REAL,
    WHOLE,
    Translation,
    Translations,
    Translator,
)
from codesign.ir.kernels.base import require
from codesign.ir.kernels.layout import Pad


def _reshape(t: Translator) -> Value:
    """The new shape is the second input if that is a vector, and otherwise an option."""
    x, shape = t.value(0), _listed_option(t, "NewShapeAsNumpy")
    if t.has(1) and len(t.tensor(1).shape) == 1 and t.tensor(1).shape != (0,):
        shape = t.integers(1)
    if shape in ([], [0]):  # old converters wrote [0] for a scalar
        shape = list(t.output.shape)
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0 and x.size % rest == 0:
        shape[shape.index(-1)] = x.size // rest
    require(min(shape, default=0) >= 0, f"cannot reshape {x} to {shape}")
    return t.g.reshape(x, shape)


def _squeeze(t: Translator) -> Value:
    x = t.value(0)
    listed = {t.axis(axis, x.rank) for axis in _listed_option(t, "SqueezeDimsAsNumpy")}
    axes = listed or range(x.rank)
    return t.g.reshape(x, [n for axis, n in enumerate(x.shape) if n != 1 or axis not in axes])


def _with_axis(t: Translator, x: Value, axis: int) -> Value:
    axis = t.axis(axis, x.rank + 1)
    return t.g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _one(t: Translator, position: int) -> int:
    require(len(listed := t.integers(position)) == 1, "it must name one axis")
    return listed[0]


def _listed_option(t: Translator, field: str) -> list[int]:
    """Return an option that is a vector, which the accessors give as 0 where it is absent."""
    vector = t.operator.options[field]
    return [] if isinstance(vector, int) else list(map(int, vector))


def _transpose(t: Translator) -> Value:
    x = t.value(0)
    return x.transposed([t.axis(axis, x.rank) for axis in t.integers(1)])


def _pieces(t: Translator) -> list[Value]:
    """Return the inputs on the output's scale. Only uint8 may need that done."""
    pieces = [t.value(position) for position in range(max(1, len(t.operator.inputs)))]
    if not (t.quantised and t.output.scales.size):
        return pieces
    result = affine(t.output)
    for position, piece in enumerate(pieces):
        if (own := t.affine(position)) == result:
            continue
        rescales = t.operator.name == "CONCATENATION" and own.dtype == result.dtype == "uint8"
        require(rescales, "its inputs must have its output's scale and zero point")
        ratio = np.float32(own.scale) * (1 / np.float32(result.scale))
        steps = np.arange(256, dtype=np.float32) * ratio - np.float32(own.zero_point) * ratio
        pieces[position] = t.look_up(piece, result.saturated(round_away(steps)))
    return pieces


def _concatenate(t: Translator) -> Value:
    pieces = [piece for piece in _pieces(t) if piece.size] or [t.value(0)]
    return t.activate(t.g.concat(pieces, t.axis(t.operator.options["Axis"], pieces[0].rank)))


def _pack(t: Translator) -> Value:
    axis = t.axis(t.operator.options["Axis"], t.value(0).rank + 1)
    return t.g.concat([_with_axis(t, piece, axis) for piece in _pieces(t)], axis)


def _unpack(t: Translator) -> list[Value]:
    x, count = t.value(0), len(t.operator.outputs)
    axis = t.axis(t.operator.options["Axis"], x.rank)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [t.g.reshape(piece, shape) for piece in t.g.split(x, axis, [1] * count)]


def _split(t: Translator) -> list[Value]:
    x, count = t.value(1), len(t.operator.outputs)
    axis = t.axis(_one(t, 0), x.rank)
    return t.g.split(x, axis, [x.shape[axis] // count] * count)


def _split_unevenly(t: Translator) -> list[Value]:
    x, sizes = t.value(0), t.integers(1)
    axis = t.axis(_one(t, 2), x.rank)
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    require(len(sizes) == len(t.operator.outputs), f"it must have {len(sizes)} outputs")
    return t.g.split(x, axis, sizes)


def padded(t: Translator, x: Value, widths: Sequence[int], value: float | None = None) -> Value:
    """Return `x` with the widths before and after each axis, by default of what stands for 0."""
    if value is None:
        value = int(t.output.zero_points[0]) if t.quantised and t.output.zero_points.size else 0
    if len(widths) == 2 * x.rank and not any(widths):
        return x
    return t.g.apply(Pad.filled(tuple(widths[::2]), tuple(widths[1::2]), value), x)


def _pad(t: Translator) -> Value:
    if not t.has(2):
        return padded(t, t.value(0), t.integers(1))
    if (given := t.g.known(t.value(2))) is None or given.size != 1:
        raise InputError("the value that it pads with must be one constant")
    return padded(t, t.value(0), t.integers(1), given.item())


def _mirror_pad(t: Translator) -> Value:
    x, widths, has_edge = t.value(0), t.integers(1), bool(t.operator.options["Mode"])
    require(len(widths) == 2 * x.rank, f"it must give {2 * x.rank} widths")
    for axis, ends in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        fits = min(ends) >= 0 and max(ends) < x.shape[axis] + has_edge
        require(fits, f"it cannot mirror {list(ends)} elements of {x.shape[axis]}")
        x = continued(t.g, x, axis, ends, "symmetric" if has_edge else "reflect")
    return x


def _slice(t: Translator) -> Value:
    x, begins, sizes = t.value(0), t.integers(1), t.integers(2)
    require(x.rank == len(begins) == len(sizes), "it must give a start and a size for each axis")
    axes = zip(x.shape, begins, sizes, strict=True)
    return t.g.take(x, [range(at, whole if size < 0 else at + size) for whole, at, size in axes])


def _strided_slice(t: Translator) -> Value:
    """Each entry is one part of a NumPy index. Bits of the masks say which kind of part."""
    x, options = t.value(0), t.operator.options
    begins, ends, steps = map(t.integers, (1, 2, 3))
    matching = len(begins) == len(ends) == len(steps) and 0 not in steps
    require(matching, "it must give a start, an end and a step that is not 0 for each axis")

    def has(mask: str, entry: int) -> bool:
        return bool(options[mask] >> entry & 1)

    entries = range(len(begins))
    named = sum(not (has("NewAxisMask", e) or has("EllipsisMask", e)) for e in entries)
    require(named <= x.rank, f"it slices {named} axes of {x}")
    positions, shape = list[range](), list[int]()
    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if has("EllipsisMask", entry):
            shape += (sizes := x.shape[len(positions) :][: x.rank - named])
            positions += map(range, sizes)
        elif has("NewAxisMask", entry):
            shape.append(1)
        else:
            every = range(x.shape[len(positions)])
            start, is_single = (
                None if has("BeginMask", entry) else begin,
                has("ShrinkAxisMask", entry),
            )
            if is_single or options["Offset"]:  # an offset counts the end from the start
                taken = every[start::step][: 1 if is_single else len(range(0, end, step))]
            else:
                taken = every[start : None if has("EndMask", entry) else end : step]
            positions.append(taken)
            shape += [] if is_single else [len(taken)]
    whole = x.shape[len(positions) :]
    return t.g.reshape(t.g.take(x, [*positions, *map(range, whole)]), (*shape, *whole))


def _reverse(t: Translator) -> Value:
    x = t.value(0)
    axes = {t.axis(axis, x.rank) for axis in t.integers(1)}
    return t.g.take(x, [range(n)[:: -1 if axis in axes else 1] for axis, n in enumerate(x.shape)])


_NUMBERS = (*REAL, *WHOLE)
OPERATORS: Translations = {
    "RESHAPE": Translation(_reshape, EVERY_TYPE),
    "SQUEEZE": Translation(_squeeze, EVERY_TYPE),
    "EXPAND_DIMS": Translation(lambda t: _with_axis(t, t.value(0), _one(t, 1)), EVERY_TYPE),
    "TRANSPOSE": Translation(_transpose, EVERY_TYPE),
    "CONCATENATION": Translation(_concatenate, EVERY_TYPE),
    "PACK": Translation(_pack, _NUMBERS),
    "UNPACK": Translation(_unpack, (*REAL, "int32", "bool")),
    "SPLIT": Translation(_split, (*REAL, "int32"), subject=1),
    "SPLIT_V": Translation(_split_unevenly, _NUMBERS),
    **dict.fromkeys(("PAD", "PADV2"), Translation(_pad, _NUMBERS)),
    "MIRROR_PAD": Translation(_mirror_pad, _NUMBERS),
    "SLICE": Translation(_slice, EVERY_TYPE),
    "STRIDED_SLICE": Translation(_strided_slice, EVERY_TYPE),
    "REVERSE_V2": Translation(_reverse, EVERY_TYPE),
    "TILE": Translation(lambda t: tile(t.g, t.value(0), t.integers(1)), EVERY_TYPE),
    "BROADCAST_TO": Translation(lambda t: t.g.expand(t.value(0), t.integers(1)), EVERY_TYPE),
}
