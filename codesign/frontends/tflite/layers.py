"""Matrix products and convolutions, with their biases, scales and activations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.progress import notice
from codesign.frontends.algebra import Value
from codesign.frontends.composites import WindowAxis, motion, tile, transposed_conv
from codesign.frontends.tflite.numerics import matching_float64, short_scales
from codesign.frontends.tflite.quantization import affine, scales_of
from codesign.frontends.tflite.translator import REAL, SIGNED, Translation, Translations, Translator
from codesign.ir.dtypes import BYTES
from codesign.ir.fixed_point import scale_arrays
from codesign.ir.kernels.arithmetic import Bias, Matmul, Requantize
from codesign.ir.kernels.base import require
from codesign.ir.kernels.windows import Conv

_SAME, _VALID = 0, 1
# For each convolution, the axes of its weights in our order.
CONVOLUTIONS = {"CONV_2D": (1, 2, 3, 0), "DEPTHWISE_CONV_2D": (1, 2, 0, 3)}


class _Product:
    """An operator's factors, and what follows their sums. Its weights are always input 1."""

    def __init__(self, t: Translator, filters: int | None, x: int = 0, bias: int = 2) -> None:
        """`filters` is the axis of the weights that may have a scale for each position."""
        self._t, self._x, self._bias = t, x, bias
        given, weights = t.tensor(x), t.tensor(1)
        allowed = {"int16": ("int8", "int16"), "float32": ("int8", "float32")}
        require(
            weights.dtype in allowed.get(given.dtype, (given.dtype,)),
            f"{given.dtype} inputs with {weights.dtype} weights are not supported",
        )
        require(
            weights.scales.size <= 1 or not t.quantised or weights.scales_axis == filters,
            f"its weights {weights.name!r} have scales along axis {weights.scales_axis}, "
            f"but their output channels are axis {filters}",
        )
        # An array takes int16 with bytes only if those are constant.
        self.x, self.w = t.value(x), t.weights(1)
        if given.dtype != "int16" or self.w.tensor not in t.g.draft.fixed:
            self.w = t.g.cast(self.w, given.dtype)

    def zero_points(self) -> dict[str, Any]:
        t, w = self._t, self._t.tensor(1)
        if not t.quantised:
            return {}
        w_zero = next((int(zero) for zero in w.zero_points if zero), 0)
        # Of int8 weights, LiteRT subtracts a zero point only in these. Others ignore or refuse it.
        is_matrix = t.operator.name in ("FULLY_CONNECTED", "BATCH_MATMUL")
        is_subtracted = (
            is_matrix or w.dtype == "uint8"
        ) and w.zero_points.size == w.scales.size == 1
        require(
            is_subtracted or not w_zero,
            f"its weights {w.name!r} have the zero point {w_zero}, "
            "but TFLite's specification requires 0 for int8 weights",
        )
        return {"x_zero_point": t.affine(self._x).zero_point, "w_zero_point": w_zero}

    def finished(self, sums: Value, filters: int) -> Value:
        """Add the bias, rescale and activate. The columns of `sums` may repeat the `filters`."""
        t, copies = self._t, sums.shape[-1] // filters
        if t.has(self._bias):
            if t.quantised and (bias := t.tensor(self._bias)).zero_points.any():
                t.notice_once(f"the zero point of its bias {bias.name!r} is ignored; it must be 0")
            row = t.g.reshape(t.value(self._bias), (filters,))
            sums = t.g.apply(Bias(), sums, tile(t.g, row, [copies]))
        if not t.quantised:
            return t.activate(sums)
        scales = self._scales(filters)
        return t.activate(self._rescaled(sums, np.tile(scales, copies) if scales.ndim else scales))

    def _scales(self, filters: int) -> Array:
        t, w = self._t, scales_of(self._t.tensor(1))
        require(w.size in (1, filters), f"its weights must have 1 or {filters} scales")
        return (t.affine(self._x).scale * w / affine(t.output).scale).squeeze()

    @property
    def _rounds_twice(self) -> bool:
        return self._t.micro or self._t.operator.name != "FULLY_CONNECTED"

    def _rescaled(self, sums: Value, scales: Array) -> Value:
        t, (_, zero_point, dtype) = self._t, affine(self._t.output)
        if self.x.dtype == "int16":
            self._check_sums(sums.shape[-1])
        if not self._rounds_twice:
            return t.requantize(sums, Requantize(dtype, "away", zero_point), self._nearest(scales))
        bias_type = t.tensor(self._bias).dtype if t.has(self._bias) else t.operator.bias_type
        if self.x.dtype == "int16" and bias_type != "int32":
            return t.requantize(sums, Requantize(dtype, "up", zero_point), short_scales(scales))
        return t.rescale(sums, scales)

    def _nearest(self, scales: Array) -> tuple[Array, Array]:
        """Return the fixed-point scales that come nearest to a product with a float64."""
        t = self._t
        if t.output.dtype in BYTES:
            multiplier, shift, exact = matching_float64(scales)
            if not exact:
                notice(
                    f"{t.place}: at this scale LiteRT's float64 rounds some exact ties up and "
                    "others down, which no fixed-point scale can; those results may differ by 1"
                )
            return multiplier, shift
        multiplier, shift = scale_arrays(scales)
        if np.any(np.ldexp(multiplier, -shift) != scales):
            t.notice_once(
                "LiteRT scales these sums by a float64 and we by 31 bits, here and later, "
                "so about one int16 result in a million differs by 1"
            )
        return multiplier, shift

    def _check_sums(self, columns: int) -> None:
        """Say so if some input could take a sum of int16 beyond the 32 bits that we keep."""
        t, known = self._t, self._t.g.known(self.w)
        terms = self.w.size // columns
        size = terms * 2**15 if known is None else abs(known.astype(np.int64)).sum() // columns
        if 2**15 * size >= 2**31:
            t.notice_once(
                "sums of int16 are kept in 32 bits, here and later, where LiteRT has 64; "
                "an input that drives one beyond that gives another result"
            )


