"""Elementwise functions by name, choices, and changes of type."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.ir.dtypes import DTYPES, PORT_DTYPES, Spec
from codesign.ir.kernels.arithmetic import Elementwise
from codesign.ir.kernels.base import Declared, broadcast, check_value, require


def _erf(x: Array) -> Array:
    from scipy.special import erf

    return np.asarray(erf(x))


def _gelu_tanh(x: Array, _: float) -> Any:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _divide(x: Array, y: Array) -> Any:
    """Integers round towards zero, and give 0 for a divisor of 0."""
    return x / y if x.dtype.kind == "f" else np.sign(x) * np.sign(y) * (abs(x) // abs(y))


UNARY: dict[str, Callable[[Array, float], Any]] = {
    "abs": lambda x, _: abs(x),
    "negate": lambda x, _: -x,
    "sign": lambda x, _: np.sign(x),
    "floor": lambda x, _: np.floor(x),
    "ceil": lambda x, _: np.ceil(x),
    "round": lambda x, _: np.rint(x),
    "round_ties_away": lambda x, _: np.copysign(np.floor(abs(x) + 0.5), x),
    "round_ties_in": lambda x, _: np.copysign(np.ceil(abs(x) - 0.5), x),
    "round_away": lambda x, _: np.copysign(np.ceil(abs(x)), x),
    "round_in": lambda x, _: np.trunc(x),
    "round_float16": lambda x, _: x.astype(np.float16),
    "sqrt": lambda x, _: np.sqrt(x),
    "exp": lambda x, _: np.exp(x),
    "log": lambda x, _: np.log(x),
    "sin": lambda x, _: np.sin(x),
    "cos": lambda x, _: np.cos(x),
    "erf": lambda x, _: _erf(x),
    "tanh": lambda x, _: np.tanh(x),
    "sigmoid": lambda x, _: 1 / (1 + np.exp(-x)),
    "softplus": lambda x, _: np.logaddexp(x, 0),
    "gelu": lambda x, _: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": _gelu_tanh,
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "leaky_relu": lambda x, alpha: np.where(x < 0, alpha * x, x),
}
_OF_INTEGERS = ("abs", "negate", "sign")
TO_WHOLE = "floor", "ceil", "round", "round_ties_away", "round_ties_in", "round_away", "round_in"
_CHEAP = (*_OF_INTEGERS, *TO_WHOLE, "round_float16", "leaky_relu")

COMPARISONS: dict[str, Callable[[Array, Array], Any]] = {
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
}
BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "subtract": np.subtract,
    "divide": _divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": np.power,
    **COMPARISONS,
}


def _widened(x: Array) -> Array:
    """NumPy's float32 functions differ from machine to machine; rounded float64 ones do not."""
    return x.astype(np.float64 if x.dtype.kind == "f" else np.int64)


@dataclass(frozen=True)
class Unary(Declared, Elementwise):
    """`function(x)`. `alpha` is the slope or the depth of an activation below zero."""

    NAME = "cd:unary"

    function: str
    alpha: float = 0.0

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = super().infer(*operands)
        check_choice("function", self.function, UNARY)
        check_value("alpha", self.alpha, "float32")
        allowed = x.dtype == "float32" or self.function in _OF_INTEGERS
        require(allowed, f"{self.function} takes float32, not {x}")
        return [x]

    def evaluate(self, *operands: Array) -> list[Array]:
        [x] = operands
        return [np.asarray(UNARY[self.function](_widened(x), self.alpha)).astype(x.dtype)]

    def exponentials(self, *operands: Spec) -> int:
        return operands[0].size * (self.function not in _CHEAP)


@dataclass(frozen=True)
class Binary(Elementwise):
    """`function(x, y)`, broadcast. Integers wrap; a comparison gives 0 or 1, as uint8."""

    NAME = "cd:binary"
    OPERANDS = ("x", "y")

    function: str

    def infer(self, *operands: Spec) -> list[Spec]:
        check_choice("function", self.function, BINARY)
        result = broadcast("combine", *operands)
        require(self.function != "power" or result.dtype == "float32", "power takes float32")
        return [Spec(result.shape, "uint8") if self.function in COMPARISONS else result]

    def evaluate(self, *operands: Array) -> list[Array]:
        dtype = "uint8" if self.function in COMPARISONS else operands[0].dtype
        return [np.asarray(BINARY[self.function](*map(_widened, operands))).astype(dtype)]

    def exponentials(self, *operands: Spec) -> int:
        return self.elements(*operands) * (self.function == "power")


@dataclass(frozen=True)
class Select(Declared, Elementwise):
    """`x` where `condition` is not 0, and `y` elsewhere, all broadcast."""

    NAME = "cd:select"
    OPERANDS = ("condition", "x", "y")

    def evaluate(self, *operands: Array) -> list[Array]:
        return [np.where(operands[0] != 0, operands[1], operands[2])]


@dataclass(frozen=True)
class Cast(Elementwise):
    """`x` as `dtype`. Integers wrap. Floats first round towards zero into int32, a NaN to 0."""

    NAME = "cd:cast"

    dtype: str

    def infer(self, *operands: Spec) -> list[Spec]:
        check_choice("dtype", self.dtype, (*DTYPES, *PORT_DTYPES))
        return [Spec(operands[0].shape, self.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        [x] = operands
        if x.dtype.kind == "f" and np.dtype(self.dtype).kind in "iu":
            x = np.clip(np.nan_to_num(x.astype(np.float64)), -(2**31), 2**31 - 1).astype(np.int64)
        return [np.asarray(x).astype(self.dtype)]

    def elements(self, *operands: Spec) -> int:
        # Nothing computes in a port's types, so a deployed program would not hold them either.
        return operands[0].size * {self.dtype, operands[0].dtype}.isdisjoint(PORT_DTYPES)
