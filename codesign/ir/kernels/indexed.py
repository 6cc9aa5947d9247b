"""The kernels that read and write compressed tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError, check_choice
from codesign.base.files import digest
from codesign.ir.dtypes import DTYPES, Spec, limits
from codesign.ir.kernels.base import Kernel, check_value, require
from codesign.ir.kernels.coding import Encode
from codesign.ir.sparse import reference
from codesign.ir.sparse.convert import reformatted
from codesign.ir.sparse.nests import Estimator, Nest, Work, by_level, nested
from codesign.ir.sparse.notation import parse
from codesign.ir.sparse.tensor import (
    MAX_SIZE,
    Derived,
    Format,
    Pattern,
    Sparse,
    SparseSpec,
    blank,
    format_of,
    pattern_of,
)
from codesign.ir.sparse.terms import Statement, accesses, mentioned

_ROOM = 4  # explicit sums and scales make our text longer and deeper than a user's


def index_sizes(
    statement: Statement,
    shapes: Mapping[str, Sequence[int]],
    names: Mapping[str, str] | None = None,
) -> dict[str, int]:
    """`names` say where tensors came from."""
    found: dict[str, tuple[int, str]] = {}
    names = names or {}
    for access in accesses(statement.body):
        shape = shapes[access.tensor]
        shown = f"{access} from {names[access.tensor]}" if access.tensor in names else str(access)
        if len(shape) != len(access.indices):
            raise InputError(
                f"{shown} has {len(access.indices)} indices, but the shape {list(shape)}"
            )
        for index, size in zip(access.indices, shape, strict=True):
            require(
                0 < size <= MAX_SIZE,
                f"{shown} has an axis of {size:,}; it may have 1 to {MAX_SIZE:,}",
            )
            known, other = found.setdefault(index, (size, shown))
            require(
                known == size,
                f"the index {index} has the size {known:,} in {other}, but {size:,} in {shown}",
            )
    return {index: size for index, (size, _) in found.items()}


@dataclass(frozen=True, kw_only=True)
class Indexed(Kernel):
    """`levels` and `axes` are its result's format; without them that is dense."""

    TAKES_SPARSE = True

    levels: str = ""
    axes: tuple[int, ...] = ()

    def format(self, rank: int) -> Format:
        format = Format(self.levels, self.axes) if self.levels or self.axes else Format.dense(rank)
        format.check(rank)
        return format

    def _result(
        self, shape: tuple[int, ...], dtype: str, operands: Sequence[Spec], entries: float
    ) -> Spec:
        if (format := self.format(len(shape))).is_dense:
            return Spec(shape, dtype)
        key, make = digest(repr((self, tuple(operands)))), partial(_pattern, self, tuple(operands))
        return SparseSpec(shape, dtype, Derived(shape, format, key, entries, make))


@lru_cache(maxsize=2**4)
def _pattern(kernel: Indexed, operands: tuple[Spec, ...]) -> Pattern:
    """No value bears on it."""
    result: Any = kernel.evaluate(*map(blank, operands))[0]
    return pattern_of(result.spec)


