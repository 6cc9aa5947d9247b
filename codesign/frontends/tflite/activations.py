"""Functions of one tensor: activations, conversions and softmax."""

import numpy as np

from codesign.frontends.algebra import Value
from codesign.frontends.composites import logical_not
from codesign.frontends.tflite import tables
from codesign.frontends.tflite.quantization import QUANTISED, affine, real_values
from codesign.frontends.tflite.translator import (
    BOUNDS,
    EVERY_TYPE,
    REAL,
    SIGNED,
    WHOLE,
    Translation,
    Translations,
    Translator,
)
from codesign.ir.dtypes import BYTES, INTEGERS, inner_type, limits
from codesign.ir.fixed_point import scale_arrays
from codesign.ir.kernels.arithmetic import Clamp, Requantize
from codesign.ir.kernels.base import require
from codesign.ir.kernels.quantized import Dequantize, Quantize
from codesign.ir.kernels.rows import FixedSoftmax, Softmax

_FUNCTIONS = {"LOGISTIC": "sigmoid", "NEG": "negate"}  # the others have the operator's name


def _clamp(t: Translator) -> Value:
    result = t.value(0)
    if t.quantised and (x := t.affine(0)) != (y := affine(t.output)):
        result = t.rescale(result, x.scale / y.scale, x.zero_point)
    return t.activate(result, t.operator.name)


def _function(t: Translator) -> Value:
    g, name, options, x = t.g, t.operator.name, t.operator.options, t.value(0)
    if t.quantised:
        table = (tables.MICRO_TABLES if t.micro else tables.TABLES)[name]
        return t.look_up(x, table(t.affine(0), affine(t.output, (x.dtype,)), options))
    if name == "HARD_SWISH":
        return g.multiply(g.multiply(x, g.map(Clamp(0.0, 6.0), g.add(x, 3))), 1 / 6)
    if name == "RSQRT":
        return g.binary("divide", 1, g.unary("sqrt", x))
    function = _FUNCTIONS.get(name, name.lower()) + "_tanh" * bool(options.get("Approximate"))
    return g.unary(function, x, options.get("Alpha", float(name == "ELU")))


def _quantize(t: Translator) -> Value:
    y = affine(t.output, INTEGERS)
    if t.tensor(0).dtype == "float32":
        return t.g.apply(Quantize(y.dtype, y.scale, y.zero_point), t.value(0))
    x = affine(t.tensor(0), INTEGERS)
    return t.rescale(t.value(0), x.scale / y.scale, x.zero_point)


def _dequantize(t: Translator) -> Value:
    if (given := t.tensor(0)).data is None:
        x = t.affine(0)
        return t.g.apply(Dequantize(x.scale, x.zero_point), t.value(0))
    t.notice_not_finite(given, allow_infinity=True)
    real = given.data.astype(np.float32) if given.dtype == "float16" else real_values(given)
    return t.g.value(t.g.draft.constant(real, given.name))


def _cast(t: Translator) -> Value:
    if t.output.dtype == "bool":
        return logical_not(t.g, logical_not(t.g, t.value(0)))
    return t.g.cast(t.value(0), inner_type(t.output.dtype))


def _softmax(t: Translator) -> Value:
    x, beta = t.value(0), t.operator.options["Beta"]
    if not t.quantised:
        return t.g.apply(Softmax(beta), x)
    y, step = affine(t.output, (x.dtype,)), beta * t.affine(0).scale
    count, zero_point = (2**15, 0) if x.dtype == "int16" else (256, limits(x.dtype)[0])
    usual = y.zero_point == zero_point and abs(count * y.scale - 1) < 1e-3
    require(usual, f"its output must have the scale 1/{count} and the zero point {zero_point}")
    if x.dtype == "int16":
        return _wide_softmax(t, x, step)
    powers = t.constant(tables.softmax_powers(step), "powers")
    return _as_byte(t, t.g.apply(FixedSoftmax(), _as_byte(t, x, "int8"), powers), x.dtype)


def _as_byte(t: Translator, x: Value, dtype: str) -> Value:
    """Return bytes in the other type, each as far from the least value as it was."""
    if x.dtype == dtype:
        return x
    kernel = Requantize(dtype, "double", limits(dtype)[0], limits(x.dtype)[0])
    return t.requantize(x, kernel, scale_arrays(np.array(1.0)))


def _wide_softmax(t: Translator, x: Value, step: float) -> Value:
    """Return the softmax of int16, which looks up both the powers and the inverse of their sum.

    For that, the sum is first scaled by a power of two to lie from 1 to 2.
    """
    g, last = t.g, [x.rank - 1]
    require(x.shape[-1] <= 2**15, f"{x.shape[-1]:,} classes is over the limit of {2**15:,}")
    all_powers, inverses = tables.wide_softmax_tables(step, micro=t.micro)
    top = g.reduce("max", x, last)
    distances = g.binary("subtract", g.cast(top, "int32"), g.cast(x, "int32"))
    powers = t.look_up(distances, all_powers)
    total = g.reduce("sum", powers, last)

    # The sum is at least the greatest power, which is nearly 2**15. This is its highest bit.
    bits = g.constant(2 ** np.arange(14, 30), "int32")
    highest = g.reduce(
        "max", g.multiply(g.cast(g.binary("less_equal", bits, total), "int32"), bits), last
    )
    # Rounded to 17 bits, by a factor if it has fewer and by a divisor if it has more.
    factor, divisor = (
        g.binary("maximum", g.binary("divide", *pair), 1)
        for pair in ((2**16, highest), (highest, 2**16))
    )
    nearest = g.add(g.multiply(total, factor), g.binary("divide", divisor, 2))
    fraction = g.binary("minimum", g.add(g.binary("divide", nearest, divisor), -(2**16)), 2**16 - 1)
    products = g.multiply(powers, t.look_up(fraction, inverses))
    shares = g.binary("divide", g.add(products, g.binary("divide", highest, 2)), highest)
    return t.scaled(shares, 1, "int16")


_OF_BYTES = (*BYTES, "float32")
OPERATORS: Translations = {
    **dict.fromkeys(BOUNDS, Translation(_clamp, _OF_BYTES)),
    **dict.fromkeys(("RELU", "RELU6"), Translation(_clamp, REAL)),
    **dict.fromkeys(("LOGISTIC", "TANH", "LEAKY_RELU", "GELU"), Translation(_function, REAL)),
    **dict.fromkeys(("EXP", "LOG", "SQRT", "RSQRT"), Translation(_function, SIGNED)),
    "ELU": Translation(_function, ("int8", "float32")),
    "HARD_SWISH": Translation(_function, _OF_BYTES),
    "ABS": Translation(_function, (*SIGNED, "int32")),
    "NEG": Translation(_function, (*SIGNED, *WHOLE)),
    "SQUARE": Translation(lambda t: t.g.multiply(t.value(0), t.value(0)), ("float32",)),
    "LOGICAL_NOT": Translation(lambda t: logical_not(t.g, t.value(0)), ("bool",)),
    "QUANTIZE": Translation(_quantize, (*REAL, "int32")),
    "DEQUANTIZE": Translation(_dequantize, (*QUANTISED, "float16")),
    "CAST": Translation(_cast, EVERY_TYPE),
    "SOFTMAX": Translation(_softmax, REAL),
}
