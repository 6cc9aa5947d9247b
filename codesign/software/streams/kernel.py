"""A whole statement as a C function: its streams, run into its result. No user's text enters it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from codesign.ir.dtypes import Spec
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.sparse.nests import by_level
from codesign.ir.sparse.tensor import COMPRESSED, DENSE, VALUES, Format, format_of, parts_of
from codesign.ir.sparse.terms import Contraction, mentioned
from codesign.software.ccode.elements import C_TYPES
from codesign.software.streams.code import (
    ONE,
    ZERO,
    Code,
    Do,
    Expr,
    For,
    If,
    Set,
    Variables,
    call,
    lines,
    when,
)
from codesign.software.streams.meaning import Held, Meaning
from codesign.software.streams.operators import Nested, Scalar
from codesign.software.streams.search import skip_function

_FIRST, _END, _PART = Expr("first"), Expr("end"), Expr("part")
_Bound = Mapping[str, Expr]


def helpers() -> str:
    written = Path(__file__).with_name("helpers.h").read_text(encoding="utf-8")
    return f"{written}\n{skip_function()}"


class _Function:
    """With `span`, the outermost loop runs only over that."""

    def __init__(
        self,
        kernel: Einsum,
        formats: Sequence[Format],
        dtype: str,
        sizes: _Bound,
        span: tuple[Expr, Expr] | None,
    ) -> None:
        self.nest, self._span, self.sizes = kernel.nest, span, sizes
        self.variables = Variables("float" if dtype == "float32" else "unsigned")
        self.out = Held("out", kernel.result_format)
        tensors = kernel.named([Held(f"in{i}", format) for i, format in enumerate(formats)])
        self.meaning = Meaning(tensors | {self.nest.result.tensor: self.out}, sizes, self.variables)

    def walk(
        self,
        leaf: Callable[[_Bound, Expr], Code],
        around: Callable[[_Bound, Code], Code] = lambda _, code: code,
    ) -> Code:
        """Return the loops. `leaf` takes each term; `around` wraps each body, and the whole."""
        loops, body = list(self.nest.loops), self.nest.body
        if not loops and isinstance(body, Contraction):
            loops, body = list(body.indices), body.of

        def inside(x: Nested, bound: _Bound) -> Code:
            if isinstance(x, Scalar):
                return around(bound, [*x.start, *when(x.present, leaf(bound, x.value))])
            loop, span = loops[len(bound)], None if bound else self._span
            apart = loop in self.nest.result.indices
            each = self.meaning.operators.each(
                x, lambda i, y: inside(y, {**bound, loop: i}), span, apart=apart
            )
            return around(bound, each)

        return inside(self.meaning.of(body, loops), {})

    def added(self, bound: _Bound, value: Expr, base: Expr = ZERO) -> Code:
        """Return code that adds a value to a result that has its entries already."""
        at = self.meaning.positions(self.nest.result, bound, (), lambda position: position)
        assert isinstance(at, Scalar)
        element = self.out.array(VALUES)[base + at.value]
        return [*at.start, *when(at.present, [Set(element, element + value)])]

    def cleared(self, array: Expr, first: Expr, end: Expr) -> Code:
        at = self.variables.new("i")
        return [For(at, first, end, [Set(array[at], ZERO)])]

    def text(self, head: str, code: Code, *, simd: bool = False, first: Sequence[str] = ()) -> str:
        body = [*first, *self.variables.declarations(), *lines(code, simd=simd)]
        return f"{head} {{\n" + "".join(f"  {line}\n" for line in body) + "}\n"


def driver_function(name: str, kernel: Einsum, specs: Sequence[Spec], result: Spec) -> str:
    """Return a C function on tensors in a memory image, which holds the result's pattern."""
    sizes = {index: Expr(f"{size}LL") for index, size in kernel.sizes(specs).items()}
    function = _Function(kernel, list(map(format_of, specs)), result.dtype, sizes, None)
    tensors = {**{f"in{i}": spec for i, spec in enumerate(specs)}, "out": result}
    types = C_TYPES | {"uint16": "unsigned short"}
    arrays = []
    for prefix, spec in tensors.items():
        for array, part in parts_of(spec).items():
            is_result = (prefix, array) == ("out", VALUES)
            type = function.variables.value_type if is_result else types[part.dtype]
            place = f"({type}*)((char*){prefix} + {part.offset})"
            arrays.append(f"{type}* const {prefix}_{array} = {place};")
    count = Expr(f"{parts_of(result)[VALUES].length}LL")
    code = [
        *function.cleared(function.out.array(VALUES), ZERO, count),
        *function.walk(function.added),
    ]
    head = f"static void {name}({', '.join(f'void* {prefix}' for prefix in tensors)})"
    return function.text(head, code, first=arrays)


