"""Sums, products, activations, conversions and softmax."""

import numpy as np

from codesign.frontends.tflite import numerics
from codesign.frontends.tflite.translator import BOUNDS, Translations, Translator, affine
from codesign.ir.dtypes import BYTES
from codesign.ir.fixed_point import scale_parts
from codesign.ir.kernels.arithmetic import Add, Clamp
from codesign.ir.kernels.base import require
from codesign.ir.kernels.functions import Unary
from codesign.ir.kernels.quantized import (
    HEADROOM_BITS,
    Dequantize,
    Lookup,
    Multiply,
    Quantize,
    ScaledAdd,
)
from codesign.ir.kernels.rows import FixedSoftmax, Softmax


def _add(t: Translator) -> str:
    if not t.quantised:
        return t.activate(t.apply(Add(), t.value(0), t.value(1)))
    (x_scale, x_zero), (y_scale, y_zero) = affine(t.tensor(0)), affine(t.tensor(1))
    (scale, zero), common = affine(t.output), 2 * max(x_scale, y_scale)
    low, high = t.bounds(t.operator.activation)
    kernel = ScaledAdd(
        x_scale=scale_parts(x_scale / common),
        y_scale=scale_parts(y_scale / common),
        scale=scale_parts(common / (2**HEADROOM_BITS * scale)),
        x_zero_point=x_zero,
        y_zero_point=y_zero,
        zero_point=zero,
        low=low,
        high=high,
    )
    return t.apply(kernel, t.value(0), t.value(1))


def _multiply(t: Translator) -> str:
    if not t.quantised:
        return t.activate(t.apply(Multiply(), t.value(0), t.value(1)))
    (x_scale, x_zero), (y_scale, y_zero) = affine(t.tensor(0)), affine(t.tensor(1))
    ratio = np.float32(x_scale) * np.float32(y_scale) / np.float32(affine(t.output)[0])
    product = t.apply(Multiply(x_zero, y_zero), t.value(0), t.value(1))
    return t.activate(t.rescale(product, float(ratio)))


def _clamp(t: Translator) -> str:
    result = t.value(0)
    if t.quantised and affine(t.tensor(0)) != affine(t.output):
        x_scale, x_zero = affine(t.tensor(0))
        ratio = np.float32(x_scale) / np.float32(affine(t.output)[0])
        result = t.rescale(result, float(ratio), x_zero)
    return t.activate(result, t.operator.name)


def _activation(t: Translator) -> str:
    name, options, x = t.operator.name, t.operator.options, t.value(0)
    if t.quantised:
        return _look_up(t)
    if name == "HARD_SWISH":
        three, sixth = (t.draft.constant(np.array(value, np.float32)) for value in (3, 1 / 6))
        gate = t.apply(Clamp(0.0, 6.0), t.apply(Add(), x, three))
        return t.apply(Multiply(), t.apply(Multiply(), x, gate), sixth)
    function = {"LOGISTIC": "sigmoid"}.get(name, name.lower())
    function += "_tanh" * bool(options.get("Approximate"))
    return t.apply(Unary(function, options.get("Alpha", float(name == "ELU"))), x)


def _look_up(t: Translator) -> str:
    make = numerics.ACTIVATIONS[t.operator.name]
    table = make(affine(t.tensor(0)), affine(t.output), t.operator.options)
    return t.apply(Lookup(), t.value(0), t.constant(table, "table"))


def _quantize(t: Translator) -> str:
    scale, zero = affine(t.output, BYTES)
    if t.tensor(0).dtype == "float32":
        return t.apply(Quantize(t.output.dtype, scale, zero), t.value(0))
    x_scale, x_zero = affine(t.tensor(0), BYTES)
    return t.rescale(t.value(0), x_scale / scale, x_zero)


def _dequantize(t: Translator) -> str:
    if (given := t.tensor(0)).dtype == "float16" and given.data is not None:
        t.notice_not_finite(given, allow_infinity=True)
        return t.draft.constant(given.data.astype(np.float32), given.name)
    return t.apply(Dequantize(*affine(t.tensor(0), BYTES)), t.value(0))


def _softmax(t: Translator) -> str:
    beta = t.operator.options["Beta"]
    if not t.quantised:
        return t.apply(Softmax(beta), t.value(0))
    scale, zero = affine(t.output)
    usual = zero == -128 and abs(256 * scale - 1) < 1e-3
    require(usual, "its output must have the scale 1/256 and the zero point -128")
    powers = numerics.softmax_powers(beta * affine(t.tensor(0))[0])
    return t.apply(FixedSoftmax(), t.value(0), t.constant(powers, "powers"))


OPERATORS: Translations = {
    "ADD": _add,
    "MUL": _multiply,
    "QUANTIZE": _quantize,
    "DEQUANTIZE": _dequantize,
    "SOFTMAX": _softmax,
    **dict.fromkeys(BOUNDS, _clamp),
    **dict.fromkeys(numerics.ACTIVATIONS, _activation),
}
