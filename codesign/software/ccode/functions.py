"""The named elementwise functions in C. Like the reference, they work in double precision."""

from collections.abc import Sequence

from codesign.ir.kernels.functions import Binary, Cast, Select, Unary
from codesign.software.ccode.elements import Argument, element

_UNARY = {
    "abs": "fabs({x})",
    "negate": "-{x}",
    "sign": "({x} != {x} ? {x} : ({x} > 0) - ({x} < 0))",
    "round": "rint({x})",
    "round_float16": "from_half(to_half({x}))",
    "sigmoid": "1 / (1 + exp(-{x}))",
    "softplus": "fmax({x}, 0.0) + log1p(exp(-fabs({x})))",
    "gelu": "{x} / 2 * (1 + erf({x} / sqrt(2.0)))",
    "gelu_tanh": "{x} / 2 * (1 + tanh(0.7978845608028654 * ({x} + 0.044715 * {x} * {x} * {x})))",
    "elu": "({x} < 0 ? {alpha} * expm1({x}) : {x})",
    "leaky_relu": "({x} < 0 ? {alpha} * {x} : {x})",
}
_BINARY = {
    "subtract": "{x} - {y}",
    "divide": "{x} / {y}",
    "maximum": "({x} > {y} || {x} != {x} ? {x} : {y})",
    "minimum": "({x} < {y} || {x} != {x} ? {x} : {y})",
    "power": "pow({x}, {y})",
    "equal": "{x} == {y}",
    "less": "{x} < {y}",
    "less_equal": "{x} <= {y}",
}
_OF_INTEGERS = {
    "abs": "at_least({x}, -{x})",
    "sign": "at_most(at_least({x}, -1), 1)",
    "divide": "({y} ? {x} / {y} : 0)",
    "maximum": "at_least({x}, {y})",
    "minimum": "at_most({x}, {y})",
}


def _spelling(table: dict[str, str], function: str, x: Argument) -> str:
    usual = table.get(function, f"{function}({{x}})")
    return usual if x.spec.dtype == "float32" else _OF_INTEGERS.get(function, usual)


def _widened(x: Argument, point: Sequence[str]) -> str:
    return f"({'double' if x.spec.dtype == 'float32' else 'wide'}){x.broadcast(point)}"


@element.register
def _unary(kernel: Unary, point: Sequence[str], x: Argument) -> str:
    form = _spelling(_UNARY, kernel.function, x)
    return form.format(x=_widened(x, point), alpha=f"({float(kernel.alpha)!r})")


@element.register
def _binary(kernel: Binary, point: Sequence[str], x: Argument, y: Argument) -> str:
    return _spelling(_BINARY, kernel.function, x).format(x=_widened(x, point), y=_widened(y, point))


@element.register
def _select(kernel: Select, point: Sequence[str], *operands: Argument) -> str:
    return "{} ? {} : {}".format(*(operand.broadcast(point) for operand in operands))


@element.register
def _cast(kernel: Cast, point: Sequence[str], x: Argument) -> str:
    value = f"from_half({x.at(point)})" if x.spec.dtype == "float16" else x.at(point)
    if kernel.dtype in ("bool", "float16"):
        return f"{value} != 0" if kernel.dtype == "bool" else f"to_half({value})"
    truncates = x.spec.dtype.startswith("float") and not kernel.dtype.startswith("float")
    return f"truncated({value})" if truncates else value
