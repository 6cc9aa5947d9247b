"""Running the kernels' NumPy on unknown elements, bit for bit."""

from collections.abc import Callable
from typing import Any

import numpy as np
import z3
from numpy.lib.mixins import NDArrayOperatorsMixin

from codesign.toolflow.proofs.obligation import Formula


def resized(term: Formula, bits: int, *, signed: bool = True) -> Formula:
    extra = bits - term.size()
    if extra <= 0:
        return z3.Extract(bits - 1, 0, term)
    return (z3.SignExt if signed else z3.ZeroExt)(extra, term)


_SIGNED: dict[str, Callable[..., Formula]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "left_shift": lambda a, b: a << b,
    "right_shift": lambda a, b: a >> b,
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "minimum": lambda a, b: z3.If(a < b, a, b),
    "maximum": lambda a, b: z3.If(a > b, a, b),
    "absolute": lambda a: z3.If(a < 0, -a, a),
    "greater": lambda a, b: a > b,
    "equal": lambda a, b: a == b,
}


class Element(NDArrayOperatorsMixin):
    """`term` is its value in 64 bits. Without a `dtype` it stands for one of Python's numbers.

    `times` takes the place of its product with another unknown, which no solver could expand.
    """

    def __init__(self, term: Formula, dtype: Any = None, times: Formula = None) -> None:
        self.dtype, self.times = None if dtype is None else np.dtype(dtype), times
        if self.dtype is not None and self.dtype.kind != "b":
            stored = resized(term, 8 * self.dtype.itemsize)
            term = resized(stored, 64, signed=self.dtype.kind == "i")
        self.term = z3.simplify(term)

    def astype(self, dtype: Any) -> "Element":
        return Element(self.term, dtype, self.times)

    def __ne__(self, other: object) -> Any:
        return other is None or super().__ne__(other)

    def __array_function__(self, function: Any, _types: Any, given: Any, _named: Any) -> Any:
        if function is not np.clip:
            return NotImplemented
        return np.minimum(np.maximum(given[0], given[1]), given[2])

    def __array_ufunc__(self, ufunc: Any, _method: str, *given: Any) -> Any:
        types = (getattr(each, "dtype", None) for each in given)
        dtype = np.result_type(*(0 if each is None else each for each in types))
        name = ufunc.__name__
        terms = [x.term if isinstance(x, Element) else z3.BitVecVal(int(x), 64) for x in given]
        a, *rest = terms
        if name == "sign":
            return _Sign(a)
        if name in ("divmod", "remainder"):  # by a known power of two
            bits = rest[0].as_long().bit_length() - 1
            assert rest[0].as_long() == 1 << bits
            parts = Element(a >> bits, dtype), Element(a & (rest[0] - 1), dtype)
            return parts if name == "divmod" else parts[1]
        if name == "multiply" and self.times is not None:
            return Element(self.times, dtype)
        if z3.is_bool(result := _SIGNED[name](*terms)):
            return Element(z3.If(result, z3.BitVecVal(1, 64), 0), bool)
        return Element(result, dtype)


class _Sign:
    def __init__(self, of: Formula) -> None:
        self._of = of

    def __mul__(self, other: Element) -> Element:
        term = z3.If(self._of < 0, -other.term, z3.If(self._of == 0, 0, other.term))
        return Element(term, other.dtype)
