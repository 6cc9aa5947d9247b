"""The quantisers of QONNX, which Brevitas, QKeras, FINN and hls4ml write.

Each is read as the integers of its levels, and a `Decode` of those. `quantize.staircases` then
folds the floats before it into a requantiser. A constant is quantised here and now.
"""

import re
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.frontends.algebra import Algebra, Value
from codesign.frontends.onnx.model import text
from codesign.frontends.onnx.node import Node, Translations
from codesign.ir.dtypes import BYTES, Spec, limits
from codesign.ir.kernels.arithmetic import Clamp
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.coding import Decode, Encode, Threshold
from codesign.ir.kernels.functions import Binary, Unary
from codesign.ir.kernels.layout import Reshape, Transpose
from codesign.ir.kernels.quantized import Multiply
from codesign.ir.kernels.windows import Pool

_DOMAINS = "qonnx.custom_op.general.", "finn.custom_op.general.", "onnx.brevitas.", ""
_ROUNDINGS = {
    "ROUND": "round",
    "HALF_EVEN": "round",
    "CEIL": "ceil",
    "FLOOR": "floor",
    "UP": "round_away",
    "DOWN": "round_in",
    "HALF_UP": "round_ties_away",
    "HALF_DOWN": "round_ties_in",
}
_MOST_BITS = 64


def _now(g: Algebra, kernel: Kernel, x: Value, *others: Value | float) -> Value:
    """Apply an elementwise kernel, and work it out at once for constants of any size."""
    operands = [x, *(v if isinstance(v, Value) else g.constant(v, "float32") for v in others)]
    known = [array for array in map(g.known, operands) if array is not None]
    if len(known) < len(operands):
        return g.map(kernel, *operands)
    [spec] = kernel.infer(*(Spec(each.shape, each.dtype) for each in operands))
    label = g.draft.nodes[x.tensor].label
    return g.value(g.draft.constant(np.array(kernel.evaluate(*known)[0], spec.dtype), label))


def _type_holding(low: float, high: float) -> str | None:
    types = ("uint8",) * (low >= 0) + ("int8", "int16")
    return next((t for t in types if limits(t)[0] <= low and high <= limits(t)[1]), None)


def _bits(n: Node, position: int) -> int:
    given = n.known(position)
    is_whole = given.size == 1 and float(given.item()).is_integer()
    require(
        is_whole and 1 <= given.item() <= _MOST_BITS,
        f"its bit width must be one whole number from 1 to {_MOST_BITS}",
    )
    return int(given.item())


def _range(n: Node, bits: int, narrow: int) -> tuple[int, int]:
    is_signed, is_narrow = n.attribute("signed", 1), bool(n.attribute("narrow", narrow))
    if is_signed:
        return -(2 ** (bits - 1)) + is_narrow, 2 ** (bits - 1) - 1
    return 0, 2**bits - 1 - is_narrow


def _rounding(n: Node, default: str) -> str:
    check_choice("rounding_mode", mode := n.attribute("rounding_mode", default).upper(), _ROUNDINGS)
    return _ROUNDINGS[mode]


def _scale(n: Node, position: int) -> Value:
    scale = n.g.cast(n.input(position), "float32")
    if (known := n.g.known(scale)) is not None:
        require(
            bool(np.all(np.isfinite(known) & (known > 0))), "a scale is not positive and finite"
        )
    return n.g.reshape(scale, ()) if scale.size == 1 else scale


def _in_steps(g: Algebra, x: Value, scale: Value, zero: Array) -> Value:
    steps = _now(g, Binary("divide"), x, scale)
    return _now(g, Binary("subtract"), steps, g.constant(-zero, "float32")) if zero.any() else steps


def _decoded(g: Algebra, levels: Value, zero: Array, scale: Value) -> Value:
    """Return `(levels - zero) * scale`, as a `Decode` if a zero point of that can be `zero`."""
    one = float(zero.flat[0])
    if levels.dtype != "float32" and np.all(zero == one) and one.is_integer():
        low, high = limits(levels.dtype)
        if low <= one <= high:
            return g.map(Decode(int(one)), levels, scale)
    centred = g.binary("subtract", g.cast(levels, "float32"), g.constant(zero, "float32"))
    return g.multiply(centred, scale)


def _levels(g: Algebra, steps: Value, rounding: str, low: int, high: int) -> Value:
    """Return the nearest levels by a rounding, as integers; or as floats, if they are too many."""
    whole = _now(g, Unary(rounding), steps)
    if dtype := _type_holding(low, high):
        return _now(g, Encode(dtype, 0, low, high), whole, 1.0)
    return _now(g, Clamp(float(low), float(high)), whole)


def _signs(g: Algebra, x: Value) -> Value:
    zero = g.constant(np.zeros((1, 1)), "float32")
    if g.known(x) is not None:
        return _now(g, Threshold("int8", -1, 2), x, zero)
    return g.apply(Threshold("int8", -1, 2), x.transposed(x.order), zero).restored(x.order)


def _quant(n: Node) -> Value:
    g, x, scale, zero, bits = n.g, n.input(), _scale(n, 1), n.known(2), _bits(n, 3)
    (low, high), rounding = _range(n, bits, narrow=1), _rounding(n, "ROUND")
    require(x.dtype == "float32", f"only floats are quantised, not {x}")
    if bits == 1 and n.attribute("signed", 1):
        levels = _signs(g, _in_steps(g, x, scale, zero))
    elif rounding == "round" and not zero.any() and (dtype := _type_holding(low, high)):
        levels = _now(g, Encode(dtype, 0, low, high), x, scale)
    else:
        levels = _levels(g, _in_steps(g, x, scale, zero), rounding, low, high)
    return _decoded(g, levels, zero, scale)


