"""Running kernels on symbols in place of values.

Each element is a number that stands for a term: an element of an input, a stage applied to other
terms, or the sum or the greatest of some. Equal terms get one number, whatever the order of their
parts. So two tensors that come out alike here are equal for all values. The numbers of bytes stand
for those bytes themselves, which is how a pad shows.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import count

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.dtypes import Spec, limits
from codesign.ir.fixed_point import inverse_parts
from codesign.ir.kernels.arithmetic import Add, Clamp, Matmul, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.constants import Literal
from codesign.ir.kernels.layout import Reshape
from codesign.ir.kernels.quantized import Lookup, Multiply, ScaledSum
from codesign.ir.kernels.rows import Rowwise
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.runs import REARRANGING


class Symbols:
    def __init__(self) -> None:
        self._numbers = count(limits("uint8")[1] + 1)
        self._known: dict[Hashable, int] = {}
        self._addends: dict[int, list[int]] = {}
        self._greatest_of: dict[int, frozenset[int]] = {}

    def fresh(self, spec: Spec) -> Array:
        """Return a tensor of new symbols."""
        return np.fromiter(self._numbers, np.int64, spec.size).reshape(spec.shape)

    def apply(self, kernel: Kernel, specs: Sequence[Spec], operands: Sequence[Array]) -> Array:
        """Return a kernel's result. The indices of a gather must be given as they are."""
        if isinstance(kernel, Literal):
            return kernel.evaluate()[0].astype(np.int64)
        x, [result] = operands[0], kernel.infer(*specs)
        if isinstance(kernel, (*REARRANGING, Reshape)):
            return kernel.evaluate(*operands)[0]
        if isinstance(kernel, Conv):
            seen = kernel.windows(x, kernel.taps(*specs), kernel.x_zero_point)
            groups = zip(
                np.split(seen, kernel.groups, -1),
                np.split(operands[1], kernel.groups, -1),
                strict=True,
            )
            own = [self._products(kernel.product, x.reshape(result.rows, -1), w) for x, w in groups]
            terms = (
                np.hstack(list(np.reshape(own, (kernel.groups, result.rows, -1)))).ravel().tolist()
            )
        elif isinstance(kernel, Matmul):
            terms = self._products(kernel, x.reshape(result.rows, -1), operands[1])
        elif isinstance(kernel, Pool):
            terms = self._pooled(kernel, specs[0].dtype, x)
        elif isinstance(kernel, Rowwise):
            others = tuple(operands[1].flat)
            rows = map(tuple, x.reshape(result.rows, -1))
            terms = [
                self._term(kernel, row, col, others) for row in rows for col in range(len(row))
            ]
        else:
            terms = self._elementwise(kernel, specs[0].dtype, operands)
        return np.reshape(terms, result.shape)

    def _term(self, *parts: Hashable) -> int:
        return self._known.setdefault(parts, next(self._numbers))

    def _products(self, kernel: Matmul, x: Array, w: Array) -> list[int]:
        """Return each sum of products. A factor that is its own zero point adds nothing."""

        def total(pairs: Iterable[tuple[int, int]]) -> int:
            kept = [p for p in pairs if p[0] != kernel.x_zero_point and p[1] != kernel.w_zero_point]
            if all(factor - kernel.x_zero_point == 1 for factor, _ in kept):
                return self._sum(kernel.w_zero_point, sorted(term for _, term in kept))
            if all(factor - kernel.w_zero_point == 1 for _, factor in kept):
                return self._sum(kernel.x_zero_point, sorted(term for term, _ in kept))
            return self._term(kernel, *sorted(kept))

        matrices = w.reshape(-1, x.shape[1], w.shape[-1])
        return [
            total(zip(row, col, strict=True))
            for rows, matrix in zip(np.split(x, len(matrices)), matrices, strict=True)
            for row in rows.tolist()
            for col in matrix.T.tolist()
        ]

    def _pooled(self, kernel: Pool, dtype: str, x: Array) -> list[int]:
        nothing = {"max": limits(dtype)[0], "sum": kernel.x_zero_point, "average": -(2**20)}
        seen = np.moveaxis(kernel.windows(x, kernel.size, nothing[kernel.mode]), 5, 3)
        windows = seen.reshape(-1, kernel.size[0] * kernel.size[1]).tolist()
        counted = ([each for each in window if each != nothing[kernel.mode]] for window in windows)
        if kernel.mode != "max":
            return [self._term(kernel.mode, kernel.x_zero_point, *sorted(own)) for own in counted]
        terms = []
        for own in counted:
            members = frozenset[int]().union(*(self._greatest_of.get(each, {each}) for each in own))
            terms.append(self._term(members))
            self._greatest_of[terms[-1]] = members
        return terms

    def _sum(self, zero_point: int, addends: list[int]) -> int:
        self._addends[number := self._term("sum", zero_point, *addends)] = addends
        return number

    def _means(self, sums: Array, *scale: Array) -> list[int]:
        """Return the means that sums become, if each is scaled by one over its count of bytes.

        `mean_by_scale` in `rearranging.py` shows that the two agree.
        """
        parts, found = tuple(int(each.flat[0]) for each in scale), []
        for number in sums.flat:
            own = self._addends.get(number, [])
            if not own or scale[0].size > 1 or parts != inverse_parts(len(own)):
                return []
            if number != self._term("sum", 0, *own):
                return []
            found.append(own[0] if len(own) == 1 else self._term("average", 0, *own))
        return found

    def _elementwise(self, kernel: Kernel, dtype: str, operands: Sequence[Array]) -> list[int]:
        if kernel == Clamp(low=limits(dtype)[0]):
            return list(operands[0].flat)
        if kernel == Requantize(dtype="int8", rounding="away") and (
            means := self._means(*operands)
        ):
            return means
        aligned = 1 if isinstance(kernel, Lookup) else 2 if isinstance(kernel, ScaledSum) else None
        others = tuple(tuple(each.flat) for each in operands[aligned or len(operands) :])
        points = zip(*(each.flat for each in np.broadcast_arrays(*operands[:aligned])), strict=True)
        if not isinstance(kernel, Add | Multiply | ScaledSum):
            return [self._term(kernel, point, others) for point in points]
        other_way = kernel if isinstance(kernel, Add) else kernel.commuted()
        both = (frozenset({(kernel, point), (other_way, point[::-1])}) for point in points)
        return [self._term(ways, others) for ways in both]
