"""Pools, and reductions over whole axes."""

import math
from functools import partial

import numpy as np

from codesign.frontends.algebra import Value
from codesign.frontends.bytewise import complemented
from codesign.frontends.composites import motion
from codesign.frontends.tflite.layers import window_axes
from codesign.frontends.tflite.numerics import mean_scale
from codesign.frontends.tflite.quantization import affine
from codesign.frontends.tflite.translator import REAL, WHOLE, Translation, Translations, Translator
from codesign.ir.dtypes import BYTES
from codesign.ir.fixed_point import inverse_parts
from codesign.ir.kernels.arithmetic import Requantize
from codesign.ir.kernels.windows import Pool

_SMALL_IMAGE = 2**13  # bytes that most activation banks hold
_MOST_TERMS = 2**20  # of a mean that one over their number gives exactly


def _pool(mode: str, t: Translator) -> Value:
    x, size = t.value(0), (t.operator.options["FilterHeight"], t.operator.options["FilterWidth"])
    window = motion(window_axes(t, x.shape, size))
    is_whole = size == x.shape[1:3] and not any(window["padding"])
    is_large = math.prod(x.shape[1:]) > _SMALL_IMAGE and math.prod(size) <= _MOST_TERMS
    if not (mode == "average" and x.dtype in BYTES and is_whole and is_large):
        return t.activate(t.g.apply(Pool(mode=mode, size=size, **window), x))
    # A window must be on chip at once, but an array can add up a whole image in parts.
    multiplier, shift = np.array(inverse_parts(math.prod(size)), np.int32)
    total = t.g.apply(Pool(mode="sum", size=size), x)
    parts = np.asarray(multiplier), np.asarray(shift)
    return t.activate(t.requantize(total, Requantize(x.dtype, "away"), parts))


def _axes(t: Translator) -> list[int]:
    return sorted({t.axis(axis, t.value(0).rank) for axis in t.integers(1)})


def _dropped(t: Translator, result: Value) -> Value:
    """Return a reduction's result without the reduced axes, unless the operator keeps them."""
    axes = () if t.operator.options.get("KeepDims") else _axes(t)
    return t.g.reshape(result, [n for axis, n in enumerate(result.shape) if axis not in axes])


def _total(mode: str, t: Translator) -> Value:
    """Return the "sum" or the "average"."""
    x, axes = t.value(0), _axes(t)
    count = math.prod(x.shape[axis] for axis in axes) if mode == "average" else 1
    if x.dtype == "int32":
        return _dropped(t, t.g.binary("divide", t.g.reduce("sum", x, axes), count))
    if not t.quantised:
        return _dropped(t, t.g.reduce(mode, x, axes))
    given, result = t.affine(0), affine(t.output)
    kernel = Requantize(result.dtype, "double", result.zero_point)
    parts = mean_scale(given.scale / result.scale, count)
    return _dropped(t, t.requantize(t.g.reduce("sum", x, axes, given.zero_point), kernel, parts))


def _reduce(mode: str, t: Translator) -> Value:
    g, x = t.g, t.value(0)
    if mode != "min" or x.dtype not in BYTES:
        return _dropped(t, g.reduce(mode, x, _axes(t)))
    # Atoms have only a maximum.
    greatest = g.reduce("max", g.value(complemented(g.draft, x.tensor)[0]), _axes(t))
    return _dropped(t, g.value(complemented(g.draft, g.tensor(greatest))[0]))


_NUMBERS = (*REAL, *WHOLE)
_SEARCHED = (*BYTES, "float32", "int32", "bool")
OPERATORS: Translations = {
    "AVERAGE_POOL_2D": Translation(partial(_pool, "average"), REAL),
    "MAX_POOL_2D": Translation(partial(_pool, "max"), REAL),
    "MEAN": Translation(partial(_total, "average"), (*REAL, "int32")),
    "SUM": Translation(partial(_total, "sum"), (*REAL, "int32")),
    "REDUCE_MAX": Translation(partial(_reduce, "max"), _NUMBERS),
    "REDUCE_MIN": Translation(partial(_reduce, "min"), _NUMBERS),
    "REDUCE_PROD": Translation(partial(_reduce, "product"), ("float32", "int32")),
    "ARG_MAX": Translation(partial(_reduce, "argmax"), _SEARCHED),
    "ARG_MIN": Translation(partial(_reduce, "argmin"), _SEARCHED),
}