@dataclass(frozen=True, kw_only=True)
class Einsum(Indexed):
    """Its operands are the expression's tensors, by their first use. `order` is that of its loops,
    and changes no integer. Integers give int32, and wrap."""

    NAME = "cd:einsum"
    VARIADIC = True

    expression: str
    order: tuple[str, ...] = ()

    @classmethod
    def of(cls, statement: Statement, format: Format, order: Sequence[str] = ()) -> "Einsum":
        """With no more parameters than it needs."""
        own = ("", ()) if format.is_dense else format
        usual = cls(expression=str(statement), levels=own[0], axes=own[1])
        ordered = replace(usual, order=tuple(order))
        return usual if ordered.nest == usual.nest else ordered

    @cached_property
    def statement(self) -> Statement:
        require(isinstance(self.expression, str), "expression must be text")
        return parse(self.expression, _ROOM)

    @property
    def result_format(self) -> Format:
        return self.format(len(self.statement.result.indices))

    @cached_property
    def nest(self) -> Nest:
        statement = self.statement
        kept = by_level(statement.result, self.result_format)
        usual = list(dict.fromkeys([*kept, *mentioned(statement.body)]))
        given = sorted(map(repr, self.order)) if isinstance(self.order, tuple) else None
        whole = given == sorted(map(repr, usual))
        require(whole or self.order == (), f"order must list the indices {', '.join(usual)}")
        return nested(statement, self.order or usual)

    def named(self, operands: Sequence[Any]) -> dict[str, Any]:
        names = self.statement.tensors
        require(
            len(names) == len(operands),
            f"it takes {', '.join(names)}, not {len(operands)} operands",
        )
        return dict(zip(names, operands, strict=True))

    def sizes(self, operands: Sequence[Any]) -> dict[str, int]:
        return index_sizes(
            self.statement, {k: each.shape for k, each in self.named(operands).items()}
        )

    def dtype(self, operands: Sequence[Any]) -> str:
        real = self.statement.is_real or any(each.dtype == "float32" for each in operands)
        return "float32" if real else "int32"

    def infer(self, *operands: Spec) -> list[Spec]:
        sizes, format = self.sizes(operands), self.result_format
        require(
            not format.is_dense or format == Format.dense(len(format.axes)),
            "a dense result is row-major",
        )
        shape = tuple(sizes[index] for index in self.statement.result.indices)
        return [self._result(shape, self.dtype(operands), operands, self.work(operands).entries)]

    def evaluate(self, *operands: Array) -> list[Array]:
        given = self.named(operands), self.sizes(operands), self.dtype(operands)
        return [reference.evaluate(self.statement, *given, self.result_format)]

    def work(self, operands: Sequence[Spec]) -> Work:
        patterns = {name: pattern_of(spec) for name, spec in self.named(operands).items()}
        return Estimator(patterns, self.sizes(operands)).work(self.nest, self.result_format)

    def macs(self, *operands: Spec) -> int:
        macs = self.work(operands).macs
        return max(round(macs), int(macs > 0))

    def elements(self, *operands: Spec) -> int:
        work = self.work(operands)
        return round(max(work.steps - work.macs, 0))


@dataclass(frozen=True, kw_only=True)
class Recode(Indexed):
    """A tensor in another format or type. A dense result has its axes in the order of the levels.
    Floats become integers in units of `step`, and back.

    It adds no latency: a compressed input is laid out once, as weights are, and a deployed program
    is handed integers.
    """

    NAME = "cd:recode"

    dtype: str
    step: float = 1.0

    @classmethod
    def of(cls, format: Format, dtype: str, step: float = 1.0) -> "Recode":
        return cls(levels=format.levels, axes=format.axes, dtype=dtype, step=step)

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        check_choice("dtype", self.dtype, DTYPES)
        check_value("step", self.step, "float32")
        require(bool(np.float32(self.step) > 0), "step must be above 0")
        if "float32" not in (x.dtype, self.dtype):
            (low, high), (least, most) = limits(x.dtype), limits(self.dtype)
            require(least <= low and high <= most, f"{self.dtype} cannot hold all of {x}")
        if (format := self.format(len(x.shape))) == format_of(x):
            return [replace(x, dtype=self.dtype)]
        require(isinstance(x, SparseSpec), f"only a compressed tensor changes its format, not {x}")
        shape = tuple(x.shape[axis] for axis in format.axes) if format.is_dense else x.shape
        return [self._result(shape, self.dtype, operands, pattern_of(x).expected[-1])]

    def evaluate(self, *operands: Array) -> list[Array]:
        x: Any = operands[0]
        if not isinstance(x, Sparse):
            return [self._coded(x)]
        format = self.format(len(x.shape))
        result = reformatted(Sparse(x.pattern, self._coded(x.values)), format)
        return [np.ascontiguousarray(result.transpose(format.axes)) if format.is_dense else result]

    def _coded(self, values: Array) -> Array:
        step = np.array(self.step, np.float32)
        if (values.dtype == "float32") == (self.dtype == "float32"):
            return values.astype(self.dtype)
        if self.dtype == "float32":
            return np.asarray(values.astype(np.float32) * step)
        return Encode(self.dtype).evaluate(values, step)[0]

    def elements(self, *operands: Spec) -> int:
        return 0
