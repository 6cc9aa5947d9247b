"""Products, convolutions and pooling."""

import math
from functools import partial
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.base.progress import notice
from codesign.frontends.tflite.numerics import matching_float64, mean_scale
from codesign.frontends.tflite.translator import (
    Translations,
    Translator,
    affine,
    scales_of,
    spec_of,
)
from codesign.ir.kernels.arithmetic import Bias, Matmul, Requantize
from codesign.ir.kernels.base import require
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.windows import Conv, Pool

_SAME, _VALID = 0, 1


def _weights(t: Translator, axes: tuple[int, ...]) -> str:
    """The weights with their axes in our order."""
    x, w = t.tensor(0), t.tensor(1)
    require(len(spec_of(w).shape) == len(axes), f"its weights must have {len(axes)} axes")
    require(x.dtype == w.dtype, f"{x.dtype} inputs with {w.dtype} weights are not supported")
    require(
        w.scales.size <= 1 or not t.quantised or w.scales_axis == axes[-1],
        f"its weights {w.name!r} have scales along axis {w.scales_axis}, "
        f"but their output channels are axis {axes[-1]}",
    )
    t.notice_not_finite(w)
    if w.data is None:
        return t.apply(Transpose(axes), t.value(1))
    return t.draft.constant(np.ascontiguousarray(w.data.transpose(axes)), w.name)


def _zero_points(t: Translator) -> dict[str, Any]:
    if not t.quantised:
        return {}
    w = t.tensor(1)
    w_zero = next((int(zero) for zero in w.zero_points if zero), 0)
    # LiteRT subtracts the weights' zero point only here. Elsewhere it ignores one, or refuses it.
    is_subtracted = (
        t.operator.name == "FULLY_CONNECTED" and w.scales.size == w.zero_points.size == 1
    )
    require(
        is_subtracted or not w_zero,
        f"its weights {w.name!r} have the zero point {w_zero}, "
        "but TFLite's specification requires 0 for int8 weights",
    )
    return {"x_zero_point": affine(t.tensor(0))[1], "w_zero_point": w_zero}


def _biased(t: Translator, sums: str) -> str:
    if not t.has(2):
        return sums
    if t.quantised and (bias := t.tensor(2)).zero_points.any():
        notice(f"{t.place}: the zero point of its bias {bias.name!r} is ignored, as it must be 0")
    return t.apply(Bias(), sums, t.draft.shaped(t.value(2), t.draft.specs[sums].shape[-1:]))


def _output_scales(t: Translator, sums: str) -> Array:
    cols, w = t.draft.specs[sums].cols, t.tensor(1)
    require(w.scales.size in (1, cols), f"its weights must have 1 or {cols} scales")
    return (affine(t.tensor(0))[0] * scales_of(w) / affine(t.output)[0]).squeeze()


