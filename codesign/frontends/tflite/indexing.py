"""Operators that pick elements by index, and those that make tensors from shapes."""

import math

import numpy as np

from codesign.frontends.algebra import Value, indices
from codesign.frontends.tflite.translator import (
    EVERY_TYPE,
    WHOLE,
    Translation,
    Translations,
    Translator,
)
from codesign.ir.kernels.base import require


def _shape(t: Translator) -> Value:
    shape = t.value(0).shape
    require(max(shape, default=0) < 2**31, "a size that is computed with must be below 2**31")
    return t.g.constant(shape, "int32")


def _range(t: Translator) -> Value:
    [start], [limit], [delta] = map(t.integers, range(3))
    return t.g.constant(start + indices(len(range(start, limit, delta))) * delta, "int32")


def _check_indices(t: Translator, sizes: tuple[int, ...] | int) -> None:
    """Refuse constant indices that LiteRT would. Others count modulo the size."""
    if (known := t.g.known(t.value(1))) is not None:
        require(bool(np.all((known >= 0) & (known < sizes))), f"an index is not within {sizes}")


def _gather(t: Translator) -> Value:
    g, x, picks, options = t.g, t.value(0), t.value(1), t.operator.options
    axis = t.axis(options["Axis"], x.rank)
    shared = options["BatchDims"] + picks.rank * (options["BatchDims"] < 0)
    fits = 0 <= shared <= min(axis, picks.rank) and x.shape[:shared] == picks.shape[:shared]
    require(fits, f"{x} and {picks} do not share {shared} axes of batches")
    _check_indices(t, size := x.shape[axis])
    shape = *x.shape[:axis], *picks.shape[shared:], *x.shape[axis + 1 :]
    if not shared:
        return g.reshape(g.gather(x, axis, picks), shape)
    # Each batch has indices of its own, so all axes up to that one become one.
    batches, outer = math.prod(x.shape[:shared]), math.prod(x.shape[:axis])
    require(outer * size < 2**31, f"{x} is too large to index so")
    firsts = g.constant(indices(outer).reshape(batches, -1, 1) * size, "int32")
    flat = g.add(firsts, g.reshape(g.cast(picks, "int32"), (batches, 1, picks.size // batches)))
    return g.reshape(g.gather(g.reshape(x, (outer * size, *x.shape[axis + 1 :])), 0, flat), shape)


def _gather_points(t: Translator) -> Value:
    """Each row of the indices names one position along the first few axes."""
    g, x, points = t.g, t.value(0), t.g.cast(t.value(1), "int32")
    require(points.rank > 0 and points.shape[-1] <= x.rank, f"cannot index {x} with {points}")
    sizes, rest = x.shape[: points.shape[-1]], x.shape[points.shape[-1] :]
    require(math.prod(sizes) < 2**31, f"{x} is too large to index so")
    _check_indices(t, sizes)
    strides = g.constant([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], "int32")
    flat = g.reduce("sum", g.multiply(points, strides), [points.rank - 1])
    picked = g.gather(g.reshape(x, (math.prod(sizes), *rest)), 0, flat)
    return g.reshape(picked, (*points.shape[:-1], *rest))


OPERATORS: Translations = {
    "SHAPE": Translation(_shape, EVERY_TYPE),
    "RANGE": Translation(_range, WHOLE),
    "FILL": Translation(lambda t: t.g.expand(t.value(1), t.integers(0)), ("float32", *WHOLE), 1),
    "GATHER": Translation(_gather, EVERY_TYPE),
    "GATHER_ND": Translation(_gather_points, EVERY_TYPE),
}