class Parts:
    """A function that does one `part`: a stretch of the outermost loop, which needs no other.

    A dense result is written in place where that loop is its first axis, and else in a `copy` for
    each part. A compressed one is listed: a part `counts` its terms, and writes those that fit
    between its `starts`. If only its last axis is out of order, a `workspace` row sums that first.
    Where it goes `by_rows`, as CSR does, it lists only the last level, and where each row `ends`.
    """

    def __init__(
        self,
        kernel: Einsum,
        formats: Sequence[Format],
        dtypes: Sequence[str],
        dtype: str,
        *,
        short_rows: bool,
    ) -> None:
        """`short_rows` says that a row of the result is short enough for a workspace."""
        self._kernel, self._formats, self._dtypes, self._dtype = kernel, formats, dtypes, dtype
        nest, format = kernel.nest, kernel.result_format
        self.indices, self.levels = mentioned(nest.body), by_level(nest.result, format)
        inner = nest.body.indices if isinstance(nest.body, Contraction) else ()
        self.outer: str | None = next(iter(nest.loops or inner), None)
        self.listed = not format.is_dense
        self.copies = not self.listed and self.levels[:1] != [self.outer]
        rows = self.levels[:-1]
        in_rows = bool(rows) and list(nest.loops[: len(rows)]) == rows
        self.workspace = self.listed and in_rows and list(nest.loops) != self.levels and short_rows
        in_order = self.workspace or list(nest.loops) == self.levels
        self.by_rows = in_order and bool(rows) and format.levels.lstrip(DENSE) == COMPRESSED
        self.listed_levels = 1 if self.by_rows else len(self.levels)

    @cached_property
    def parameters(self) -> dict[str, str]:
        """The type of each array, by name. `sizes` has each index's, and then a part's length."""
        arrays: dict[str, str] = {}
        for i, (format, dtype) in enumerate(zip(self._formats, self._dtypes, strict=True)):
            for depth in (d for d, kind in enumerate(format.levels) if kind == COMPRESSED):
                arrays |= {f"in{i}_pos{depth}": "const int", f"in{i}_crd{depth}": "const int"}
            arrays[f"in{i}_{VALUES}"] = f"const {C_TYPES[dtype]}"
        value = "float" if self._dtype == "float32" else "unsigned"
        arrays |= {"sizes": "const wide", f"out_{VALUES}": value}
        if self.listed:
            arrays |= {"starts": "const wide", "counts": "wide"}
            depths = range(len(self.levels))[-self.listed_levels :]
            arrays |= {f"out_crd{depth}": "int" for depth in depths}
            arrays |= {"ends": "int"} if self.by_rows else {}
        return arrays | ({"marks": "int", "list": "int", "sums": value} if self.workspace else {})

    def source(self, *, simd: bool) -> str:
        sizes = {index: Expr(f"size{i}") for i, index in enumerate(self.indices)}
        function = _Function(self._kernel, self._formats, self._dtype, sizes, (_FIRST, _END))
        known = [f"size{i} = sizes[{i}]" for i in range(len(sizes))]
        length, whole = f"sizes[{len(sizes)}]", sizes.get(self.outer or "", ONE)
        known += [f"first = part * {length}", f"end = at_most(first + {length}, {whole})"]
        code = self._listing(function) if self.listed else self._dense(function)
        arrays = (f"{type}* __restrict__ {array}" for array, type in self.parameters.items())
        head = f"KERNEL_HELPER void run_part({', '.join(arrays)}, wide part)"
        return function.text(head, code, simd=simd, first=[f"const wide {', '.join(known)};"])

    def _dense(self, function: _Function) -> Code:
        size, values = ONE, function.out.array(VALUES)
        for index in self.levels[not self.copies :]:
            size = size * function.sizes[index]
        first, end = (_PART, _PART + ONE) if self.copies else (_FIRST, _END)
        base = first * size if self.copies else ZERO
        return [
            *function.cleared(values, first * size, end * size),
            *function.walk(lambda bound, value: function.added(bound, value, base)),
        ]

    def _listing(self, function: _Function) -> Code:
        at, end = function.variables.new("at"), function.variables.new("end")
        starts, out = Expr("starts"), function.out

        def listed(bound: _Bound, value: Expr) -> Code:
            columns = [(out.array(f"crd{d}"), bound[index]) for d, index in enumerate(self.levels)]
            columns = [*columns[-self.listed_levels :], (out.array(VALUES), value)]
            writes = [Set(array[at], x) for array, x in columns]
            if self.by_rows:
                row = ZERO
                for index in self.levels[:-1]:
                    row = row * function.sizes[index] + bound[index]
                writes.append(Set(Expr("ends")[row + ONE], at + ONE))
            return [If(at < end, writes), Set(at, at + ONE)]

        if self.workspace:
            walk = self._through_workspace(function, listed, at < end)
        else:
            walk = function.walk(listed)
        span = [Set(at, starts[_PART]), Set(end, starts[_PART + ONE])]
        return [*span, *walk, Set(Expr("counts")[_PART], at - starts[_PART])]

    def _through_workspace(
        self, function: _Function, listed: Callable[[_Bound, Expr], Code], fits: Expr
    ) -> Code:
        *rows, last = self.levels
        base = _PART * function.sizes[last]
        marks, columns, sums = (
            Expr(f"({name} + {{}})", (base,)) for name in ("marks", "list", "sums")
        )
        count, at = function.variables.new("count"), function.variables.new("i")

        def added(bound: _Bound, value: Expr) -> Code:
            j = bound[last]
            cleared = [Set(marks[j], ONE), Set(sums[j], ZERO)]
            noted = [Set(columns[count], j), Set(count, count + ONE)]
            return [If(~marks[j], cleared + noted), Set(sums[j], sums[j] + value)]

        def flushed(bound: _Bound, code: Code) -> Code:
            if len(bound) != len(rows):
                return code
            j = columns[at]
            each = [*listed({**bound, last: j}, sums[j]), Set(marks[j], ZERO)]
            ordered = If(fits, [Do(call("sort_coordinates", columns, count))])
            return [Set(count, ZERO), *code, ordered, For(at, ZERO, count, each)]

        return [
            *function.cleared(marks, ZERO, function.sizes[last]),
            *function.walk(added, flushed),
        ]