def _bipolar_quant(n: Node) -> Value:
    require(n.input().dtype == "float32", f"only floats are quantised, not {n.input()}")
    return n.g.map(Decode(), _signs(n.g, n.input()), _scale(n, 1))


def _trunc(n: Node) -> Value:
    """The first version takes five inputs, and the second also the result's scale."""
    g, x, scale, zero, rounding = n.g, n.input(), _scale(n, 1), n.known(2), _rounding(n, "FLOOR")
    whole = _now(g, Unary("round"), _in_steps(g, x, scale, zero))
    if len(n.inputs) > 5:
        dropped = 2 ** np.round(np.log2(n.known(4) / n.known(1)))
        (low, high), scale, zero = _range(n, _bits(n, 5), narrow=0), _scale(n, 4), zero / dropped
    else:
        # It does not clamp, nor say whether it is signed, so its type must hold either.
        dropped, most = np.array(2.0 ** (_bits(n, 3) - _bits(n, 4))), 2 ** _bits(n, 4)
        low = 0 if _is_unsigned(g, x) and zero.min() >= 0 else -most // 2
        high = most - (rounding in ("floor", "round_in"))
    steps = _now(g, Binary("divide"), whole, g.constant(dropped, "float32"))
    return _decoded(g, _levels(g, steps, rounding, low, high), zero, scale)


def _is_unsigned(g: Algebra, x: Value) -> bool:
    """Return whether a value is unsigned integers that have only been pooled, moved or scaled."""
    draft, tensor = g.draft, x.tensor
    while made := draft.made.get(tensor):
        tensor = made.operands[0]
        if isinstance(made.kernel, Decode):
            return draft.specs[tensor].dtype == "uint8" and not made.kernel.zero_point
        factor = draft.known.get(made.operands[-1]) if isinstance(made.kernel, Multiply) else None
        is_scaled = factor is not None and factor.min() >= 0
        if not (is_scaled or isinstance(made.kernel, Pool | Reshape | Transpose)):
            break
    return False


def _multi_threshold(n: Node) -> Value:
    g, x, thresholds = n.g, n.g.cast(n.input(), "float32"), n.known(1)
    n.ignore("out_dtype")
    scale, bias = n.attribute("out_scale", 1.0), n.attribute("out_bias", 0.0)
    layout = n.attribute("data_layout", "") or ("NWC" if x.rank == 3 else "")
    axis = layout.index("C") if "C" in layout and len(layout) == x.rank else min(1, x.rank - 1)
    require(thresholds.ndim == 2 and x.rank > 0, "its thresholds must be a matrix, for a tensor")
    require(not np.isnan(thresholds).any(), "a threshold is NaN")
    # The offset goes into the levels where it is whole, or half of a step as for signs.
    halves, count = 2 * bias / scale if scale > 0 else 0.5, thresholds.shape[1]
    stride = 1 if halves % 2 == 0 or halves % 1 else 2
    first = 0 if halves % 1 else int(halves * stride / 2)
    dtype = _type_holding(first, first + stride * count) or "int32"
    order = [*(other for other in x.order if other != axis), axis]
    rows = g.constant(np.sort(thresholds), "float32")
    levels = g.apply(Threshold(dtype, first, stride), x.transposed(order), rows).restored(order)
    if halves % 1:
        return g.add(g.multiply(g.cast(levels, "float32"), scale), bias)
    return g.map(Decode(), levels, g.constant(scale / stride, "float32"))


def is_streamlined(operators: set[str]) -> bool:
    """Return whether a model is as FINN leaves it, with its integers held in floats."""
    return any(f"{domain}MultiThreshold" in operators for domain in _DOMAINS)


def whole_weights(g: Algebra, weights: Value) -> Value:
    """Return float weights of a streamlined model as the bytes that they are, if they are any."""
    known = g.known(weights)
    if known is None or weights.dtype != "float32" or not np.array_equal(known, np.rint(known)):
        return weights
    if (dtype := _type_holding(min(known.min(initial=0), -1), known.max(initial=0))) not in BYTES:
        return weights
    return g.map(Decode(), _now(g, Encode(dtype), weights, 1.0), g.constant(1, "float32"))


def annotated_input(g: Algebra, x: Value, name: str, graph: Any) -> Value:
    """Return a float input as the integers that FINN's annotation says that it holds, if any."""
    notes = (each for each in graph.quantization_annotation if each.tensor_name == name)
    pairs = (pair for each in notes for pair in each.quant_parameter_tensor_names)
    kind = next((text(pair.value) for pair in pairs if pair.key == "finn_datatype"), "")
    kind, one = {"BINARY": "UINT1", "TERNARY": "INT2"}.get(kind, kind), g.constant(1, "float32")
    if x.dtype != "float32":
        return x
    if kind == "BIPOLAR":
        return g.map(Decode(), _signs(g, x), one)
    if not (found := re.fullmatch(r"(U?)INT(\d|1[0-5])", kind)) or found[2] == "0":
        return x
    span = 2 ** int(found[2])
    low = 0 if found[1] else -span // 2
    encode = Encode(_type_holding(low, low + span - 1) or "int16", 0, low, low + span - 1)
    return g.map(Decode(), g.map(encode, x, one), one)


_TRANSLATIONS: Translations = {
    "Quant": _quant,
    "IntQuant": _quant,
    "BipolarQuant": _bipolar_quant,
    "Trunc": _trunc,
    "MultiThreshold": _multi_threshold,
}
OPERATORS: Translations = {
    domain + name: how for domain in _DOMAINS for name, how in _TRANSLATIONS.items()
}
