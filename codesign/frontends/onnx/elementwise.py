"""Arithmetic, logic and activations."""

import math
from collections.abc import Callable
from functools import partial, reduce

from codesign.frontends.algebra import Algebra, Value
from codesign.frontends.composites import logical_not, parametric_relu, remainder
from codesign.frontends.onnx.model import port_type
from codesign.frontends.onnx.node import Node, Translations
from codesign.ir.dtypes import INTEGERS, inner_type
from codesign.ir.kernels.arithmetic import Clamp, Relu
from codesign.ir.kernels.base import require
from codesign.ir.kernels.functions import Select

_SAME_NAMES = "Abs Sign Floor Ceil Round Sqrt Exp Log Sin Cos Erf Tanh Sigmoid Softplus"


def _unary(function: str, n: Node) -> Value:
    return n.g.unary(function, n.input())


def _binary(function: str, n: Node) -> Value:
    return reduce(partial(n.g.binary, function), n.every_input)


def _reversed(function: str, n: Node) -> Value:
    return n.g.binary(function, n.input(1), n.input(0))


def _sum(n: Node) -> Value:
    return reduce(n.g.add, n.every_input)


def _multiply(n: Node) -> Value:
    return n.g.multiply(n.input(0), n.input(1))


def _power(n: Node) -> Value:
    g, x, exponent = n.g, n.input(0), n.g.known(n.input(1))
    if exponent is not None and exponent.size == 1 and exponent.ndim <= x.rank:
        times = exponent.item()
        # Integers are multiplied out, since float32 would round powers beyond 2**24.
        if times == 2 or (x.dtype in INTEGERS and times in range(3, 32)):
            return reduce(g.multiply, [x] * int(times))
    return g.cast(g.binary("power", g.cast(x, "float32"), g.cast(n.input(1), "float32")), x.dtype)


def _clip(n: Node) -> Value:
    g, x = n.g, n.input()
    bounds = {}
    for position, name, function in ((1, "min", "maximum"), (2, "max", "minimum")):
        bound = n.optional(position)
        if name in n.attributes:
            bound = g.constant(n.attribute(name, 0.0), x.dtype)
        if bound is None:
            continue
        known = g.known(bound)
        if known is not None and math.isfinite(known.item()):
            bounds[name] = known.item()
        elif known is None or known.item() != (-math.inf if name == "min" else math.inf):
            x = g.binary("maximum", x, bounds.pop("min")) if "min" in bounds else x
            x = g.binary(function, x, bound)
    if len(bounds) == 2:
        bounds["min"] = min(bounds.values())
    return g.map(Clamp(bounds.get("min"), bounds.get("max")), x) if bounds else x


def hard_sigmoid(g: Algebra, x: Value, alpha: float, beta: float) -> Value:
    return g.map(Clamp(0.0, 1.0), g.add(g.multiply(x, alpha), beta))


def _gated(gate: Callable[[Node, Value], Value], n: Node) -> Value:
    return n.g.multiply(n.input(), gate(n, n.input()))


def _selu(n: Node) -> Value:
    alpha, gamma = n.attribute("alpha", 1.67326319217681), n.attribute("gamma", 1.05070102214813)
    return n.g.multiply(n.g.unary("elu", n.input(), alpha), gamma)


def _celu(n: Node) -> Value:
    g, alpha = n.g, n.attribute("alpha", 1.0)
    return g.multiply(g.unary("elu", g.binary("divide", n.input(), alpha), 1.0), alpha)


def thresholded(g: Algebra, x: Value, alpha: float) -> Value:
    return g.map(Select(), g.binary("less", alpha, x), x, g.constant(0, x.dtype))


def softsign(g: Algebra, x: Value) -> Value:
    return g.binary("divide", x, g.add(g.unary("abs", x), 1))


def _gelu(n: Node) -> Value:
    exact = n.choice("approximate", "none", "tanh") == "none"
    return n.g.unary("gelu" if exact else "gelu_tanh", n.input())


