"""The operations after a product, on whole vectors of its sums.

Biases, requantisers, clamps, tables and scaled sums have vector forms, which the values of their
constants choose. From the first that has none, a loop over single elements does the rest.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.dtypes import BYTES, INTEGERS, limits
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Relu, Requantize
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.quantized import HEADROOM_BITS, Lookup, ScaledAdd
from codesign.software.body import Body
from codesign.software.cpu.rescaling import rescaling
from codesign.software.statements import Op, Tensor

_WORD = limits("int32")
_LINE_WORDS = 16


class _NoVectorForm(Exception):
    """An operation is left to the loop over elements."""


class _Lanes(NamedTuple):
    """A C expression, whose lanes are within `reach` of 0, and are yet to be held to `bounds`."""

    text: str
    reach: int
    bounds: tuple[int, int] = _WORD


class Epilogue:
    """The first `done` operations of an integer product's statement, the product included.

    `tables` has its constants one after another, and then `spare` words for vectors to read past
    the last. `start` is the address of the values that the sums must start from, if there are any.
    """

    def __init__(self, body: Body, constants: Mapping[str, Array], spare: int) -> None:
        self._body, self._constants, self._spare = body, constants, spare
        self._statement = statement = body.statement
        self._rows: list[Array] = []
        self._lines: list[str] = []
        self.loaded: dict[str, str] = {}  # the dtypes of the inputs that it reads, by C name
        self.start: str | None = None
        self._value, self.done = _Lanes("sum", self._reach_of_sums()), 1
        for op in self._chain():
            before = self._rows.copy(), self._lines.copy(), self.loaded.copy()
            try:
                self._value = self._applied(op, statement.ops[self.done - 1].result)
            except _NoVectorForm:
                self._rows, self._lines, self.loaded = before
                break
            self.done += 1

    @property
    def tables(self) -> Array | None:
        return np.pad(np.concatenate(self._rows), (0, self._spare)) if self._rows else None

    @property
    def gives_bytes(self) -> bool:
        """Whether it does all the operations, and their result is bytes."""
        return self.done == len(self._statement.ops) and self._statement.result.spec.dtype in BYTES

    def lines(self) -> Iterator[str]:
        """Yield C that turns `sum`, a vector from column `col` on, into `result`.

        If it `gives_bytes`, those are yet to be saturated. An input is read at `NAME_run[at]`.
        """
        yield from self._lines
        saturates = limits(self._statement.result.spec.dtype) if self.gives_bytes else _WORD
        yield f"const Words result = {_held(self._value, saturates).text};"

    def _chain(self) -> Iterator[Op]:
        """Yield the operations after the product, as long as each alone reads the last result."""
        ops = self._statement.ops
        for number, op in enumerate(ops[1:], 1):
            last = ops[number - 1].result.id
            reads = [each.id for later in ops[number:] for each in later.operands].count(last)
            if reads != 1 or last not in (each.id for each in op.operands):
                return
            yield op

    def _reach_of_sums(self) -> int:
        statement, kernel = self._statement, self._statement.product
        assert kernel is not None
        sides = (statement.x, kernel.x_zero_point), (statement.w, kernel.w_zero_point)
        x, w = (max(abs(end - zero) for end in limits(t.spec.dtype)) for t, zero in sides)
        return min(statement.k * x * w, 2**31)

    def _applied(self, op: Op, running: Tensor) -> _Lanes:
        kernel, value, is_first = op.kernel, self._value, op.operands[0].id == running.id
        if type(kernel) in (Bias, Add) and is_first and running.spec.dtype == "int32":
            return self._biased(self._by_column(op.operands[1]))
        if isinstance(kernel, Clamp | Relu):
            return value._replace(bounds=_clamped(value.bounds, [op]))
        if isinstance(kernel, Requantize) and is_first:
            scale = self._by_column(op.operands[1]), self._by_column(op.operands[2])
            x = _centred(_held(value), kernel.x_zero_point)
            return self._result(x, scale, kernel.rounding, kernel.zero_point, limits(kernel.dtype))
        if (
            type(kernel) is Lookup
            and is_first
            and op.operands[1].fixed
            and op.result.spec.dtype in INTEGERS
        ):
            entries = self._constants[op.operands[1].id].ravel().astype(np.int64)
            found = f"looked_up({_held(value).text}, {self._added(entries)})"
            return _Lanes(self._named(found), int(abs(entries).max()))
        if isinstance(kernel, WeightedAdd) and op.operands[2].fixed:
            kernel = kernel.given(self._constants[op.operands[2].id].reshape(3, 2))
        if isinstance(kernel, ScaledAdd) and op.is_pointwise(0) and op.is_pointwise(1):
            return self._summed(kernel if is_first else kernel.commuted(), op.operands[is_first])
        raise _NoVectorForm

    def _by_column(self, tensor: Tensor) -> Array:
        columns = self._statement.n
        if not tensor.fixed or tensor.spec.size not in (1, columns) or tensor.spec.rows > 1:
            raise _NoVectorForm
        return np.broadcast_to(self._constants[tensor.id].ravel(), columns).astype(np.int64)

    def _table(self, values: Array | int) -> str:
        """Add values by column to the tables, and return the address of that of column `col`."""
        return f"{self._added(np.broadcast_to(values, self._statement.n))} + col"

    def _added(self, values: Array) -> str:
        first = sum(map(len, self._rows))
        self._rows.append(np.pad(values.astype(np.int32), (0, -len(values) % _LINE_WORDS)))
        return f"tables + {first}"

    def _vector(self, values: Array | int) -> str:
        return f"*(const Words*)({self._table(values)})"

    def _named(self, text: str) -> str:
        self._lines.append(f"const Words lanes{len(self._lines)} = {text};")
        return f"lanes{len(self._lines) - 1}"

    def _biased(self, bias: Array) -> _Lanes:
        x = _held(self._value)
        reach = min(x.reach + int(abs(bias).max()), 2**31)
        if self.done > 1:
            return _Lanes(f"({x.text} + {self._vector(bias)})", reach)
        self.start = self._table(bias)
        return x._replace(reach=reach)

    def _summed(self, kernel: ScaledAdd, other: Tensor) -> _Lanes:
        if other.fixed or other.id not in self._body.names:
            raise _NoVectorForm
        name, dtype = self._body.names[other.id], other.spec.dtype
        self.loaded[name] = dtype
        loaded = f"widened_{dtype}({name}_run + at)"
        running = self._statement.ops[self.done - 1].result.spec.dtype
        sides = (
            (_held(self._value).text, running, kernel.x_zero_point, kernel.x_scale),
            (loaded, dtype, kernel.y_zero_point, kernel.y_scale),
        )
        first, second = (self._side(*each) for each in sides)
        total = _Lanes(f"({first.text} + {second.text})", first.reach + second.reach)
        return self._result(
            total, kernel.scale, "double", kernel.zero_point, (kernel.low, kernel.high)
        )

    def _side(self, text: str, dtype: str, zero_point: int, scale: Sequence[int]) -> _Lanes:
        """Return one operand of a scaled sum, rescaled."""
        reach, (multiplier, shift) = max(abs(end - zero_point) for end in limits(dtype)), scale
        text = _centred(_Lanes(text, reach), zero_point).text
        if (
            multiplier.bit_count() == 1
            and (up := HEADROOM_BITS + multiplier.bit_length() - 1) >= shift
        ):
            return _Lanes(f"({text} << {up - shift})", reach << up - shift)
        x = _Lanes(f"({text} << {HEADROOM_BITS})", reach << HEADROOM_BITS)
        return self._rescaled(x, scale, "double", 0, _WORD)

    def _result(
        self,
        x: _Lanes,
        scale: Sequence[Array | int],
        rounding: str,
        zero_point: int,
        bounds: tuple[int, int],
    ) -> _Lanes:
        """Return a value requantised, and to be held to the bounds.

        What a clamp after it will cut off need not be exact, which spares a ReLU the negatives.
        """
        clamps = takewhile(
            lambda op: isinstance(op.kernel, Clamp | Relu), list(self._chain())[self.done :]
        )
        exact = _clamped(bounds, list(clamps))
        return self._rescaled(x, scale, rounding, zero_point, exact)._replace(bounds=bounds)

    def _rescaled(
        self,
        x: _Lanes,
        scale: Sequence[Array | int],
        rounding: str,
        zero_point: int,
        exact: tuple[int, int],
    ) -> _Lanes:
        multipliers, shifts = map(np.atleast_1d, scale)
        if (how := rescaling(x.reach, (multipliers, shifts), rounding, zero_point, exact)) is None:
            raise _NoVectorForm
        value = self._named(f"{x.text} << {how.headroom}")
        high = f"high_words({value}, {self._table(how.multipliers)}, {how.nudge}LL)"
        total = f"{high} + {self._vector(how.offsets)}"
        if how.if_negative is not None:
            total += f" + (shifted_right({value}, words_of(31)) & {self._vector(how.if_negative)})"
        text = f"shifted_right({total}, {self._vector(how.shifts)}) + {how.zero_point % 2**32}u"
        pairs = zip(
            *(each.tolist() for each in np.broadcast_arrays(multipliers, shifts)), strict=True
        )
        reach = max(x.reach * multiplier >> shift for multiplier, shift in pairs)
        if (reach := reach + 1 + abs(zero_point)) > _WORD[1]:  # a lane would wrap, not saturate
            raise _NoVectorForm
        return _Lanes(self._named(text), reach)


def _centred(x: _Lanes, zero_point: int) -> _Lanes:
    if not zero_point:
        return x
    return _Lanes(f"({x.text} - {zero_point % 2**32}u)", x.reach + abs(zero_point))


def _held(x: _Lanes, saturates: tuple[int, int] = _WORD) -> _Lanes:
    """Return lanes that are held to their bounds, but for those to which they will be saturated."""
    text, (low, high) = x.text, x.bounds
    text = f"lanes_at_least({text}, {low})" if low > saturates[0] else text
    text = f"lanes_at_most({text}, {high})" if high < saturates[1] else text
    return _Lanes(text, max(abs(min(max(end, low), high)) for end in (-x.reach, x.reach)))


def _clamped(bounds: tuple[int, int], clamps: Sequence[Op]) -> tuple[int, int]:
    """Return the bounds that one clamp must have, to do what that one and then some more do."""
    ends = np.array(bounds, np.int64)
    for op in clamps:
        [ends] = op.kernel.evaluate(ends)
    return int(ends[0]), int(ends[1])
