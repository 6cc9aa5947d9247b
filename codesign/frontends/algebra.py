"""NumPy-like operations on a draft, in which a transposition waits until something needs it.

So a model that has its channels first needs none between its convolutions.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError, located
from codesign.ir.draft import FoldingDraft
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Add, Matmul
from codesign.ir.kernels.base import Kernel, broadcast, require
from codesign.ir.kernels.functions import Binary, Cast, Unary
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Reshape, Slice, Transpose
from codesign.ir.kernels.quantized import Multiply
from codesign.ir.kernels.rows import Reduce
from codesign.ir.kernels.windows import Pool

MAX_INDICES = 2**24  # in a table that a reader works out


class Value(NamedTuple):
    """A tensor whose transposition is pending: its axis `i` is the value's axis `order[i]`."""

    tensor: str
    shape: tuple[int, ...]
    dtype: str
    order: tuple[int, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_transposed(self) -> bool:
        return list(self.order) != sorted(self.order)

    def transposed(self, axes: Sequence[int]) -> "Value":
        if sorted(axes) != list(range(self.rank)):
            raise InputError(f"{list(axes)} is not an order of {self.rank} axes")
        order = tuple(list(axes).index(axis) for axis in self.order)
        return self._replace(shape=tuple(self.shape[axis] for axis in axes), order=order)

    def restored(self, axes: Sequence[int]) -> "Value":
        """Undo `transposed(axes)`."""
        return self.transposed([list(axes).index(axis) for axis in range(len(axes))])

    def __str__(self) -> str:
        return str(Spec(self.shape, self.dtype))


def indices(count: int) -> Array:
    require(count <= MAX_INDICES, f"{count:,} indices is over the limit of {MAX_INDICES:,}")
    return np.arange(count)


@contextmanager
def translating(place: str) -> Iterator[None]:
    """Name the place in any error. A format lets an operator's settings have any type and length,
    so what they raise here is the file's fault."""
    with located(place), np.errstate(all="ignore"):
        try:
            yield
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"its attributes and inputs do not fit together ({error})") from error