def _fully_connected(t: Translator) -> Value:
    require(not t.operator.options["WeightsFormat"], "shuffled weights are not supported")
    require(not t.operator.options.get("QuantSpec"), "the option quant_spec is not supported")
    product = _Product(t, filters=0)
    x, w = product.x, product.w
    require(w.rank == 2, "its weights must have 2 axes")
    cols, depth = w.shape
    leading = x.shape[:-1] if t.operator.options["KeepNumDims"] else (x.size // depth,)
    rows = t.g.reshape(x, (*leading, depth))
    sums = t.g.apply(Matmul(**product.zero_points()), rows, t.laid_out(w.transposed((1, 0))))
    return product.finished(sums, cols)


def _batch_matmul(t: Translator) -> Value:
    product, factors = _Product(t, filters=None), []
    for x, option in ((product.x, "AdjX"), (product.w, "AdjY")):
        require(x.rank >= 2, f"{x} is not a matrix")
        swapped = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
        factors.append(x.transposed(swapped) if t.operator.options[option] else x)
    sums = t.g.matmul(factors[0], factors[1], Matmul(**product.zero_points()))
    return product.finished(sums, sums.shape[-1])


def window_axes(t: Translator, image: Sequence[int], taps: Sequence[int]) -> list[WindowAxis]:
    """Return how the operator's window moves down and across images of that shape."""
    options = t.operator.options
    require(len(image) == 4, f"its input must have 4 axes, not {len(image)}")
    require(options["Padding"] in (_SAME, _VALID), "its padding is neither SAME nor VALID")
    strides = options["StrideH"], options["StrideW"]
    dilations = options.get("DilationHFactor", 1), options.get("DilationWFactor", 1)
    require(
        min(*strides, *dilations, *taps) > 0, "its window, strides and dilations must be positive"
    )
    axes = map(WindowAxis, image[1:3], taps, strides, dilations)
    return [a.padded_by(a.same_padding * (options["Padding"] == _SAME), upper=True) for a in axes]


def convolution(t: Translator, x: Value | None = None, **changes: Any) -> Value:
    """Return the operator's convolution, perhaps of another image and with another window."""
    order = CONVOLUTIONS[t.operator.name]
    product = _Product(t, filters=order[-1])
    require(product.w.rank == 4, "its weights must have 4 axes")
    x, w = x or product.x, t.laid_out(product.w.transposed(order))
    *taps, depth, filters = w.shape
    require(
        depth == 1 or t.operator.name == "CONV_2D", "the first axis of its weights must have size 1"
    )
    window = motion(window_axes(t, x.shape, taps)) | changes
    kernel = Conv(groups=max(1, x.shape[3] // depth), **window, **product.zero_points())
    return product.finished(t.g.apply(kernel, x, w), filters)


def _transposed_convolution(t: Translator) -> Value:
    """Its padding is that of the convolution from its output's shape back to its input's."""
    product, shape = _Product(t, filters=0, x=2, bias=3), t.integers(0)
    require(product.w.rank == product.x.rank == 4, "its input and its weights must have 4 axes")
    x, w = product.x, product.w.transposed((3, 0, 1, 2))
    axes = window_axes(t, shape, w.shape[2:])
    fits = min(shape) > 0 and (shape[0], shape[3]) == (x.shape[0], w.shape[1])
    require(fits, f"the shape {shape} does not fit its input {x} and its {w.shape[1]} filters")
    cropped = [(a._replace(size=size), a.size) for a, size in zip(axes, x.shape[1:3], strict=True)]
    kernel = Conv(**product.zero_points())
    return transposed_conv(t.g, kernel, (x, w), cropped, lambda y: product.finished(y, w.shape[1]))


OPERATORS: Translations = {
    "FULLY_CONNECTED": Translation(_fully_connected, REAL),
    "BATCH_MATMUL": Translation(_batch_matmul, SIGNED),
    **dict.fromkeys(CONVOLUTIONS, Translation(convolution, REAL)),
    "TRANSPOSE_CONV": Translation(_transposed_convolution, REAL, subject=2),
}
