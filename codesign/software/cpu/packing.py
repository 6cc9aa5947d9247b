"""Copying a product's operands to where the vector loops can read them, less their zero points."""

from collections.abc import Iterator
from typing import NamedTuple

from codesign.base.numbers import round_up
from codesign.ir.dtypes import BYTES
from codesign.ir.kernels.windows import Conv
from codesign.software.body import Body
from codesign.software.ccode.elements import C_TYPES
from codesign.software.ccode.lines import block
from codesign.software.statements import Statement


class Packing(NamedTuple):
    """Weights lie in panels of `width` columns, term by term; `together` terms side by side."""

    type: str
    size: int  # of an element, in bytes
    together: int
    depth: int  # the terms, padded
    width: int

    @classmethod
    def of(cls, statement: Statement, width: int, *, paired: bool) -> "Packing":
        kernel, x, w = statement.product, statement.x.spec.dtype, statement.w.spec.dtype
        assert kernel is not None
        factors = (x, kernel.x_zero_point), (w, kernel.w_zero_point)
        if all(dtype in BYTES or (dtype, zero) == ("int16", 0) for dtype, zero in factors):
            return cls("short", 2, 1 + paired, round_up(statement.k, 1 + paired), width)
        return cls("float" if x == "float32" else "unsigned", 4, 1, statement.k, width)

    def at(self, term: str, column: str) -> str:
        """The position of a weight. `column` counts from the first that was packed."""
        together, depth, width = self[2:]
        panel = f"({column}) / {width} * {depth * width}LL + ({column}) % {width} * {together}"
        return f"{panel} + ({term}) / {together} * {together * width}LL + ({term}) % {together}"

    def elements(self, columns: int) -> int:
        return int(round_up(columns, self.width) * self.depth)

    def less(self, value: str, zero_point: int) -> str:
        if not zero_point:
            return value
        return f"{value} - {zero_point % 2**32}u" if self.size == 4 else f"{value} - ({zero_point})"


def pack_weights(body: Body, packing: Packing, to: str, first: str, count: str) -> Iterator[str]:
    """`count` columns from `first` on. The rest of the last panel is zero, as is a padding term."""
    statement, (_, _, together, depth, width) = body.statement, packing
    assert statement.product is not None
    value = packing.less(body.w_at("term", f"{first} + panel + i"), statement.product.w_zero_point)
    place = f"run[i * {together}]"
    rows = [
        f"{packing.type}* run = {to} + panel * {depth} + {packing.at('term', '0')};",
        f"const wide filled = term < {statement.k} ? at_most({width}, {count} - panel) : 0;",
        f"if (filled == {width}) for (int i = 0; i < {width}; ++i) {place} = {value};",
        f"else for (int i = 0; i < {width}; ++i) {place} = i < filled ? {value} : 0;",
    ]
    panels = block(f"for (wide panel = 0; panel < {count}; panel += {width})", rows)
    return block(f"for (wide term = 0; term < {depth}; ++term)", panels)


def stage_rows(body: Body, packing: Packing, first: str, count: str) -> Iterator[str]:
    """Each row's terms in one run. That lays out a convolution's windows, padding and all."""
    lines = [f"const wide row = {first} + r;", f"{packing.type}* to = xs + r * {packing.depth};"]
    return block(f"for (wide r = 0; r < {count}; ++r)", [*lines, *_row(body, packing)])


def _row(body: Body, packing: Packing) -> Iterator[str]:
    statement, kernel = body.statement, body.statement.product
    assert kernel is not None

    def copied(count: int) -> list[str]:
        value = packing.less("from[i]", kernel.x_zero_point)
        return [
            f"const {C_TYPES[statement.x.spec.dtype]}* restrict from = &{body.x_at('0')};",
            f"for (wide i = 0; i < {count}; ++i) to[i] = {value};",
        ]

    if not isinstance(kernel, Conv):
        yield from copied(statement.k)
        return
    down, across, depth, _ = statement.w.spec.shape
    found, inside = body.tap("down", "across")
    one = [
        *found,
        *block(f"if ({inside or 1})", copied(depth)),
        f"else memset(to, 0, {depth * packing.size});",
    ]
    line = list(block(f"for (int across = 0; across < {across}; ++across, to += {depth})", one))
    if across > 1 and kernel.dilations[1] == 1:
        found, inside = body.tap("down", "0")
        fits = f"pixel + {across} <= {statement.x.spec.shape[2]}"
        whole = f"{inside} && {fits}" if inside else fits
        run = [*copied(across * depth), f"to += {across * depth};", "continue;"]
        line = [*block("", [*found, *block(f"if ({whole})", run)]), *line]
    yield from block(f"for (int down = 0; down < {down}; ++down)", line)
