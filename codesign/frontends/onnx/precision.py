"""What is lost by computing ONNX's int64 in int32, and its float64 in float32.

Exporters write the extremes of int64 to mean "no limit", as the end of a slice for example. So an
int64 constant beyond 32 bits is saturated, and followed through the operators that only move or
compare elements. Any use that needs its true value is refused, and so is arithmetic on constants
that leaves 32 bits. Arithmetic on values that come at run time is unchecked, and gets a notice.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.frontends.algebra import Algebra, Value
from codesign.frontends.onnx.model import port_type
from codesign.frontends.onnx.node import Node
from codesign.ir.dtypes import inner_type, limits

_LOW, _HIGH = limits("int32")

# Each element of these operators' results is an element of their first input, or of a pad.
_MOVES = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "GatherElements", "Trilu", "ReduceMax", "ReduceMin"),
)
_CHOICES = "Concat", "Where", "Min", "Max", "Clip"
_COMPARISONS = "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"
_NEED_NO_VALUES = "Shape", "Size", "Sign"
_GIVE_INT64 = "Shape", "Size", "ArgMax", "ArgMin"

# For each operator whose result can outgrow its operands: that result in float64, or a bound on it.
_GROWTH: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Pow": np.power,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sum": lambda *terms: reduce(np.add, terms),
    "MatMul": np.matmul,
}
_BOUNDS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("CumSum", "ReduceSum", "ReduceMean", "ReduceL1"), lambda x, *_: abs(x).sum()),
    **dict.fromkeys(("ReduceSumSquare", "ReduceL2"), lambda x, *_: (x * x).sum()),
    "ReduceProd": lambda x, *_: np.maximum(abs(x), 1).prod(),
    **dict.fromkeys(("Gemm", "Einsum", "PRelu"), lambda *_: np.inf),
}


def first_beyond_int32(values: Array) -> str | None:
    """Return the first value that int32 cannot hold, as text, or None if there is none."""
    wide = values.astype(np.float64)
    beyond = values[(wide <= _LOW - 1) | (wide >= _HIGH + 1)]
    return f"{beyond[0]:,}".removesuffix(".0") if beyond.size else None


class Precision:
    """It tracks each tensor's ONNX type, and the tensors that hold saturated values, by name."""

    def __init__(self, g: Algebra) -> None:
        self._g = g
        self.types: dict[str, str] = {}
        self.saturated: dict[str, str] = {}  # one of the true values, and where it comes from
        self.may_wrap: list[str] = []  # the nodes whose int64 results could not be checked

    def check_operands(self, node: Node) -> None:
        """Refuse a node that needs the true value of a saturated operand."""
        positions = [position for position, name in enumerate(node.names) if name in self.saturated]
        for position in positions:
            if node.operator in ("Cast", "CastLike"):
                harmless = position == 1 or _cast_type(node) in ("int64", "bool")
            elif node.operator in _COMPARISONS:
                harmless = len(positions) == 1
            elif node.operator == "Pad":
                harmless = position in (0, 2)
            elif node.operator in _MOVES:
                harmless = position == 0 or node.operator == "Slice"
            else:
                harmless = node.operator in (*_CHOICES, *_NEED_NO_VALUES)
            if not harmless:
                raise self.refusal(node.names[position])

    def refusal(self, name: str) -> InputError:
        return InputError(f"it needs {self.saturated[name]}, but int64 is computed in 32 bits")

    def record(self, node: Node, results: dict[str, Value]) -> None:
        """Note the types of a node's results, and check the values of those that are int64."""
        for name, result in results.items():
            if name in self.types and isinstance(node.attributes.get("value"), Value):
                continue  # its tensor was noted under this name when the attribute was read
            self.types[name] = self._type(node, result)
            if self.types[name] != "int64":
                continue
            if origin := self._saturation(node, result):
                self.saturated[name] = origin
            if node.operator in _GROWTH or node.operator in _BOUNDS:
                self._check_growth(node, result)

    def _type(self, node: Node, result: Value) -> str:
        if node.operator in ("Cast", "CastLike"):
            return _cast_type(node)
        if node.operator in _GIVE_INT64 or {"value_int", "value_ints"} & node.attributes.keys():
            return "int64"
        alike = (self.types[name] for name in node.names if name)
        return next((each for each in alike if inner_type(each) == result.dtype), result.dtype)

    def _saturation(self, node: Node, result: Value) -> str | None:
        """Return the origin of a saturated value that `result` may hold, or None."""
        if node.operator in ("Cast", "CastLike") and node.input().dtype == "float32":
            if (floats := self._g.known(node.input())) is None:
                self.may_wrap.append(node.place)
                return None
            value = first_beyond_int32(floats)
            return value and f"the value {value} from {node.place}"
        for attribute in {"value_int", "value_ints"} & node.attributes.keys():
            value = first_beyond_int32(np.array(node.attributes[attribute], np.int64, ndmin=1))
            return value and f"the value {value} from {node.place}"
        if node.operator in _NEED_NO_VALUES:
            return None
        operands = node.names[:1] if node.operator in (*_MOVES, "CastLike") else node.names
        known = self._g.known(result)
        if known is not None and not np.isin(known, (_LOW, _HIGH)).any():
            return None
        origins = (
            self.saturated[name]
            for position, name in enumerate(operands)
            if name in self.saturated and not self._never_binds(node, position)
        )
        return next(origins, None)

    def _never_binds(self, node: Node, position: int) -> bool:
        """Return whether an operand is a bound that is saturated only on its open side."""
        is_upper = node.operator == "Min" or (node.operator, position) == ("Clip", 2)
        is_lower = node.operator == "Max" or (node.operator, position) == ("Clip", 1)
        if not (is_upper or is_lower) or (bound := self._g.known(node.input(position))) is None:
            return False
        if all(self._g.known(operand) is not None for operand in node.inputs if operand):
            return False  # the result is known too, and has been searched already
        return not np.any(bound == (_LOW if is_upper else _HIGH))

    def _check_growth(self, node: Node, result: Value) -> None:
        known = [self._g.known(operand) for operand in node.inputs if operand]
        floats = [array.astype(np.float64) for array in known if array is not None]
        if len(floats) < len(known) or self._g.known(result) is None:
            self.may_wrap.append(node.place)
        elif node.operator in _BOUNDS:
            self.may_wrap += [node.place] * bool(_BOUNDS[node.operator](*floats) > _HIGH)
        elif value := first_beyond_int32(np.atleast_1d(_GROWTH[node.operator](*floats))):
            raise InputError(f"its result reaches {value}, but int64 is computed in 32 bits")


def _cast_type(node: Node) -> str:
    return port_type(node.attribute("to")) if node.operator == "Cast" else node.types[1]