def _cast(n: Node) -> Value:
    return _converted(n, port_type(n.attribute("to")))


def _converted(n: Node, dtype: str) -> Value:
    """Return the first input with the values that it has as the ONNX type `dtype`."""
    n.ignore("saturate", "round_mode")
    if dtype == "bool":
        return logical_not(n.g, logical_not(n.g, n.input()))
    x = n.g.cast(n.input(), inner_type(dtype))
    return n.g.unary("round_float16", x) if dtype == "float16" else x


def _cast_like(n: Node) -> Value:
    dtype = n.input(1).dtype
    require(dtype != "uint8", "the type bool is not supported here, nor uint8, which holds it")
    return _converted(n, n.types[1])


def _dropout(n: Node) -> list[Value]:
    n.ignore("ratio", "seed")
    require(not (n.optional(2) and n.known(2).any()), "training is not supported")
    kept = n.g.constant(1, "uint8" if n.opset >= 10 else n.input().dtype)
    return [n.input(), *([n.g.expand(kept, n.input().shape)] if n.outputs > 1 else [])]


OPERATORS: Translations = {
    **{name: partial(_unary, name.lower()) for name in _SAME_NAMES.split()},
    "Neg": partial(_unary, "negate"),
    "Reciprocal": lambda n: n.g.binary("divide", 1, n.input()),
    "Add": _sum,
    "Sum": _sum,
    "Mean": lambda n: n.g.multiply(_sum(n), 1 / len(n.inputs)),
    "Sub": partial(_binary, "subtract"),
    "Mul": _multiply,
    "Div": partial(_binary, "divide"),
    "Pow": _power,
    "Mod": lambda n: remainder(
        n.g, n.input(0), n.input(1), like_divisor=not n.attribute("fmod", 0)
    ),
    "Max": partial(_binary, "maximum"),
    "Min": partial(_binary, "minimum"),
    "Equal": partial(_binary, "equal"),
    "Less": partial(_binary, "less"),
    "LessOrEqual": partial(_binary, "less_equal"),
    "Greater": partial(_reversed, "less"),
    "GreaterOrEqual": partial(_reversed, "less_equal"),
    "IsNaN": lambda n: logical_not(n.g, n.g.binary("equal", n.input(), n.input())),
    "Not": lambda n: logical_not(n.g, n.input()),
    "And": partial(_binary, "minimum"),
    "Or": partial(_binary, "maximum"),
    "Xor": lambda n: logical_not(n.g, _binary("equal", n)),
    "Where": lambda n: n.g.map(Select(), n.input(0), n.input(1), n.input(2)),
    "Relu": lambda n: n.g.map(Relu(), n.input()),
    "Clip": _clip,
    "LeakyRelu": lambda n: n.g.unary("leaky_relu", n.input(), n.attribute("alpha", 0.01)),
    "PRelu": lambda n: parametric_relu(n.g, n.input(0), n.input(1)),
    "ThresholdedRelu": lambda n: thresholded(n.g, n.input(), n.attribute("alpha", 1.0)),
    "Elu": lambda n: n.g.unary("elu", n.input(), n.attribute("alpha", 1.0)),
    "Selu": _selu,
    "Celu": _celu,
    "Gelu": _gelu,
    "com.microsoft.Gelu": _gelu,
    "Softsign": lambda n: softsign(n.g, n.input()),
    "HardSigmoid": lambda n: hard_sigmoid(
        n.g, n.input(), n.attribute("alpha", 0.2), n.attribute("beta", 0.5)
    ),
    "HardSwish": partial(_gated, lambda n, x: hard_sigmoid(n.g, x, 1 / 6, 0.5)),
    "Mish": partial(_gated, lambda n, x: n.g.unary("tanh", n.g.unary("softplus", x))),
    "Swish": partial(
        _gated, lambda n, x: n.g.unary("sigmoid", n.g.multiply(x, n.attribute("alpha", 1.0)))
    ),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Identity": lambda n: n.input(),
    "Dropout": _dropout,
}