def _fully_connected(t: Translator) -> str:
    require(not t.operator.options["WeightsFormat"], "shuffled weights are not supported")
    require(not t.operator.options.get("QuantSpec"), "the option quant_spec is not supported")
    w = _weights(t, (1, 0))
    x, (depth, cols) = spec_of(t.tensor(0)), t.draft.specs[w].shape
    leading = x.shape[:-1] if t.operator.options["KeepNumDims"] else (x.size // depth,)
    t.check_shape((*leading, cols))
    rows = t.draft.shaped(t.value(0), (*t.output.shape[:-1], depth))
    result = _biased(t, t.apply(Matmul(**_zero_points(t)), rows, w))
    if t.quantised:
        multiplier, shift, exact = matching_float64(_output_scales(t, result))
        if not exact:
            notice(
                f"{t.place}: at this scale LiteRT's float64 rounds some exact ties "
                "up and others down, which no fixed-point scale can; those results may differ by 1"
            )
        kernel = Requantize("int8", "away", affine(t.output)[1])
        result = t.requantize(result, kernel, (multiplier, shift))
    return t.activate(result)


def _window(t: Translator, taps: tuple[int, ...]) -> dict[str, Any]:
    options, shape = t.operator.options, spec_of(t.tensor(0)).shape
    require(len(shape) == 4, f"its input must have 4 axes, not {len(shape)}")
    require(options["Padding"] in (_SAME, _VALID), "its padding is neither SAME nor VALID")
    strides = options["StrideH"], options["StrideW"]
    dilations = options.get("DilationHFactor", 1), options.get("DilationWFactor", 1)
    require(
        min(*strides, *dilations, *taps) > 0, "its window, strides and dilations must be positive"
    )
    padding: list[int] = []
    for size, count, stride, dilation in zip(shape[1:3], taps, strides, dilations, strict=True):
        reach = (ceil_div(size, stride) - 1) * stride + (count - 1) * dilation + 1
        total = max(reach - size, 0) if options["Padding"] == _SAME else 0
        padding += [total // 2, total - total // 2]
    return {"strides": strides, "dilations": dilations, "padding": tuple(padding)}


def _convolution(t: Translator, axes: tuple[int, ...]) -> str:
    w = _weights(t, axes)
    *taps, depth, _ = t.draft.specs[w].shape
    require(
        depth == 1 or t.operator.name == "CONV_2D", "the first axis of its weights must have size 1"
    )
    groups = max(1, spec_of(t.tensor(0)).cols // depth)
    kernel = Conv(groups=groups, **_window(t, tuple(taps)), **_zero_points(t))
    result = _biased(t, t.apply(kernel, t.value(0), w))
    return t.activate(t.rescale(result, _output_scales(t, result)) if t.quantised else result)


def _pool(t: Translator, mode: str) -> str:
    size = t.operator.options["FilterHeight"], t.operator.options["FilterWidth"]
    return t.activate(t.apply(Pool(mode=mode, size=size, **_window(t, size)), t.value(0)))


def _mean(t: Translator) -> str:
    """The axes that it reduces become the height and width of one window."""
    x, shape = t.value(0), spec_of(t.tensor(0)).shape
    listed = t.integers(1)
    require(all(-len(shape) <= axis < len(shape) for axis in listed), f"it has no axes {listed}")
    axes = sorted({axis % len(shape) for axis in listed})
    require(bool(axes), "it must reduce at least one axis")
    reduced = [1 if axis in axes else size for axis, size in enumerate(shape)]
    removed = [size for axis, size in enumerate(shape) if axis not in axes]
    t.check_shape(reduced if t.operator.options["KeepDims"] else removed)
    if axes[-1] - axes[0] >= len(axes):
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        x = t.apply(Transpose((*axes, *kept)), x)
        shape, axes = t.draft.specs[x].shape, list(range(len(axes)))
    size = math.prod(shape[axes[0] : axes[-1]]), shape[axes[-1]]
    image = t.draft.shaped(
        x, (math.prod(shape[: axes[0]]), *size, math.prod(shape[axes[-1] + 1 :]))
    )
    if t.quantised:
        (x_scale, x_zero), (scale, zero) = affine(t.tensor(0)), affine(t.output)
        total = t.apply(Pool(mode="sum", size=size, x_zero_point=x_zero), image)
        parts = mean_scale(x_scale / scale, math.prod(size))
        result = t.requantize(total, Requantize("int8", "double", zero), parts)
    else:
        result = t.apply(Pool(mode="average", size=size), image)
    return t.draft.shaped(result, t.output.shape)


OPERATORS: Translations = {
    "FULLY_CONNECTED": _fully_connected,
    "CONV_2D": partial(_convolution, axes=(1, 2, 3, 0)),
    "DEPTHWISE_CONV_2D": partial(_convolution, axes=(1, 2, 0, 3)),
    "AVERAGE_POOL_2D": partial(_pool, mode="average"),
    "MAX_POOL_2D": partial(_pool, mode="max"),
    "MEAN": _mean,
}