class Algebra:
    """It adds operations to a draft. An operand that is a number takes the other's type."""

    def __init__(self) -> None:
        self.draft = FoldingDraft()
        self._laid: dict[Value, str] = {}
        self.unrolled = 0  # steps of recurrent operators

    def value(self, tensor: str) -> Value:
        spec = self.draft.specs[tensor]
        return Value(tensor, spec.shape, spec.dtype, tuple(range(len(spec.shape))))

    def constant(self, values: Array | float | Sequence[int], dtype: str) -> Value:
        return self.value(self.draft.constant(np.asarray(values).astype(dtype), self.draft.label))

    def known(self, x: Value) -> Array | None:
        array = self.draft.known.get(x.tensor)
        return None if array is None else array.transpose(np.argsort(x.order))

    def tensor(self, x: Value) -> str:
        """Return the id of a tensor that holds `x` with its axes in their own order."""
        if not x.is_transposed:
            return x.tensor
        if x not in self._laid:
            kernel = Transpose(tuple(map(x.order.index, range(x.rank))))
            moves = not kernel.is_view(self.draft.specs[x.tensor])
            self._laid[x] = self.draft.op(kernel if moves else Reshape(x.shape), x.tensor)
        return self._laid[x]

    def apply(self, kernel: Kernel, *operands: Value) -> Value:
        for operand in operands:
            require(operand.size > 0, f"{operand} has no elements")
        return self.value(self.draft.op(kernel, *map(self.tensor, operands)))

    def map(self, kernel: Kernel, *operands: Value) -> Value:
        """Apply an elementwise kernel, in the layout of its largest operand."""
        rank = max(operand.rank for operand in operands)
        fixed = self.draft.fixed
        lead = max(operands, key=lambda x: (x.tensor not in fixed, x.size, x.rank, x.is_transposed))
        if not lead.is_transposed:
            return self.apply(kernel, *operands)
        order = self.ranked(lead, rank).order
        moved = (self.ranked(x, rank).transposed(order) if x.rank else x for x in operands)
        return self.apply(kernel, *moved).restored(order)

    def ranked(self, x: Value, rank: int) -> Value:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if (shape := tuple(shape)) == x.shape:
            return x
        require(math.prod(shape) == x.size, f"cannot reshape {x} to {list(shape)}")
        if not x.size:
            return self.constant(np.zeros(shape), x.dtype)
        if (order := _order_after(x, shape)) is None:
            return self.apply(Reshape(shape), x)
        stored = x.transposed(x.order)
        return self.apply(Reshape(tuple(shape[axis] for axis in order)), stored).restored(order)

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        whole = broadcast("expand", Spec(x.shape, x.dtype), Spec(tuple(shape), x.dtype))
        if not whole.size:
            return self.constant(np.zeros(whole.shape), x.dtype)
        if whole.size == x.size:
            return self.reshape(x, whole.shape)
        return self.apply(Broadcast(whole.shape), x)

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.map(Cast(dtype), x)

    def _pair(self, x: Value | float, y: Value | float) -> tuple[Value, Value]:
        dtype = next(each.dtype for each in (x, y) if isinstance(each, Value))
        first, second = (v if isinstance(v, Value) else self.constant(v, dtype) for v in (x, y))
        return first, second

    def add(self, x: Value, y: Value | float) -> Value:
        return self.map(Add(), *self._pair(x, y))

    def multiply(self, x: Value, y: Value | float) -> Value:
        return self.cast(self.map(Multiply(), *self._pair(x, y)), x.dtype)

    def binary(self, function: str, x: Value | float, y: Value | float) -> Value:
        return self.map(Binary(function), *self._pair(x, y))

    def unary(self, function: str, x: Value, alpha: float = 0.0) -> Value:
        return self.map(Unary(function, alpha), x)

    def concat(self, pieces: Sequence[Value], axis: int) -> Value:
        """Join the pieces, in the layout of the largest."""
        if len(pieces) == 1:
            return pieces[0]
        order = max(pieces, key=lambda piece: piece.size).order
        joined = self.apply(Concat(order.index(axis)), *(x.transposed(order) for x in pieces))
        return joined.restored(order)

    def split(self, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
        fits = sum(sizes) == x.shape[axis] and min(sizes) >= 0
        require(fits, f"cannot split {x.shape[axis]} into {list(sizes)}")
        edges = pairwise(accumulate(sizes, initial=0))
        return [self.take_along(x, axis, range(*ends)) for ends in edges]

    def take(self, x: Value, positions: Sequence[range]) -> Value:
        """Return the part of `x` at those positions along each axis."""
        if (shape := tuple(map(len, positions))) and not all(shape):
            require(self.known(x) is not None and max(shape) <= MAX_INDICES, "its result is empty")
            return self.constant(np.zeros(shape), x.dtype)
        if list(positions) == list(map(range, x.shape)):
            return x
        kernel = Slice.taking([positions[axis] for axis in x.order])
        return self.apply(kernel, x.transposed(x.order)).restored(x.order)

    def take_along(self, x: Value, axis: int, positions: range) -> Value:
        """Return the part of `x` at those positions of one axis."""
        return self.take(x, [positions if a == axis else range(n) for a, n in enumerate(x.shape)])

    def gather(self, x: Value, axis: int, picks: Value | Array) -> Value:
        picks = picks if isinstance(picks, Value) else self.constant(picks, "int32")
        if picks.rank != 1:
            return self.apply(Gather(axis), x, picks)
        stored = x.transposed(x.order)
        return self.apply(Gather(x.order.index(axis)), stored, picks).restored(x.order)

    def along(self, kernel: Kernel, x: Value, axis: int) -> Value:
        """Apply a kernel that works on rows along any axis of `x`."""
        order = [*(other for other in x.order if other != axis), axis]
        return self.apply(kernel, x.transposed(order)).restored(order)

    def reduce(self, mode: str, x: Value, axes: Sequence[int], zero_point: int = 0) -> Value:
        """Reduce `axes` by a mode of `Pool` or of `Reduce`. They stay, with size 1."""
        order = [axis for axis in x.order if axis not in axes]
        first = min(map(x.order.index, axes), default=0)
        order[first:first] = sorted(axes, key=x.order.index)
        stored, end = x.transposed(order), first + len(axes)
        outer, inner = math.prod(stored.shape[:first]), math.prod(stored.shape[end:])
        window = stored.shape[first:end] or (1,)
        if mode in ("max", "sum", "average"):
            size = math.prod(window[:-1]), window[-1]
            kernel: Kernel = Pool(mode=mode, size=size, x_zero_point=zero_point)
            result = self.apply(kernel, self.reshape(stored, (outer, *size, inner)))
        else:
            result = self.apply(
                Reduce(mode), self.reshape(stored, (outer, math.prod(window), inner))
            )
        kept = (*stored.shape[:first], *[1] * len(axes), *stored.shape[end:])
        return self.reshape(result, kept).restored(order)

    def matmul(self, x: Value, w: Value, kernel: Matmul | None = None) -> Value:
        """Return the matrix product, with the operands broadcast as in NumPy."""
        require(bool(x.rank and w.rank), "a scalar cannot be a factor of a matrix product")
        require(x.shape[-1] == w.shape[-2:][0], f"cannot multiply {x} by {w}")
        rows, cols = x.shape[-2:-1], w.shape[-1:] * (w.rank > 1)
        batch = broadcast("multiply", Spec(x.shape[:-2], ""), Spec(w.shape[:-2], "")).shape
        depth, width = x.shape[-1], math.prod(cols)
        if w.size == depth * width:
            w = self.reshape(w, (depth, width))
        else:
            matrix = (math.prod(rows), depth)
            x = self.reshape(self.expand(x, (*batch, *matrix)), (math.prod(batch), *matrix))
            w = self.reshape(self.expand(w, (*batch, depth, width)), (x.shape[0], depth, width))
        return self.reshape(self.apply(kernel or Matmul(), x, w), (*batch, *rows, *cols))


def _order_after(x: Value, shape: tuple[int, ...]) -> list[int] | None:
    """Return the order in which the new axes already lie in the tensor, or None if none does."""
    strides, stride = {}, 1
    for axis in reversed(x.order):
        strides[axis], stride = stride, stride * x.shape[axis]
    runs: list[tuple[int, int]] = []  # the size and stride of neighbours that lie together
    for axis, size in enumerate(x.shape):
        if size > 1:
            joins = runs and runs[-1][1] == size * strides[axis]
            runs.append((size * (runs.pop()[0] if joins else 1), strides[axis]))
    if len(runs) <= 1:
        return list(range(len(shape)))
    found = []
    for size in shape:
        if size > 1 and runs[0][0] % size:
            return None
        found.append(runs[0][0] // size * runs[0][1] if size > 1 else x.size)
        if size > 1:
            left = runs[0][0] // size
            runs[:1] = [(left, runs[0][1])] * (left > 1)
    return sorted(range(len(shape)), key=lambda axis: -found[axis])
